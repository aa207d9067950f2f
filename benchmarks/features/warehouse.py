"""Binary codes at the size of the paper's data warehouse, and at a tenth of it, on a dedicated server."""

import subprocess
from collections.abc import Iterator

from benchmarks.features import answers, listing, risk
from benchmarks.harness import synthetic
from benchmarks.harness.cohorts import CohortFile, ServedCohort
from benchmarks.harness.fixture import ANSWER_COUNT, BenchmarkFixture
from benchmarks.harness.report import Goal, Measurement, PeerTiming
from benchmarks.harness.servers import run_temporary_server
from benchmarks.harness.timing import Timing, run_command, time_calls
from benchmarks.peers import label_spreading

PATIENT_COUNT, MIN_SPEEDUP, MAX_GIGABYTES = 319_650, 5, 3
# The peer takes many minutes, so it is stopped once it has had a little longer than the goal needs.
PEER_TIMEOUT_FACTOR = MIN_SPEEDUP + 0.05


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    cohort = CohortFile.from_table(
        synthetic.generate_binary_codes(fixture.scale_count(PATIENT_COUNT // 10)), fixture.directory / "warehouse.csv"
    )
    with run_temporary_server() as server:
        served_cohort = ServedCohort.build_cohort(server, cohort)
        yield answers.measure_sequential_answers(
            served_cohort, fixture.scale_run_count(ANSWER_COUNT), Goal(max_seconds=0.15)
        )
        yield from risk.measure_risk_reads(fixture, served_cohort)
        yield from listing.measure_export(served_cohort, Goal(max_seconds=0.2), Goal(max_seconds=3))

    check, timeout_seconds = (
        f"{served_cohort.gigabytes:.2f} GB; AUC {served_cohort.auc:.3f}",
        PEER_TIMEOUT_FACTOR * served_cohort.timing.median,
    )
    try:
        peer_timing, output = time_calls(lambda: run_command([*label_spreading.COMMAND, cohort.file], timeout_seconds))
        check += f", the peer's {cohort.compute_auc(output):.3f}"
    except subprocess.TimeoutExpired:
        peer_timing = Timing([timeout_seconds], timed_out=True)
    goal = Goal(MIN_SPEEDUP, extra_condition=f"in {MAX_GIGABYTES} GB") if fixture.is_large_scale else None
    peer, fits_in_memory = PeerTiming("LabelSpreading", peer_timing), served_cohort.gigabytes <= MAX_GIGABYTES
    yield Measurement(
        "From upload to the first question",
        "REST",
        cohort.size,
        served_cohort.timing,
        peer,
        goal,
        check,
        fits_in_memory,
    )
