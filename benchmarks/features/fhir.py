"""Risks as FHIR RiskAssessments."""

from collections.abc import Iterator

from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement

PAGE_SIZE = 50


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort = fixture.get_answered_cohort()
    for task, expected_count, (timing, response) in [
        (
            "Search by patient",
            1,
            served_cohort.time_patient_reads("/fhir/RiskAssessment?patient={}", fixture.scale_run_count(100)),
        ),
        (f"A page of {PAGE_SIZE}", PAGE_SIZE, served_cohort.time_reads(f"/fhir/RiskAssessment?_count={PAGE_SIZE}")),
    ]:
        entry_count = len(response.json()["entry"])
        yield Measurement(
            task,
            "REST",
            served_cohort.size,
            timing,
            check=f"{entry_count} in the bundle",
            check_passed=entry_count == expected_count,
        )
