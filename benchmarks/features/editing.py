"""Editing a cohort's rows, and erasing a patient."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement
from benchmarks.harness.timing import Timing, time_calls


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort, (_, recorded_id, corrected_id, erased_id) = (
        fixture.get_answered_cohort(),
        fixture.cohort.table["patient_id"][:4],
    )
    file = {"file": ("cohort.csv", fixture.cohort.file.read_bytes())}
    timing, response = time_calls(partial(served_cohort.send_post, "/rows/file", files=file))
    unchanged_count = response.json()["unchanged"]
    check, check_passed = f"{unchanged_count:,} unchanged", unchanged_count == len(fixture.cohort.table)
    yield Measurement(
        "Send the whole file again", "REST", served_cohort.size, timing, check=check, check_passed=check_passed
    )

    outcome = {"patients": [{"patient_id": recorded_id, "outcome": fixture.cohort.true_outcomes[recorded_id]}]}
    timing, _ = time_calls(partial(served_cohort.send_post, "/rows", json=outcome))
    basis = served_cohort.send_get(f"/patients/{recorded_id}/risk").json()["risks"][0]["basis"]
    yield Measurement(
        "Record an outcome",
        "REST",
        served_cohort.size,
        timing,
        check=f"Served as {basis}",
        check_passed=basis == "known",
    )
    fixture.wait_for_all_jobs()

    with open_signed_in_tab(fixture.server) as tab:

        def open_patient() -> None:
            tab.page.get_by_label("Id", exact=True).fill(corrected_id)
            tab.page.get_by_role("button", name="Open").click()
            tab.wait_for_selector("#patient input")

        def save_patient() -> None:
            tab.page.locator("#patient").get_by_role("button", name="Save").click()
            tab.wait_for_selector("#update-result")

        yield Measurement(
            "The Data tab",
            "page",
            served_cohort.size,
            tab.time_page_load(f"{served_cohort.path}/data", "#plan-status:not(:empty)", 3),
        )
        open_patient()
        tab.page.locator("#patient").get_by_label("finding_1", exact=True).fill("0.5")
        yield Measurement("Correct a finding", "page", served_cohort.size, time_calls(save_patient)[0])
    fixture.wait_for_all_jobs()

    erase_timing, _ = time_calls(partial(served_cohort.send_post, "/erasures", json={"patient_id": erased_id}))
    build_timing, summary = time_calls(partial(fixture.server.wait_for_job, served_cohort.path))
    check, check_passed = f"{summary['patients']:,} remain", summary["patients"] == len(fixture.cohort.table) - 1
    yield Measurement(
        "Erase a patient", "REST", served_cohort.size, erase_timing, check=check, check_passed=check_passed
    )
    yield Measurement(
        "Erase a patient, until risks are served",
        "REST",
        served_cohort.size,
        Timing([erase_timing.median + build_timing.median]),
    )
