"""Listing all risks by page, and exporting them as CSV."""

import time
from collections.abc import Iterator

from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.cohorts import ServedCohort
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Goal, Measurement
from benchmarks.harness.timing import Timing


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort = fixture.get_answered_cohort()
    yield Measurement(
        "100 patients' risks as JSON",
        "REST",
        served_cohort.size,
        served_cohort.time_reads("/risks?offset=100&limit=100")[0],
    )
    yield Measurement("Every risk as JSON", "REST", served_cohort.size, served_cohort.time_reads("/risks", 3)[0])
    yield from measure_export(served_cohort)
    with open_signed_in_tab(fixture.server) as tab:
        yield Measurement(
            "The table of risks", "page", served_cohort.size, tab.time_page_load(served_cohort.path, "tbody tr")
        )


def measure_export(
    served_cohort: ServedCohort, first_byte_goal: Goal | None = None, total_goal: Goal | None = None
) -> Iterator[Measurement]:
    """Time one export directly after an answer, so that no cached result serves it."""
    served_cohort.submit_answer(served_cohort.get_next_question())
    arrival_seconds, line_count, start = [], 0, time.perf_counter()
    with served_cohort.server.admin.stream("GET", f"{served_cohort.path}/risks?format=csv") as response:
        for chunk in response.raise_for_status().iter_bytes():
            arrival_seconds.append(time.perf_counter() - start)
            line_count += chunk.count(b"\n")
    check, check_passed = f"{line_count - 1:,} rows", line_count - 1 == 2 * len(served_cohort.cohort.table)
    yield Measurement(
        "Every risk as CSV, first byte", "REST", served_cohort.size, Timing(arrival_seconds[:1]), goal=first_byte_goal
    )
    yield Measurement(
        "Every risk as CSV",
        "REST",
        served_cohort.size,
        Timing(arrival_seconds[-1:]),
        goal=total_goal,
        check=check,
        check_passed=check_passed,
    )
