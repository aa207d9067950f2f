"""A write never replaces data that its author has not seen: preconditions, dry runs and atomic settings."""

import pandas as pd

from tests.concepts.uploads import generate_nested_records, to_upload_files, upload_records
from tests.support import assert_error_response, assert_success


def get_precondition(response):
    assert_success(response)
    return {"If-Match": response.headers["ETag"]}


def test_plan_update_rejects_stale_version_after_erasure(admin):
    cohort = f"/cohorts/{admin.build_cohort(method='paper')}"
    response = admin.get(f"{cohort}/plan")
    plan = assert_success(response) | {"filters": [{"column": "patient_id", "action": "drop", "values": ["P030"]}]}
    first_version = get_precondition(response)
    assert get_precondition(admin.get(f"{cohort}/preview")) == first_version
    second_version = get_precondition(admin.put(f"{cohort}/plan", json=plan, headers=first_version))
    assert get_precondition(admin.get(f"{cohort}/plan")) == second_version
    assert_error_response(
        admin.put(f"{cohort}/plan", json=assert_success(response), headers=first_version), 412, "Nothing was saved"
    )

    assert_success(admin.post(f"{cohort}/erasures", json={"patient_id": "P030"}))
    assert_error_response(admin.put(f"{cohort}/plan", json=plan, headers=second_version), 412)
    assert "P030" not in admin.get(f"{cohort}/plan").text
    for template in (None, "*", 'W/"{}"', '"{}-gzip"', '"0", "{}"'):
        etag = admin.get(f"{cohort}/plan").headers["ETag"].strip('"')
        assert_success(
            admin.put(
                f"{cohort}/plan",
                json=assert_success(response),
                headers=template and {"If-Match": template.format(etag)},
            )
        )


def test_row_update_rejects_stale_version(admin):
    cohort = f"/cohorts/{admin.build_cohort(method='paper')}"
    version = get_precondition(admin.get(f"{cohort}/row", params={"patient_id": "P001"}))
    assert_success(
        admin.post(f"{cohort}/rows", json={"patients": [{"patient_id": "P001", "age": 41}]}, headers=version)
    )
    assert_error_response(
        admin.post(f"{cohort}/rows", json={"patients": [{"patient_id": "P001", "age": 42}]}, headers=version), 412
    )
    cells = assert_success(admin.get(f"{cohort}/row", params={"patient_id": "P001"}))["cells"]
    assert [cell["value"] for cell in cells if cell["column"] == "age"] == [41]


def test_settings_and_name_are_saved_atomically_and_conditionally(admin):
    cohort = f"/cohorts/{admin.build_cohort(method='paper')}"
    response = admin.get(f"{cohort}/settings")
    assert_error_response(admin.patch(f"{cohort}/settings", json={"name": " ", "source": "Registry"}), 422, "name")
    assert_error_response(admin.patch(f"{cohort}/settings", json={"name": "Renamed", "overlap": 7}), 422, "overlap")
    assert (assert_success(admin.get(cohort))["name"], assert_success(admin.get(f"{cohort}/settings"))) == (
        "Synthetic",
        assert_success(response),
    )

    version = get_precondition(response)
    saved = admin.patch(f"{cohort}/settings", json={"name": "Renamed", "source": "Registry"}, headers=version)
    assert get_precondition(saved) == get_precondition(admin.get(f"{cohort}/settings"))
    assert_error_response(admin.patch(f"{cohort}/settings", json={"name": "Stale", "source": ""}, headers=version), 412)
    assert (assert_success(admin.get(cohort))["name"], assert_success(admin.get(f"{cohort}/settings"))["source"]) == (
        "Renamed",
        "Registry",
    )


def test_dry_run_lists_replaced_outcomes(admin):
    cohort = f"/cohorts/{admin.build_cohort(method='paper')}"
    files = {"file": ("outcomes.csv", "patient_id,outcome\nP000,well\nP001,well\nP002,\nP050,ill\n")}

    def send_file(dry_run, **options):
        return admin.post(f"{cohort}/rows/file?dry_run={dry_run}", files=files, data={"blanks": "clear"}, **options)

    receipt = assert_success(dry_run := send_file(True))
    assert [receipt[f"outcomes_{name}"] for name in ("recorded", "replaced", "cleared")] == [3, 1, 1]
    assert receipt["outcome_replacements"] == [
        {"patient_id": "P000", "outcome": "outcome", "old_level": "ill", "new_level": "well"},
        {"patient_id": "P002", "outcome": "outcome", "old_level": "well", "new_level": None},
    ]
    assert_success(admin.post(f"{cohort}/rows", json={"patients": [{"patient_id": "P050", "outcome": "well"}]}))
    assert_error_response(send_file(False, headers=get_precondition(dry_run)), 412)
    assert assert_success(send_file(False, headers=get_precondition(send_file(True))))["outcomes_replaced"] == 2


def test_dry_run_lists_replaced_events_without_storing(admin):
    patients, events = generate_nested_records(200)
    cohort_id = upload_records(admin, patients, events)
    admin.wait_for_build(cohort_id)
    cohort, patient = f"/cohorts/{cohort_id}", patients[:1]
    patient_id = patient.patient_id.item()
    stored_events = events[events.patient_id == patient_id]
    extra_events = pd.concat([stored_events[:1]] * 2).assign(code=["X1", "X2"], date="2019-12-01")
    assert_success(
        admin.post(
            f"{cohort}/events",
            files=to_upload_files({"patients.csv": patient, "events.csv": pd.concat([stored_events, extra_events])}),
        )
    )
    admin.wait_for_build(cohort_id)
    version = assert_success(admin.get(cohort))["model_version"]

    files = to_upload_files({"patients.csv": patient, "events.csv": stored_events})
    dry_run_result = assert_success(dry_run := admin.post(f"{cohort}/events?dry_run=true", files=files))
    assert (dry_run_result["replaced_ids"], dry_run_result["events_removed"], dry_run_result["model_version"]) == (
        [patient_id],
        2,
        None,
    )
    assert assert_success(admin.get(cohort))["model_version"] == version

    applied = assert_success(admin.post(f"{cohort}/events", files=files, headers=get_precondition(dry_run)))
    assert applied == dry_run_result | {"model_version": version + 2}  # an events entry and a table entry
    assert_error_response(admin.post(f"{cohort}/events", files=files, headers=get_precondition(dry_run)), 412)
