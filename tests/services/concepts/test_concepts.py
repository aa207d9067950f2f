"""Learning rules on a server, and their use in builds, cards and scoring."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from nearkin.concepts import discovery
from nearkin.services.concepts import repository
from nearkin.services.concepts.features import GROUP_KIND, RULE_KIND
from nearkin.worker import runner
from tests.concepts.uploads import (
    INNER_GROUP,
    OUTER_GROUP,
    generate_nested_records,
    learn_concepts,
    to_upload_files,
    upload_records,
)
from tests.support import assert_error_response, assert_success, run_test_server, wait_until


def get_concept_columns(server, cohort):
    """Return the patients of the current build, and its concept columns by label."""
    with server.context.get_cohort_cache(cohort).read_state() as state:
        dataset = state.patients.dataset
        columns = [column for column in dataset.schema.columns if column.code_kind in (RULE_KIND, GROUP_KIND)]
        return state.patients, {column.label: dataset.values[column.name].to_numpy() for column in columns}


@pytest.mark.parametrize("database_url", [None])
def test_learned_rules_become_features_according_to_decisions(server, admin):
    patients, events = generate_nested_records()
    cohort = upload_records(admin, patients, events)
    path = f"/cohorts/{cohort}/concepts"
    assert assert_success(admin.get(path))["findings"] is None
    report = learn_concepts(admin, cohort)
    inner_group, outer_group = sorted(report["groups"], key=lambda group: len(group["codes"]))
    assert (inner_group["codes"], outer_group["codes"]) == (sorted(INNER_GROUP), sorted(OUTER_GROUP))

    built_patients, columns = get_concept_columns(server, cohort)
    assert len(columns) == 4
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(admin.get(f"{path}/tables.sqlite").content)
        for rule in report["rules"]:
            matched_ids = [patient for (patient,) in connection.execute(rule["sql"])]
            assert sorted(matched_ids) == patients.patient_id[columns[rule["label"]] == 1].tolist()
    assert built_patients.used_for_selection.sum() == report["sizes"]["training"] + report["sizes"]["tuning"]
    assert (~built_patients.used_for_selection & patients.outcome.notna()).sum() == report["sizes"]["held_out"]

    assert_success(admin.patch(f"{path}/groups/{outer_group['id']}", json={"name": "Enzyme inhibitors"}))
    assert_error_response(
        admin.patch(f"{path}/groups/{inner_group['id']}", json={"name": "enzyme inhibitors"}), 409, "that name"
    )
    assert_error_response(admin.patch(f"{path}/rules/{inner_group['id']}", json={"rejected": True}), 404, "no rule")
    updated_report = assert_success(admin.patch(f"{path}/groups/{inner_group['id']}", json={"rejected": True}))[
        "findings"
    ]
    [active_rule] = (rule for rule in updated_report["rules"] if rule["accepted"])
    assert "Enzyme inhibitors" in active_rule["sentence"]
    assert [node["rule"] for node in updated_report["network"]["nodes"]] == [active_rule["number"]]
    assert updated_report["curves"][0]["auc_pr"] < report["curves"][0]["auc_pr"]

    relearned_report = learn_concepts(admin, cohort)
    assert relearned_report["groups"] == updated_report["groups"]
    assert set(get_concept_columns(server, cohort)[1]) == {"Enzyme inhibitors", active_rule["label"]}

    assert_success(admin.patch(f"/cohorts/{cohort}/settings", json={"concepts": {"in_model": False}}))
    admin.wait_for_build(cohort)
    built_patients, columns = get_concept_columns(server, cohort)
    assert (built_patients.used_for_selection, columns) == (None, {})


def test_rules_apply_to_cards_and_scoring_and_drop_erased_keys(server, admin, monkeypatch):
    patients, events = generate_nested_records(1000)
    cohort = upload_records(admin, patients, events)
    report = learn_concepts(admin, cohort)
    built_patients, columns = get_concept_columns(server, cohort)

    with server.create_client("doctor", "clinician", cohort) as doctor:
        assert_error_response(doctor.get(f"/cohorts/{cohort}/concepts"), 403)
        card_labels = {
            code["label"]
            for _ in range(4)
            for code in answer_and_get_codes(doctor, cohort)
            if code["kind"] in (RULE_KIND, GROUP_KIND)
        }
    assert card_labels
    assert card_labels <= set(columns)
    assert not any(word in label for label in columns for word in ("outcome", "yes", "risk", "likely"))

    with server.context.get_cohort_cache(cohort).read_state() as state:
        predictor, scored_records = type(state.get_predictor()), []
    score_records = predictor.score_records
    monkeypatch.setattr(
        predictor, "score_records", lambda self, records: scored_records.extend(records) or score_records(self, records)
    )
    history = events.replace({np.nan: None}).groupby("patient_id")[["date", "kind", "code", "value"]]
    external_patients = [
        {
            "index": row.index_date,
            "attributes": {"sex": row.sex},
            "events": history.get_group(row.patient_id).to_dict("records"),
        }
        for row in patients.head(60).itertuples()
    ]
    assert_success(admin.post(f"/cohorts/{cohort}/score/events", json={"patients": external_patients}))
    for column in (column for column in built_patients.dataset.schema.columns if column.label in columns):
        assert [record[column.name] for record in scored_records] == columns[column.label][:60].tolist()

    position = int(built_patients.used_for_selection.argmax())
    assert_success(admin.post(f"/cohorts/{cohort}/erasures", json={"patient_id": patients.patient_id[position]}))
    admin.wait_for_build(cohort)
    with server.context.sessions() as session:
        keys = repository.load_selection_keys(
            session, cohort, repository.load_current_concepts(session, cohort).content.learning_sequence
        )
    assert (
        keys
        == [
            key for key, is_used in zip(built_patients.keys, built_patients.used_for_selection, strict=True) if is_used
        ][1:]
    )
    status = assert_success(admin.get(f"/cohorts/{cohort}/concepts"))
    assert (status["outdated"], status["findings"]) == (True, report)
    assert get_concept_columns(server, cohort)[0].used_for_selection.sum() == len(keys)


@pytest.mark.parametrize("database_url", [None])
def test_rules_apply_to_added_patients_and_quality_excludes_selection_labels(server, admin):
    patients, events = generate_nested_records(700)
    is_old = events.patient_id.isin(patients.patient_id[:600])
    cohort = upload_records(admin, patients[:600], events[is_old])
    report = learn_concepts(admin, cohort)
    tables = {"patients.csv": patients[600:], "events.csv": events[~is_old]}
    assert_success(admin.post(f"/cohorts/{cohort}/events", files=to_upload_files(tables)))
    assert_success(admin.post(f"/cohorts/{cohort}/rows", json={"patients": [{"patient_id": "No records", "sex": "F"}]}))
    admin.wait_for_build(cohort)

    built_patients, columns = get_concept_columns(server, cohort)
    group = report["groups"][0]
    [column] = (values for label, values in columns.items() if label.startswith(f"{group['name']} ("))
    expected = patients.patient_id.isin(events.patient_id[events.code.isin(group["codes"])])
    np.testing.assert_array_equal(column, [*expected, np.nan])
    assert not built_patients.used_for_selection[600:].any()

    assert_success(admin.post(f"/cohorts/{cohort}/quality"))
    estimate = wait_until(lambda: assert_success(admin.get(f"/cohorts/{cohort}/quality"))["estimate"])
    assert estimate["spent"] == report["sizes"]["training"] + report["sizes"]["tuning"]


def answer_and_get_codes(doctor, cohort):
    question = doctor.get_next_question(cohort)
    assert_success(doctor.submit_answer(question))
    return question["codes"]


def test_learning_reports_progress_and_is_cancellable(settings, monkeypatch):
    monkeypatch.setattr(runner, "PROGRESS_INTERVAL_SECONDS", 0)
    with run_test_server(settings, run_jobs=False) as server, server.create_client("admin", "admin") as admin:
        cohort = upload_records(admin, *generate_nested_records(300))
        path, progress_updates, learn_rules = f"/cohorts/{cohort}/concepts", [], discovery.learn_rules
        runner.run_next_job(server.context)
        assert_error_response(admin.post(path, json={"level": "maybe"}), 422, "'maybe'", "'yes'")
        assert_error_response(admin.post(path, json={"kinds": ["herb"]}), 422, "'herb'", "'drug'")
        assert_error_response(admin.get(f"{path}/tables.sqlite"), 409, "Learn them first")

        def learn_with_cancellation(records, cases, split, plan, on_progress):
            def report_and_cancel(rule_count):
                on_progress(rule_count)
                progress_updates.append(assert_success(admin.get(path))["progress"])
                assert_success(admin.delete(f"{path}/job"))

            return learn_rules(records, cases, split, plan, report_and_cancel)

        monkeypatch.setattr(discovery, "learn_rules", learn_with_cancellation)
        assert assert_success(admin.post(path))["progress"]["done"] == 0
        runner.run_next_job(server.context)
        assert [progress["stage"] for progress in progress_updates] == ["Searching for rules: 0 so far"]
        assert assert_success(admin.get(path)) == {"progress": None, "error": None, "outdated": False, "findings": None}


@pytest.mark.parametrize("database_url", [None])
def test_learning_is_rejected_without_events(admin, cohort):
    assert_error_response(admin.post(f"/cohorts/{cohort}/concepts"), 409, "no events")
