"""Methods compared with a simulated clinician. Ten times the usual size is the most that a study takes."""

from collections.abc import Iterator

from benchmarks.harness import synthetic
from benchmarks.harness.cohorts import COLUMN_OPTIONS
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement
from benchmarks.harness.timing import run_command, time_calls
from tests.support import NEARKIN_EXECUTABLE

ANSWER_COUNT = 10


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    patient_count, file = fixture.scale_count(500, min_count=100), fixture.directory / "study-cohort.csv"
    synthetic.generate_measurements(patient_count).write_csv(file)
    design = ["--patients", str(patient_count), "--clinician", "expert", "--answers", str(ANSWER_COUNT)]
    timing, _ = time_calls(
        lambda: run_command(
            [NEARKIN_EXECUTABLE, "study", file, *COLUMN_OPTIONS, *design, "--output", fixture.directory]
        )
    )
    yield Measurement(f"One simulated clinician, {ANSWER_COUNT} answers", "command", f"{patient_count:,} × 30", timing)
