"""Where the web service listens, and how people reach it."""

from pydantic import Field

from colpo.settings import Environment


class WebSettings(Environment):
    web_host: str = "127.0.0.1"
    web_port: int = Field(default=8000, ge=1, le=65535)
    # As browsers see it, behind a proxy. With https, cookies are sent over nothing else.
    web_url: str | None = Field(default=None, pattern=r"^https?://[^/\s]+/?$")
    web_idle_minutes: float = Field(default=60, gt=0, le=720)

    @property
    def url(self) -> str:
        if self.web_url:
            return self.web_url.rstrip("/")
        host = "localhost" if self.web_host in ("0.0.0.0", "::") else self.web_host
        return f"http://{f'[{host}]' if ':' in host else host}:{self.web_port}"
