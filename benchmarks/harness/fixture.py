"""The data and server that features share at one size, each created on first use."""

import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import polars as pl

from benchmarks.harness import synthetic
from benchmarks.harness.cohorts import CohortFile, ServedCohort
from benchmarks.harness.servers import RunningServer, run_temporary_server

SCALES = (1, 10)
BASE_PATIENT_COUNT, BASE_EXTERNAL_SAMPLE_COUNT, ANSWER_COUNT = 10_000, 1_000, 100
MIN_PATIENTS, MIN_RUNS = 300, 10


class BenchmarkFixture(ExitStack):
    def __init__(self, scale: int, fraction: float, rscript: Path | None, wide_table_file: Path | None) -> None:
        super().__init__()
        self.scale, self.fraction, self.rscript, self.wide_table_file = scale, fraction, rscript, wide_table_file
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))

    @property
    def is_large_scale(self) -> bool:
        return self.scale > 1

    def scale_count(self, base_count: int, min_count: int = MIN_PATIENTS) -> int:
        """Return `base_count` scaled to this size, and at least `min_count`."""
        return self.scale * max(min_count, round(base_count * self.fraction))

    def scale_run_count(self, base_count: int) -> int:
        return max(min(base_count, MIN_RUNS), round(base_count * self.fraction))

    @cached_property
    def _cohort_and_external_tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        patient_count = self.scale_count(BASE_PATIENT_COUNT)
        table = synthetic.generate_measurements(
            patient_count + self.scale_count(BASE_EXTERNAL_SAMPLE_COUNT, min_count=50)
        )
        return table[:patient_count], table[patient_count:]

    @cached_property
    def cohort(self) -> CohortFile:
        return CohortFile.from_table(self._cohort_and_external_tables[0], self.directory / "cohort.csv")

    @property
    def external_samples(self) -> pl.DataFrame:
        """Patients outside the cohort, from the same distribution."""
        return self._cohort_and_external_tables[1]

    @cached_property
    def server(self) -> RunningServer:
        return self.enter_context(run_temporary_server())

    @cached_property
    def served_cohort(self) -> ServedCohort:
        return ServedCohort.build_cohort(self.server, self.cohort)

    def get_answered_cohort(self) -> ServedCohort:
        """Return the served cohort after answers and the fit that follows them."""
        self.served_cohort.ensure_answer_count(self.scale_run_count(ANSWER_COUNT))
        return self.served_cohort

    def wait_for_all_jobs(self) -> None:
        if "server" in vars(self):
            self.server.wait_for_all_jobs()
