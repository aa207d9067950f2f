"""Adding, correcting and erasing patients, and the effect on answers."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sqlalchemy import select

from nearkin.db.models.base import Base
from nearkin.db.models.cohorts import Snapshot
from nearkin.services.lifecycle import build
from nearkin.worker import runner
from tests.support import assert_error_response, assert_success, generate_cohort_table, run_test_server

ERASED_PATIENT_ID = "MRN-Q7ZX-55120"


def update_rows(admin, cohort, *patients, **params):
    return admin.post(f"/cohorts/{cohort}/rows", json={"patients": patients}, params=params)


def upload_rows(admin, cohort, text, **form):
    return admin.post(f"/cohorts/{cohort}/rows/file", files={"file": ("more.csv", text)}, data=form)


def erase_patient(admin, cohort, patient, **options):
    return admin.post(f"/cohorts/{cohort}/erasures", json={"patient_id": patient, **options})


def get_row_values(admin, cohort, patient):
    row = assert_success(admin.get(f"/cohorts/{cohort}/row", params={"patient_id": patient}))
    return {cell["column"]: cell["value"] for cell in row["cells"]}


def get_stale_answers(admin, cohort):
    return assert_success(admin.get(f"/cohorts/{cohort}/outdated-answers"))


def run_pending_jobs(server):
    while runner.run_next_job(server.context):
        pass


@pytest.fixture
def paused_server(settings):
    """A server whose jobs run only when the test says, and its admin."""
    with run_test_server(settings, run_jobs=False) as server, server.create_client("admin", "admin") as admin:
        yield server, admin


def test_incremental_uploads_match_single_upload_risks(admin):
    whole = generate_cohort_table(60, known_count=30)
    start = whole[:50].copy()
    start.loc[20:, "outcome"], start.loc[3, "age"] = None, 99
    cohort = admin.build_cohort(start, method="paper", spread=0.8)

    added = assert_success(upload_rows(admin, cohort, whole[50:58].to_csv(index=False, sep=";", decimal=",")))
    assert (added["added"], added["patients"], added["added_ids"][0]) == (8, 58, "P050")
    assert assert_success(update_rows(admin, cohort, *json.loads(whole[58:].to_json(orient="records"))))["added"] == 2
    recorded = assert_success(upload_rows(admin, cohort, whole[["patient_id", "outcome"]].to_csv(index=False).upper()))
    assert (recorded["outcomes_recorded"], recorded["unchanged"], recorded["corrected"]) == (10, 50, 0)
    assert assert_success(update_rows(admin, cohort, {"patient_id": "P003", "Age": whole.age[3]}))["corrected"] == 1
    assert assert_success(upload_rows(admin, cohort, whole.to_csv(index=False)))["model_version"] is None
    admin.wait_for_build(cohort)

    expected = admin.get_risks(admin.build_cohort(whole, method="paper", spread=0.8))
    pd.testing.assert_frame_equal(admin.get_risks(cohort), expected)
    assert_success(
        admin.put(f"/cohorts/{cohort}/plan", json=assert_success(admin.get(f"/cohorts/{cohort}/plan")))
    )  # reads the text afresh
    admin.wait_for_build(cohort)
    pd.testing.assert_frame_equal(admin.get_risks(cohort), expected)


def test_row_update_is_atomic_and_serves_outcome_before_rebuild(paused_server):
    server, admin = paused_server
    cohort = assert_success(admin.upload_table(generate_cohort_table(), method="paper"))["id"]
    run_pending_jobs(server)
    version = assert_success(admin.get(f"/cohorts/{cohort}"))["model_version"]
    good = {"patient_id": "P040", "outcome": "ILL"}
    assert_error_response(
        update_rows(admin, cohort, good, {"patient_id": "P041", "outcome": "sick"}), 422, "Patient 2", "'sick'", "'ill'"
    )
    assert_error_response(
        update_rows(admin, cohort, good, {"patient_id": "P41", "outcome": "ill"}), 422, "no patient 'P41'"
    )
    assert_error_response(update_rows(admin, cohort, good, good), 422, "repeats the id")
    assert_error_response(update_rows(admin, cohort, {"outcome": "ill"}), 422, "has no 'patient_id'")
    assert_error_response(upload_rows(admin, cohort, "patient_id,age\nP001,50\nP002,old\n"), 422, "Line 3", "'old'")
    assert assert_success(update_rows(admin, cohort, good, dry_run=True))["outcomes_recorded"] == 1
    assert assert_success(admin.get(f"/cohorts/{cohort}"))["model_version"] == version
    with server.create_client("client", "client", cohort) as client:
        assert_error_response(update_rows(client, cohort, good), 403)

    assert_success(update_rows(admin, cohort, good))
    ill = admin.get_risks(cohort).query("patient_id == 'P040' and level == 'ill'").iloc[0]
    assert (ill.risk, ill.basis) == (1, "known")

    assert_success(upload_rows(admin, cohort, "patient_id,outcome,age\nP040,NA,\n"))
    assert get_row_values(admin, cohort, "P040")["outcome"] == "ill"
    assert_success(upload_rows(admin, cohort, "patient_id,outcome,age\nP040,NA,\n", blanks="clear"))
    assert [get_row_values(admin, cohort, "P040")[name] for name in ("outcome", "age")] == [None, None]
    assert (
        "out of range" in assert_success(update_rows(admin, cohort, {"patient_id": "P001", "age": 640}))["notices"][0]
    )


def test_concurrent_row_updates_are_all_stored(paused_server, settings):
    _, admin = paused_server
    cohort = assert_success(admin.upload_table(generate_cohort_table()))["id"]
    with run_test_server(settings, run_jobs=False) as second, second.create_client("admin", "admin") as other:

        def correct_patient(number):
            assert_success(
                update_rows([admin, other][number % 2], cohort, {"patient_id": f"P{number:03}", "age": 20 + number})
            )

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(correct_patient, range(8)))
    assert [get_row_values(admin, cohort, f"P{number:03}")["age"] for number in range(8)] == list(range(20, 28))


def test_correction_invalidates_and_reports_answers(paused_server):
    server, admin = paused_server
    cohort = assert_success(admin.upload_table(generate_cohort_table(), method="paper"))["id"]
    run_pending_jobs(server)
    asked = []
    for _ in range(6):
        asked.append(admin.get_next_question(cohort))
        assert_success(admin.submit_answer(asked[-1]))
    late = admin.get_next_question(cohort)
    patients = [question["patient"]["id"] for question in (asked[0], late)]
    corrections = [{"patient_id": each, "age": get_row_values(admin, cohort, each)["age"] + 1} for each in patients]
    assert assert_success(update_rows(admin, cohort, *corrections))["answers_outdated"] >= 1
    assert_success(admin.submit_answer(late))  # after the correction, but on the cards of the old build
    run_pending_jobs(server)

    report = get_stale_answers(admin, cohort)
    assert report["answers"] == 7
    assert {each["patient_id"] for each in report["outdated"] if not each["still_used"]} >= set(patients)
    naming = [q for q in [*asked, late] if set(patients) & {each["id"] for each in [q["patient"], *q["neighbors"]]}]
    assert report["counts"]["corrected"] == len(naming)
    fresh = generate_cohort_table()
    fresh.loc[fresh.patient_id.isin(patients), "age"] += 1
    unanswered = assert_success(admin.upload_table(fresh, method="paper"))["id"]
    run_pending_jobs(server)
    assert admin.get_neighbor_weights(cohort, patients[0]) == admin.get_neighbor_weights(unanswered, patients[0])

    while (question := admin.get_next_question(cohort))["patient"]["id"] != patients[0]:
        assert_success(admin.submit_answer(question))
    version = assert_success(admin.submit_answer(question))["model_version"]
    assert_success(admin.post(f"/cohorts/{cohort}/rebuild"))
    run_pending_jobs(server)
    assert version not in [each["answer"] for each in get_stale_answers(admin, cohort)["outdated"]]


def test_filter_suspends_answers_until_removed(admin):
    cohort = admin.build_cohort(method="paper", spread=0.8)
    asked = []
    for _ in range(8):
        asked.append(admin.get_next_question(cohort))
        assert_success(admin.submit_answer(asked[-1]))
    held, before = admin.get_next_question(cohort), admin.get_risks(cohort)
    plan = assert_success(admin.get(f"/cohorts/{cohort}/plan"))
    gone = [asked[0]["patient"]["id"], asked[1]["neighbors"][0]["id"], held["patient"]["id"]]
    narrower = plan | {"filters": [{"column": "patient_id", "action": "drop", "values": gone}]}
    narrower["columns"] = {"bmi": {"role": "display"}, "age": {"known_at_prediction": False}}
    assert assert_success(admin.put(f"/cohorts/{cohort}/plan", json=narrower))["excluded"] == len(set(gone))
    admin.wait_for_build(cohort)

    assert not set(gone) & set(admin.get_risks(cohort).patient_id)
    assert {"left the cohort", "no longer neighbours"} == set(get_stale_answers(admin, cohort)["counts"])
    assert admin.get_next_question(cohort)["patient"]["id"] not in gone
    assert_success(admin.put(f"/cohorts/{cohort}/plan", json=plan))
    admin.wait_for_build(cohort)
    assert get_stale_answers(admin, cohort)["outdated"] == []
    pd.testing.assert_frame_equal(admin.get_risks(cohort), before, atol=1e-5)


def test_annotator_exclusion_is_reversible(server, admin):
    cohort = admin.build_cohort(method="paper", spread=0.8)
    unanswered = admin.get_risks(cohort)
    for _ in range(5):
        assert_success(admin.submit_answer(question := admin.get_next_question(cohort)))
    answered = admin.get_risks(cohort)
    assert not np.allclose(answered.risk, unanswered.risk)
    for set_aside, expected in (([server.ensure_account("admin", "admin").id], unanswered), ([], answered)):
        assert_success(admin.patch(f"/cohorts/{cohort}/settings", json={"set_aside": set_aside}))
        admin.wait_for_build(cohort)
        assert_success(admin.delete(f"/questions/{question['id']}/answer"))
        assert_success(admin.submit_answer(question))
        pd.testing.assert_frame_equal(admin.get_risks(cohort), expected, atol=1e-5)


def dump_database(context):
    """Every row of every table, with Parquet unpacked."""
    with context.sessions() as session:
        text = "".join(str(session.execute(select(table)).all()) for table in Base.metadata.sorted_tables)
        packed = [data for data in session.scalars(select(Snapshot.data)) if data.startswith(b"PAR1")]
    return text + "".join(pl.read_parquet(io.BytesIO(data)).write_csv() for data in packed)


def test_erasure_purges_database_disk_and_caches(paused_server, settings):
    server, admin = paused_server
    table = generate_cohort_table(24, 12)
    table.loc[5, ["patient_id", "smoking"]] = ERASED_PATIENT_ID, "only-theirs"
    keep_all = {"column": "patient_id", "action": "keep", "values": [*table.patient_id.tolist(), "NEW"]}
    cohort = assert_success(
        admin.upload_table(table, form={"plan": json.dumps({"filters": [keep_all]})}, method="paper")
    )["id"]
    run_pending_jobs(server)
    for number in range(6):  # older tables are pruned, which leaves free pages behind
        assert_success(update_rows(admin, cohort, {"patient_id": "P001", "age": 50 + number}))
    run_pending_jobs(server)
    asked = []
    while question := admin.get_next_question(cohort):
        asked.append(question)
        assert_success(admin.submit_answer(question))
    shown_in = sum(ERASED_PATIENT_ID in [each["id"] for each in question["neighbors"]] for question in asked)

    with run_test_server(settings, run_jobs=False) as second, second.create_client("admin", "admin") as other:
        assert_success(other.get(f"/cohorts/{cohort}/patients/{ERASED_PATIENT_ID}/risk"))
        assert ERASED_PATIENT_ID in dump_database(server.context)
        erased = assert_success(erase_patient(admin, cohort, ERASED_PATIENT_ID))
        assert erased["answers_deleted"] + erased["answers_trimmed"] == 1 + shown_in
        assert_error_response(other.get(f"/cohorts/{cohort}/patients/{ERASED_PATIENT_ID}/risk"), 409, "being built")
        for trace in (ERASED_PATIENT_ID, "only-theirs"):
            assert trace not in dump_database(server.context)
            files = [path for path in settings.data_dir.rglob("*") if path.is_file()]
            assert not [path for path in files if trace.encode() in path.read_bytes()]
        run_pending_jobs(server)
        assert_error_response(other.get(f"/cohorts/{cohort}/patients/{ERASED_PATIENT_ID}/risk"), 404)
        assert len(other.get_risks(cohort).patient_id.unique()) == 23
    assert get_stale_answers(admin, cohort)["answers"] == len(asked) - erased["answers_deleted"]
    assert "corrected" not in get_stale_answers(admin, cohort)["counts"]
    assert_error_response(erase_patient(admin, cohort, ERASED_PATIENT_ID), 404)


def test_running_build_does_not_restore_erased_patient(paused_server):
    server, admin = paused_server
    table = generate_cohort_table().assign(person_id=np.arange(60) // 2).drop(columns="patient_id")
    cohort = assert_success(admin.upload_table(table, form={"id_column": ""}, method="paper"))["id"]

    def erase_at_the_last_moment(stage, _):
        if stage == "Saving":
            assert assert_success(erase_patient(admin, cohort, "60"))["erased_ids"] == ["59", "60"]

    with pytest.raises(runner.CancelledError):
        build.build_cohort(server.context, cohort, erase_at_the_last_moment)
    assert_error_response(upload_rows(admin, cohort, table.to_csv(index=False)), 422, "58 of the 60 new rows", "'row'")
    newcomer = json.loads(table[:1].to_json(orient="records"))[0]
    assert assert_success(update_rows(admin, cohort, newcomer))["added_ids"] == ["61"]  # no number or key is used twice
    run_pending_jobs(server)
    assert admin.get_risks(cohort).patient_id.unique().tolist() == [*map(str, range(1, 59)), "61"]
