"""The real Chromium, headless, which fails a test for any fault of a page or any request that leaves loopback."""

import shutil
import tempfile
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.world import PATIENCE_SECONDS

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.fail("Chromium is not on PATH: `sudo apt install chromium`.")
    with sync_playwright() as playwright, tempfile.TemporaryDirectory(prefix="piewf-browser-") as home:
        env = {"HOME": home, "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET, env=env)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visitor(browser, **options):
    """A page in a profile of its own."""
    faults = []

    def hear(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)  # such as a breach of the content security policy

    def see(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:")):
            faults.append(request.url)

    with browser.new_context(**{"viewport": {"width": 1366, "height": 800}, **options}) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("console", hear)
        page.on("request", see)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        try:
            yield page
        finally:
            assert not faults


def address(world, *arguments, **options):
    return world.output("ui", "--port", 0, *arguments, **options)


def row(page, title):
    return page.get_by_role("treeitem").filter(has=page.locator(".name", has_text=title))


def tab(page, name):
    return page.get_by_role("tab", name=name, exact=True)


def click(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()
