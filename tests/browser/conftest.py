import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import skip_outside_ci

expect.set_options(timeout=20_000)


@pytest.fixture
def database_url():
    """Use SQLite only: the pages do not depend on the database backend."""
    return


@pytest.fixture(scope="session")
def browser():
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if executable is None:
        skip_outside_ci("Chromium is absent: put chromium on PATH to run the browser tests")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])


@pytest.fixture
def open_page(browser, server):
    """Yield a function that opens a URL in a new browser context. A script error or external request fails the test."""
    contexts, errors = [], []

    def open_page(url, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1366, "height": 768}} | options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        allowed_prefixes = (server.root_url, "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors
