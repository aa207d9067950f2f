"""Latency of submitting an answer and fetching the next question."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.cohorts import ServedCohort
from benchmarks.harness.fixture import ANSWER_COUNT, BenchmarkFixture
from benchmarks.harness.report import Goal, Measurement
from benchmarks.harness.timing import Timing, time_calls

THINK_TIME_SECONDS = 0.3


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort = fixture.served_cohort
    yield measure_sequential_answers(served_cohort, fixture.scale_run_count(ANSWER_COUNT), Goal(max_seconds=0.05))
    fixture.wait_for_all_jobs()
    with open_signed_in_tab(fixture.server, "clinician", served_cohort.id) as tab:
        yield Measurement(
            "Open the workspace", "page", served_cohort.size, tab.time_page_load(f"{served_cohort.path}/work", ".card")
        )
        submit_seconds = [tab.time_answer(THINK_TIME_SECONDS) for _ in range(fixture.scale_run_count(20))]
        yield Measurement("An answer plus the next question", "page", served_cohort.size, Timing(submit_seconds))


def measure_sequential_answers(served_cohort: ServedCohort, answer_count: int, goal: Goal) -> Measurement:
    """Time `answer_count` answers. A risk is read after every tenth, so that its deferred work is included."""
    question, seconds = served_cohort.get_next_question(), []
    for answer_number in range(1, answer_count + 1):
        timing, question = time_calls(partial(served_cohort.submit_answer, question))
        seconds += timing.seconds
        if answer_number % 10 == 0:
            served_cohort.send_get(f"/patients/{question['patient']['id']}/risk")
    return Measurement("An answer plus the next question", "REST", served_cohort.size, Timing(seconds), goal=goal)
