"""The quality estimate, the activity summary and the other admin pages of a cohort with answers."""

from collections.abc import Iterator

from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement
from benchmarks.harness.timing import time_calls

READ_ROUTES = {
    "Doctors' activity": "/activity",
    "The report for a review board": "/report",
    "The answers as CSV": "/answers",
    "S as a file": "/similarity",
}


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort = fixture.get_answered_cohort()
    timing, status = time_calls(lambda: fixture.server.run_job(f"{served_cohort.path}/quality"))
    check = f"With {status['estimate']['answers']} answers"
    yield Measurement(
        "Estimate quality", "REST", served_cohort.size, timing, check=check, check_passed=status["current"]
    )
    for task, route in READ_ROUTES.items():
        yield Measurement(task, "REST", served_cohort.size, served_cohort.time_reads(route, 5)[0])
    served_cohort.send_post("/versions")
    with open_signed_in_tab(fixture.server) as tab:
        for task, path, selector in [
            ("The dashboard", f"{served_cohort.path}/dashboard", "#quality .chart"),
            ("Versions", f"{served_cohort.path}/versions", "tbody tr"),
            ("Settings", f"{served_cohort.path}/settings", "main form"),
            ("The audit log", "/audit", "tbody tr"),
        ]:
            yield Measurement(task, "page", served_cohort.size, tab.time_page_load(path, selector))
    # Later clients are to read the latest version, which is the harder one to serve.
    fixture.server.admin.delete(f"{served_cohort.path}/versions/published").raise_for_status()
