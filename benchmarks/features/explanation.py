"""Latency of explaining a patient's risk."""

from collections.abc import Iterator

from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement
from benchmarks.harness.timing import time_within_budget


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort = fixture.get_answered_cohort()
    timing, _ = served_cohort.time_patient_reads("/patients/{}/explanation", fixture.scale_run_count(20))
    yield Measurement("Explain a patient's risk", "REST", served_cohort.size, timing)
    external_sample = {"patient": fixture.external_samples.drop("patient_id", "outcome").row(0, named=True)}
    timing, _ = time_within_budget(
        lambda: served_cohort.send_post("/score/explanation", json=external_sample), fixture.scale_run_count(20)
    )
    yield Measurement("Explain a new patient's risk", "REST", served_cohort.size, timing)
    with open_signed_in_tab(fixture.server) as tab:
        timing = tab.time_page_load(
            f"{served_cohort.path}/patients/{served_cohort.cohort.table['patient_id'][1]}", "tbody tr"
        )
        yield Measurement("Explain a patient's risk", "page", served_cohort.size, timing)
