"""Opens an HTML report in the system's headless Chromium."""

import shutil
from contextlib import contextmanager

BROWSER_NAMES = ("chromium-headless-shell", "chromium", "google-chrome")
BROWSER_PATH = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
VIEWPORT = {"width": 1400, "height": 1000}


@contextmanager
def open_page(**page_options):
    """Yield an empty tab of a new browser, which is offline."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER_PATH, args=BROWSER_FLAGS)
        yield browser.new_page(**{"viewport": VIEWPORT, "offline": True, **page_options})
        browser.close()


def load_report(page, path):
    page.goto(path.absolute().as_uri())
    page.wait_for_selector("main")
