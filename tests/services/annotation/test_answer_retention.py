"""Retention and staleness of answers after erasures, filters and corrections."""

import io

import pandas as pd
import pytest
from sqlalchemy import text

from nearkin.db import engine
from nearkin.worker import runner
from tests.events.samples import generate_records
from tests.imaging.samples import generate_gray_matter_scan
from tests.services.events.test_events import build_event_cohort, to_upload_files
from tests.support import (
    assert_error_response,
    assert_success,
    build_display_order_tiers,
    generate_cohort_table,
    run_test_server,
)


@pytest.fixture
def cohort(admin):
    return admin.build_cohort(method="paper")


@pytest.fixture
def doctor(server, cohort):
    with server.create_client("doctor", "clinician", cohort) as api:
        yield api


def erase_patient(admin, cohort, patient_id):
    assert_success(admin.post(f"/cohorts/{cohort}/erasures", json={"patient_id": patient_id}))
    admin.wait_for_build(cohort)


def filter_out(admin, cohort, *patient_ids):
    filters = [{"column": "patient_id", "action": "drop", "values": patient_ids}] if patient_ids else []
    assert_success(
        admin.put(
            f"/cohorts/{cohort}/plan", json=assert_success(admin.get(f"/cohorts/{cohort}/plan")) | {"filters": filters}
        )
    )
    admin.wait_for_build(cohort)


def correct_patient(admin, cohort, patient_id):
    assert_success(admin.post(f"/cohorts/{cohort}/rows", json={"patients": [{"patient_id": patient_id, "age": 61.5}]}))
    admin.wait_for_build(cohort)


def get_history(api, cohort):
    return assert_success(api.get(f"/cohorts/{cohort}/questions/history"))["questions"]


def get_usage(api, cohort):
    return {item["id"]: item["in_use"] for item in get_history(api, cohort)}


def get_patient_id(server, cohort, card):
    with server.context.get_cohort_cache(cohort).read_state() as state:
        return state.patients.dataset.ids[state.patients.position_by_alias[card["alias"]]]


def read_export(admin, cohort):
    return pd.read_csv(io.StringIO(admin.get(f"/cohorts/{cohort}/answers").raise_for_status().text))


def send_answer(api, question, method="POST", **fields):
    body = {"tiers": build_display_order_tiers(question), "data_version": question["data_version"]} | fields
    return api.request(method, f"/questions/{question['id']}/answer", json=body)


@pytest.mark.parametrize("remove_patient", [erase_patient, filter_out])
def test_open_question_is_answerable_after_card_removal(server, admin, doctor, cohort, remove_patient):
    for api in (admin, doctor):
        question = api.get_next_question(cohort)
        removed, *remaining = question["neighbors"]
        remove_patient(admin, cohort, get_patient_id(server, cohort, removed))
        for reloaded in (api.get_next_question(cohort), assert_success(api.get(f"/questions/{question['id']}"))):
            assert reloaded["id"] == question["id"]
            assert [card["id"] for card in reloaded["neighbors"]] == [card["id"] for card in remaining]
        assert_error_response(
            api.submit_answer(question, [*build_display_order_tiers(question), ["unknown"]]),
            422,
            "not one of the neighbours",
        )
        assert_error_response(
            api.submit_answer(question, [[question["patient"]["id"]]]), 422, "not one of the neighbours"
        )
        receipt = assert_success(send_answer(api, question))
        assert assert_success(api.submit_answer(question)) == receipt
        [item] = get_history(api, cohort)
        assert (item["tiers"], item["in_use"]) == ([[card["alias"]] for card in remaining], True)
    assert_error_response(doctor.submit_answer(question, [["ZZ-0"]]), 422, "not one of the neighbours")


def test_answer_supports_retry_and_undo_after_erasure(admin, cohort):
    question = admin.get_next_question(cohort)
    tiers = build_display_order_tiers(question)
    receipt = assert_success(admin.submit_answer(question, tiers[:2]))
    erase_patient(admin, cohort, tiers[0][0])
    assert assert_success(admin.submit_answer(question, tiers[:2])) == receipt
    assert get_usage(admin, cohort) == {question["id"]: False}  # one ranked card is no ordering
    assert "erasure" in assert_success(admin.get(f"/cohorts/{cohort}/outdated-answers"))["outdated"][0]["message"]
    assert_success(admin.delete(f"/questions/{question['id']}/answer"))
    assert_success(admin.submit_answer(question))
    assert get_usage(admin, cohort) == {question["id"]: True}

    erase_patient(admin, cohort, question["patient"]["id"])
    assert_error_response(admin.submit_answer(question), 404, "erased")
    assert_error_response(admin.get(f"/questions/{question['id']}"), 404)


def test_answers_are_listed_when_patients_are_filtered_out(admin, cohort):
    assert_success(admin.submit_answer(answered := admin.get_next_question(cohort)))
    pending = admin.get_next_question(cohort)
    patient_ids = [question["patient"]["id"] for question in (answered, pending)]
    filter_out(admin, cohort, *patient_ids, pending["neighbors"][0]["id"])
    assert_error_response(admin.get(f"/questions/{pending['id']}"), 409, "filter")
    assert admin.get_next_question(cohort)["id"] != pending["id"]
    assert not assert_success(admin.submit_answer(pending))["changed"]

    for is_in_use in (False, True):
        assert get_usage(admin, cohort) == {answered["id"]: is_in_use, pending["id"]: is_in_use}
        export = read_export(admin, cohort)
        assert (export.patient_id.unique().tolist(), set(export.in_use)) == (patient_ids, {is_in_use})
        assert len(export) == len(answered["neighbors"]) + len(pending["neighbors"])
        tally = assert_success(admin.get(f"/cohorts/{cohort}/questions/tally"))
        assert (tally["answered"], tally["in_use"]) == (2, 2 * is_in_use)
        activity = assert_success(admin.get(f"/cohorts/{cohort}/activity"))
        assert (activity["answers"], activity["in_use"]) == (2, 2 * is_in_use)
        filter_out(admin, cohort)
    assert_success(admin.delete(f"/questions/{answered['id']}/answer"))
    assert get_usage(admin, cohort) == {pending["id"]: True}


def test_migration_restores_questions_of_active_answers(server, settings, admin, cohort):
    assert_success(admin.submit_answer(answered := admin.get_next_question(cohort)))
    assert_success(admin.submit_answer(undone := admin.get_next_question(cohort)))
    assert_success(admin.delete(f"/questions/{undone['id']}/answer"))
    expected = get_history(admin, cohort)
    with engine.begin_schema_change(server.context.engine, settings) as connection:
        connection.execute(text("DROP TABLE questions"))
        connection.execute(text(QUESTIONS_TABLE_0003))
        connection.execute(text("UPDATE alembic_version SET version_num = '0003'"))
        engine.upgrade_schema(connection, "0004")
    assert [item | {"closed_at": None} for item in get_history(admin, cohort)] == [expected[0] | {"closed_at": None}]
    assert_success(admin.delete(f"/questions/{answered['id']}/answer"))
    assert get_history(admin, cohort) == []


QUESTIONS_TABLE_0003 = """CREATE TABLE questions (
    id TEXT PRIMARY KEY, cohort_id TEXT, account_id INTEGER, patient_key INTEGER, shown_keys JSON, state TEXT,
    asked_at TIMESTAMP, leased_until TIMESTAMP, closed_at TIMESTAMP, answer_sequence INTEGER, skip_reason TEXT,
    CONSTRAINT uq_questions_cohort_id_account_id_patient_key UNIQUE (cohort_id, account_id, patient_key))"""


@pytest.mark.parametrize("sends_version", [False, True])
def test_answer_is_stale_after_concurrent_correction(admin, cohort, sends_version):
    question = admin.get_next_question(cohort)
    patient_id = question["patient"]["id"]
    shown_ids = {patient_id, *(card["id"] for card in question["neighbors"])}
    unrelated_ids = sorted(set(generate_cohort_table().patient_id) - shown_ids)
    correct_patient(admin, cohort, patient_id)
    erase_patient(admin, cohort, unrelated_ids[0])
    reloaded, row = (
        assert_success(admin.get(f"/questions/{question['id']}")),
        admin.get_neighbor_weights(cohort, patient_id),
    )
    for invalid in (question["data_version"] - 1, reloaded["data_version"] + 1, "3", True):
        assert_error_response(send_answer(admin, question, data_version=invalid), 422)

    assert_success(send_answer(admin, question) if sends_version else admin.submit_answer(question))
    assert admin.get_neighbor_weights(cohort, patient_id) == row
    assert get_usage(admin, cohort) == {question["id"]: False}
    erase_patient(admin, cohort, unrelated_ids[1])
    assert assert_success(admin.get(f"/cohorts/{cohort}/outdated-answers"))["counts"] == {"corrected": 1}
    assert_success(send_answer(admin, reloaded, "PUT"))
    assert get_usage(admin, cohort) == {question["id"]: True}


def test_ordering_omits_concurrently_corrected_neighbor(admin, cohort):
    question = admin.get_next_question(cohort)
    correct_patient(admin, cohort, corrected_id := question["neighbors"][0]["id"])
    assert_success(admin.submit_answer(question))
    export, row = read_export(admin, cohort), admin.get_neighbor_weights(cohort, question["patient"]["id"])
    assert export.neighbor_id[~export.in_use].tolist() == [corrected_id]
    assert_success(admin.post(f"/cohorts/{cohort}/rebuild"))
    admin.wait_for_build(cohort)
    assert admin.get_neighbor_weights(cohort, question["patient"]["id"]) == pytest.approx(row, abs=1e-5)


def test_annotator_has_one_answer_in_use_per_patient(admin):
    cohort = admin.build_cohort(generate_cohort_table(12, 6), method="paper")
    assert_success(admin.submit_answer(first := admin.get_next_question(cohort)))
    correct_patient(admin, cohort, first["patient"]["id"])
    while (second := admin.get_next_question(cohort))["patient"]["id"] != first["patient"]["id"]:
        assert_success(admin.post(f"/questions/{second['id']}/skip"))
    assert_success(admin.submit_answer(second))
    assert [get_usage(admin, cohort)[question["id"]] for question in (first, second)] == [False, True]
    assert_success(send_answer(admin, assert_success(admin.get(f"/questions/{first['id']}")), "PUT"))
    assert [question_id for question_id, is_in_use in get_usage(admin, cohort).items() if is_in_use] == [first["id"]]


def test_cards_hide_new_outcome_column_before_rebuild(settings):
    with run_test_server(settings, run_jobs=False) as server, server.create_client("admin", "admin") as admin:
        cohort = assert_success(admin.upload_table(generate_cohort_table(), method="paper"))["id"]
        runner.run_next_job(server.context)
        question = admin.get_next_question(cohort)
        labels = [finding["label"] for finding in question["findings"]]
        plan = assert_success(admin.get(f"/cohorts/{cohort}/plan"))
        assert_success(admin.put(f"/cohorts/{cohort}/plan", json=plan | {"outcomes": ["outcome", "smoking"]}))
        labels.remove("smoking")
        for view in (
            assert_success(admin.get(f"/questions/{question['id']}")),
            admin.get_next_question(cohort, everything=True),
        ):
            assert [finding["label"] for finding in view["findings"]] == labels
            assert not {"never", "former", "current"} & set(view["patient"]["values"])
        assert admin.get_next_question(cohort, search="smok")["findings"] == []


@pytest.mark.parametrize("is_filtered_out", [False, True])
def test_answer_is_stale_after_event_replacement(admin, is_filtered_out):
    patients, events = generate_records()
    cohort = build_event_cohort(admin, {"patients.csv": patients, "events.csv": events}, method="paper")
    question = admin.get_next_question(cohort)
    patient_id = question["patient"]["id"]
    filter_out(admin, cohort, *[patient_id] * is_filtered_out)
    files = {"patients.csv": patients, "events.csv": events.assign(code=events.code + "A")}
    files = {name: frame[frame.patient_id == patient_id] for name, frame in files.items()}
    assert_success(admin.post(f"/cohorts/{cohort}/events", files=to_upload_files(files)))
    filter_out(admin, cohort)
    assert_success(admin.submit_answer(question))
    assert get_usage(admin, cohort) == {question["id"]: False}


def test_answer_is_stale_after_scan_replacement(admin, cohort):
    question = admin.get_next_question(cohort)
    path = f"/cohorts/{cohort}/patients/{question['patient']['id']}/scans/T1"
    for seed in (0, 1):
        assert_success(admin.put(path, files={"file": ("scan.nii", generate_gray_matter_scan(seed))}))
    assert_success(send_answer(admin, question))
    reloaded = assert_success(admin.get(f"/questions/{question['id']}"))  # it shows the new scan at once
    admin.wait_for_build(cohort)
    assert get_usage(admin, cohort) == {question["id"]: False}
    assert_success(send_answer(admin, reloaded, "PUT"))
    assert get_usage(admin, cohort) == {question["id"]: True}
