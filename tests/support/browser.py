"""Finding a Chromium. `python -m tests.support.browser` gets Playwright's if there is none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

MISSING = "no Chromium: put one on PATH, or name it in COLPO_TEST_CHROMIUM"

_NAMES = ("chromium", "chromium-browser", "google-chrome")


def find_chromium():
    """Its path, or None."""
    chosen = os.environ.get("COLPO_TEST_CHROMIUM")
    return chosen or next(filter(None, map(shutil.which, _NAMES)), None) or _playwrights_own()


def _playwrights_own():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = playwright.chromium.executable_path
    return path if Path(path).exists() else None


if __name__ == "__main__" and not find_chromium():
    subprocess.run([sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"])
    if not find_chromium():
        print(f"The browser tests will be skipped; {MISSING}.", file=sys.stderr)
