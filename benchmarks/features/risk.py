"""One patient's risk, with authentication and audit."""

import math
from collections.abc import Iterator
from functools import partial

import polars as pl

from benchmarks.harness.cohorts import ServedCohort
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Goal, Measurement
from benchmarks.harness.timing import Timing, time_calls

GOAL = Goal(max_seconds=0.01)


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    yield from measure_risk_reads(fixture, fixture.get_answered_cohort())


def measure_risk_reads(fixture: BenchmarkFixture, served_cohort: ServedCohort) -> Iterator[Measurement]:
    question, seconds = served_cohort.get_next_question(), []
    for _ in range(fixture.scale_run_count(40)):
        neighbor = question["neighbors"][0]["id"]
        question = served_cohort.submit_answer(question)
        seconds += time_calls(partial(served_cohort.send_get, f"/patients/{neighbor}/risk"))[0].seconds
    max_error = _compute_incremental_error(served_cohort)
    # The fit that these answers queued is not waited for, since a client would not wait for it either.
    timing, response = served_cohort.time_patient_reads("/patients/{}/risk", fixture.scale_run_count(300))
    total = sum(level["risk"] for level in response.json()["risks"])
    check, check_passed = f"Its levels sum to {total:.4f}", math.isclose(total, 1, abs_tol=1e-4)
    yield Measurement(
        "One patient's risk", "REST", served_cohort.size, timing, goal=GOAL, check=check, check_passed=check_passed
    )
    task, check = "One patient's risk, straight after an answer", f"Within {max_error:.0e} of full propagation"
    yield Measurement(
        task, "REST", served_cohort.size, Timing(seconds), goal=GOAL, check=check, check_passed=max_error < 1e-4
    )


def _compute_incremental_error(served_cohort: ServedCohort) -> float:
    """Return the largest difference between incrementally updated risks and those recomputed for that version."""
    latest_response = served_cohort.send_get("/risks?format=csv")
    recomputed_response = served_cohort.send_get(
        f"/risks?format=csv&version={latest_response.headers['Model-Version']}"
    )
    incremental_risks, full_risks = (
        pl.read_csv(response.content, columns=["risk"])["risk"].to_numpy()
        for response in (latest_response, recomputed_response)
    )
    return float(abs(incremental_risks - full_risks).max())
