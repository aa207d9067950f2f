"""Latency from a key press to the rendered frame, in the workspace with a 1 mm volume on each of nine cards.

It does not depend on the cohort's size, so it runs once.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import synthetic
from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement
from benchmarks.harness.timing import Timing, time_calls
from tests.support import assert_success

PATIENT_COUNT, CARD_COUNT, SIZE_LABEL = 15, 9, "9 cards at 1 mm"


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    if fixture.is_large_scale:
        return
    server, table = fixture.server, synthetic.generate_measurements(PATIENT_COUNT)
    cohort_id = server.build_cohort(table.write_csv().encode(), scans={"view": {"position": 0.25}})
    upload_seconds: list[float] = []
    for patient, scan in zip(table["patient_id"], synthetic.iter_full_size_scans(PATIENT_COUNT), strict=True):
        path = f"/cohorts/{cohort_id}/patients/{patient}/scans/T1"
        timing, response = time_calls(partial(server.admin.put, path, files={"file": ("scan.nii", scan)}))
        assert_success(response)
        upload_seconds += timing.seconds
    yield Measurement("Upload one scan", "REST", "1 mm", Timing(upload_seconds))
    fixture.wait_for_all_jobs()

    with open_signed_in_tab(server, "clinician", cohort_id) as tab:
        tab.open_page(f"/cohorts/{cohort_id}/work", _build_slice_selector(40))
        tab.page.wait_for_timeout(1000)
        for task, slices, pause_seconds in [
            ("ten times a second", range(41, 81), 0.08),
            ("as fast as drawn", range(81, 121), 0),
        ]:
            step_seconds = [
                tab.time_key_press("ArrowUp", _build_slice_selector(number), CARD_COUNT, pause_seconds)
                for number in slices
            ]
            yield Measurement(f"The next slice, {task}", "page", SIZE_LABEL, Timing(step_seconds))
        submit_seconds, jump_seconds = [], []
        for start, key, end in [(120, "PageDown", 110), (110, "PageUp", 120)] * 5:
            submit_seconds.append(tab.time_answer(1.5, _build_slice_selector(start), CARD_COUNT))
            jump_seconds.append(tab.time_key_press(key, _build_slice_selector(end), CARD_COUNT, 0.5))
    yield Measurement("An answer plus the next question", "page", SIZE_LABEL, Timing(submit_seconds))
    yield Measurement("A jump to a slice that is not loaded", "page", SIZE_LABEL, Timing(jump_seconds))


def _build_slice_selector(slice_number: int) -> str:
    return f'[data-slice="T1 axial {slice_number}"]'
