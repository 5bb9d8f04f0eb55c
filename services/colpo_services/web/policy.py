"""What browsers may do with a response.

The one stylesheet and the one script are part of each page and allowed by their hashes. So nothing
is fetched from anywhere, and the QA report is a single file.
"""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

_ASSETS = files("colpo_services.web") / "assets"
STYLE = "".join((_ASSETS / name).read_text("utf-8") for name in ("page.css", "charts.css"))
SCRIPT = (_ASSETS / "page.js").read_text("utf-8")


def content_policy(style: str, script: str | None = None) -> str:
    scripts = _allowed(script) if script else "'none'"
    return (
        f"default-src 'none'; style-src {_allowed(style)}; script-src {scripts}; img-src data:;"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


HEADERS = {
    "Content-Security-Policy": content_policy(STYLE, SCRIPT),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
