"""`nearkin predict` against a scikit-learn script, both timed as whole processes."""

from collections.abc import Iterator

from benchmarks.harness.cohorts import COLUMN_OPTIONS
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Goal, Measurement, PeerTiming
from benchmarks.harness.timing import run_command, time_within_budget
from benchmarks.peers import label_spreading
from tests.support import NEARKIN_EXECUTABLE

GOAL = Goal(min_speedup=2, extra_condition="and an AUC at least as high")


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    cohort = fixture.cohort
    timing, output = time_within_budget(
        lambda: run_command([NEARKIN_EXECUTABLE, "predict", cohort.file, *COLUMN_OPTIONS]), fixture.scale_run_count(3)
    )
    peer_timing, peer_output = time_within_budget(
        lambda: run_command([*label_spreading.COMMAND, cohort.file]), fixture.scale_run_count(3)
    )
    auc, peer_auc = cohort.compute_auc(output), cohort.compute_auc(peer_output)
    peer, goal = PeerTiming("LabelSpreading", peer_timing), GOAL if fixture.is_large_scale else None
    check = f"AUC {auc:.3f}, the peer's {peer_auc:.3f}"
    yield Measurement("Risks of a file", "command", cohort.size, timing, peer, goal, check, auc >= peer_auc)
