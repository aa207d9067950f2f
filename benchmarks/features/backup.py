"""Backup of a running installation, and restore into an empty one."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement
from benchmarks.harness.timing import run_command, time_calls
from nearkin.core.settings import Settings
from tests.support import NEARKIN_EXECUTABLE, build_environment


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort, file = fixture.get_answered_cohort(), fixture.directory / "backup.zip"
    for command, settings in [
        ("backup", fixture.server.context.settings),
        ("restore", Settings(data_dir=fixture.directory / "restored", database_url=None)),
    ]:
        timing, _ = time_calls(
            partial(run_command, [NEARKIN_EXECUTABLE, command, file], environment=build_environment(settings))
        )
        yield Measurement(
            f"`nearkin {command}`", "command", served_cohort.size, timing, check=f"{file.stat().st_size / 1e6:.1f} MB"
        )
