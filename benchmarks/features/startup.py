"""Start-up time of the command."""

from collections.abc import Iterator

from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Goal, Measurement
from benchmarks.harness.timing import run_command, time_calls
from tests.support import NEARKIN_EXECUTABLE


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    if not fixture.is_large_scale:
        timing, _ = time_calls(lambda: run_command([NEARKIN_EXECUTABLE, "--help"]), 10)
        yield Measurement("`nearkin --help`", "command", "", timing, goal=Goal(max_seconds=0.3))
