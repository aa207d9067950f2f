"""Time from uploading a table to the first question."""

from collections.abc import Iterator

from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement
from benchmarks.harness.timing import time_calls, time_within_budget
from tests.support import assert_success


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort, admin, file = fixture.served_cohort, fixture.server.admin, fixture.cohort.file
    check = f"{served_cohort.gigabytes:.2f} GB; AUC {served_cohort.auc:.3f}"
    yield Measurement(
        "From upload to the first question", "REST", served_cohort.size, served_cohort.timing, check=check
    )
    upload = {"file": (file.name, file.read_bytes())}
    yield Measurement(
        "Preview a file",
        "REST",
        served_cohort.size,
        time_within_budget(lambda: assert_success(admin.post("/previews", files=upload)))[0],
    )

    with open_signed_in_tab(fixture.server) as tab:

        def preview_file() -> None:
            tab.page.locator("input[type=file]").set_input_files(file)
            tab.wait_for_selector("#plan")

        def build_cohort() -> None:
            tab.page.get_by_role("button", name="Build cohort").click()
            tab.page.wait_for_url("**/cohorts/*")
            tab.wait_for_selector("tbody tr")

        tab.open_page("/upload", "main")
        yield Measurement("Preview a file", "page", served_cohort.size, time_calls(preview_file)[0])
        yield Measurement("From Build to the table of risks", "page", served_cohort.size, time_calls(build_cohort)[0])
        assert_success(admin.delete(tab.page.url.removeprefix(tab.root_url)))
