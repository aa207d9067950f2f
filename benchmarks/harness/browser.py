"""Pages in headless Chromium."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from playwright.sync_api import Page, sync_playwright

from benchmarks.harness.servers import JOB_TIMEOUT_SECONDS, RunningServer
from benchmarks.harness.timing import Timing, time_within_budget

IS_VISIBLE_SCRIPT = (
    """(selector) => document.readyState === "complete" && document.querySelector(selector)?.checkVisibility()"""
)
TIME_KEY_PRESS_SCRIPT = """async ([key, selector, count]) => {
    const start = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    do {
        await new Promise(requestAnimationFrame);
        if (performance.now() - start > 60000) throw new Error(`${key} did not bring ${selector}`);
    } while (document.querySelectorAll(selector).length < count);
    await new Promise((drawn) => setTimeout(drawn));
    return (performance.now() - start) / 1000;
}"""


@dataclass
class BrowserTab:
    """A signed-in page with timing methods."""

    page: Page
    root_url: str

    def wait_for_selector(self, selector: str) -> None:
        # Playwright's own selector wait backs off to a polling interval of 0.5 s.
        self.page.wait_for_function(IS_VISIBLE_SCRIPT, arg=selector, polling=10)

    def open_page(self, path: str, selector: str) -> None:
        response = self.page.goto(self.root_url + path)
        if not (response and response.ok):
            raise RuntimeError(f"The page {path} did not open: status {response and response.status}.")
        self.wait_for_selector(selector)

    def time_page_load(self, path: str, selector: str, run_count: int = 5) -> Timing:
        """Return the time from navigation until the page has loaded and `selector` is visible."""
        return time_within_budget(lambda: self.open_page(path, selector), run_count)[0]

    def time_key_press(self, key: str, selector: str, element_count: int = 1, pause_seconds: float = 0) -> float:
        """Wait `pause_seconds`, press `key`, and return the seconds until a frame has `element_count` matching
        elements.
        """
        self.page.wait_for_timeout(1000 * pause_seconds)
        return float(self.page.evaluate(TIME_KEY_PRESS_SCRIPT, [key, selector, element_count]))

    def time_answer(self, pause_seconds: float, selector: str = ".card", element_count: int = 1) -> float:
        """Rank two cards in the workspace, and return the seconds from Enter to the next question."""
        question = self.page.locator("#board").get_attribute("data-question")
        self.page.keyboard.type("12")
        return self.time_key_press(
            "Enter", f'#board:not([data-question="{question}"]) {selector}', element_count, pause_seconds
        )


@contextmanager
def open_signed_in_tab(
    server: RunningServer, role: str = "admin", cohort_id: str | None = None
) -> Iterator[BrowserTab]:
    """Yield a tab of a new browser, with the style sheet cached as for a returning user."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        # The pages' policy forbids the eval with which Playwright runs a condition.
        page = browser.new_page(viewport={"width": 1366, "height": 768}, bypass_csp=True)
        page.set_default_timeout(1000 * JOB_TIMEOUT_SECONDS / 3)
        page.goto(server.create_sign_in_link(role, role, cohort_id, "/tokens" if role == "admin" else "/"))
        yield BrowserTab(page, server.root_url)
        browser.close()
