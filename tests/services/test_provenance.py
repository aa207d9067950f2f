"""Derived results are outdated exactly when one of their inputs has changed."""

import re

import pytest

from nearkin.core.errors import InputError
from nearkin.db.models.jobs import JobResult
from nearkin.services.imaging import storage
from nearkin.services.jobs import JobKind
from nearkin.services.reporting import quality
from nearkin.tables.schema.schema import Outcome
from nearkin.worker import runner
from tests.compatibility.complete_installation import ARCHIVES, restore_installation
from tests.concepts.uploads import generate_nested_records, upload_records
from tests.imaging.samples import build_outcome_table, generate_gray_matter_scan
from tests.support import assert_error_response, assert_success, generate_cohort_table, run_test_server

# The hash that release 0.2 stored with a ranking of a new cohort that has default settings.
RELEASED_BASIS = "f8fc9bf90f3b6ad702d3a8deea451af71f93a08396106e0073749de2fd78e1cf"


@pytest.fixture
def server(settings, monkeypatch):
    """Jobs run only in `run_jobs`, so that a test can observe a pending rebuild."""
    monkeypatch.setattr(storage, "REBUILD_DELAY_SECONDS", 0)
    with run_test_server(settings, run_jobs=False) as test_server:
        yield test_server


def run_jobs(server):
    while runner.run_next_job(server.context):
        pass


def create_cohort(server, admin, table):
    path = f"/cohorts/{assert_success(admin.upload_table(table, method='paper'))['id']}"
    run_jobs(server)
    return path


def compute_result(server, admin, path):
    assert_success(admin.post(path))
    run_jobs(server)
    status = assert_success(admin.get(path))
    assert (status["progress"], status["error"]) == (None, None)
    return status


def get_report_text(admin, path):
    return re.sub(r"\s+", " ", admin.get(f"{path}/report").raise_for_status().text)


@pytest.fixture
def estimated_path(server, admin):
    """The path of a cohort with 2 answers by admin, 3 by doctor, and a current estimate."""
    path = create_cohort(server, admin, generate_cohort_table(80, 45))
    cohort_id = path.rpartition("/")[2]
    with server.create_client("doctor", "clinician", cohort_id) as doctor:
        for author in (admin, admin, doctor, doctor, doctor):
            assert_success(author.submit_answer(author.get_next_question(cohort_id)))
    assert compute_result(server, admin, f"{path}/quality")["current"]
    return path


def test_report_waits_for_rebuild_and_estimate_after_annotator_exclusion(server, admin, estimated_path):
    path = estimated_path
    assert "5 orderings in use, from 2 accounts" in get_report_text(admin, path)
    assert_success(admin.patch(f"{path}/doctors/doctor", json={"set_aside": True}))
    assert_error_response(admin.get(f"{path}/report"), 409, "estimate")
    status = assert_success(admin.post(f"{path}/quality"))
    assert (status["current"], status["outdated"], status["due"]) == (False, True, True)
    assert "rebuilt" in status["progress"]["stage"]
    assert not runner.run_next_job(server.context, {JobKind.quality})

    run_jobs(server)
    status = assert_success(admin.get(f"{path}/quality"))
    assert (status["current"], status["outdated"], status["estimate"]["answers"]) == (True, False, 2)
    assert "2 orderings in use, from 1 account. Those of 1 other account were set aside" in get_report_text(admin, path)


def test_estimate_is_repeated_if_model_changes_during_job(server, admin, estimated_path, monkeypatch):
    path, predict_held_out = estimated_path, quality.predict_held_out_risks

    def exclude_annotator_and_predict(*arguments):
        assert_success(admin.patch(f"{path}/doctors/doctor", json={"set_aside": True}))
        return predict_held_out(*arguments)

    monkeypatch.setattr(quality, "predict_held_out_risks", exclude_annotator_and_predict)
    assert_success(admin.submit_answer(admin.get_next_question(path.rpartition("/")[2])))
    status = compute_result(server, admin, f"{path}/quality")
    assert (status["current"], status["estimate"]["answers"]) == (True, 3)


def test_report_is_rejected_after_failed_rebuild(server, admin, estimated_path, monkeypatch):
    def fail_build(*_):
        raise InputError("The build failed.")

    monkeypatch.setitem(runner.JOB_HANDLERS, JobKind.build, fail_build)
    assert_success(admin.patch(f"{estimated_path}/doctors/doctor", json={"set_aside": True}))
    compute_result(server, admin, f"{estimated_path}/quality")
    assert_error_response(admin.get(f"{estimated_path}/report"), 409, "build failed")


def test_report_counts_answers_given_after_estimate(server, admin, estimated_path):
    cohort_id = estimated_path.rpartition("/")[2]
    with server.create_client("third", "clinician", cohort_id) as doctor:
        assert_success(doctor.submit_answer(doctor.get_next_question(cohort_id)))
    text = get_report_text(admin, estimated_path)
    assert "6 orderings in use, from 3 accounts. The figures below are from 5 orderings" in text


def test_adverse_level_outdates_estimate_but_horizon_does_not(server, admin, estimated_path):
    path = estimated_path
    assert_success(admin.patch(f"{path}/settings", json={"outcomes": {"outcome": {"horizon": "Within 5 years"}}}))
    assert assert_success(admin.get(f"{path}/quality"))["current"]
    assert "outcome, within 5 years:" in get_report_text(admin, path)
    assert assert_success(admin.get(f"{path}/patients/P070/risk"))["risks"][0]["meaning"].endswith(
        " is ill within 5 years"
    )

    assert_success(admin.patch(f"{path}/settings", json={"outcomes": {"outcome": {"adverse": "well"}}}))
    assert_error_response(admin.get(f"{path}/report"), 409, "estimate")
    assert compute_result(server, admin, f"{path}/quality")["estimate"]["outcomes"][0]["level"] == "well"


@pytest.mark.parametrize(
    ("horizon", "expected"),
    [
        ("5 years", "within 5 years"),
        ("within 5 years", "within 5 years"),
        ("Within 5 years", "within 5 years"),
        ("at 30 days", "at 30 days"),
        ("Before ICU discharge", "before ICU discharge"),
        ("index admission", "within index admission"),
        (None, ""),
    ],
)
def test_horizon_phrase_has_one_preposition(horizon, expected):
    assert Outcome(name="death", levels=["yes", "no"], horizon=horizon).horizon_phrase == expected


def test_each_scan_change_outdates_factor_ranking(server, admin):
    path = create_cohort(server, admin, build_outcome_table(6, known_count=6))

    def put_scan(index, *arguments):
        files = {"file": ("scan.nii", generate_gray_matter_scan(index, *arguments))}
        return admin.put(f"{path}/patients/P{index}/scans/T1", files=files)

    def get_last_scan_path():
        return f"{path}/scans/{assert_success(admin.get(f'{path}/scans'))['scans'][-1]['id']}"

    for index in range(4):
        assert_success(put_scan(index))
    changes = {
        "add": lambda: put_scan(4),
        "replace": lambda: put_scan(4, 25),  # displaced, so that the build flags it
        "accept": lambda: admin.patch(get_last_scan_path(), json={"decision": "accept"}),
        "leave out": lambda: admin.patch(get_last_scan_path(), json={"decision": "leave_out"}),
        "delete": lambda: admin.delete(get_last_scan_path()),
    }
    for name, apply_change in changes.items():
        assert_success(admin.post(f"{path}/factors", json={"top": 2}))
        run_jobs(server)
        status = assert_success(admin.get(f"{path}/factors"))
        assert (status["error"], status["outdated"]) == (None, False), name
        assert_success(apply_change())
        assert assert_success(admin.get(f"{path}/factors"))["outdated"], name


def test_results_stored_by_release_are_outdated_only_after_an_input_changes(settings):
    restore_installation(settings, ARCHIVES[0])
    with run_test_server(settings, run_jobs=False) as server, server.create_client("admin", "admin") as admin:
        cohort_ids = {cohort["name"]: cohort["id"] for cohort in assert_success(admin.get("/cohorts"))}
        table_path, events_path = (f"/cohorts/{cohort_ids[name]}" for name in ("table", "events"))
        result_paths = [f"{table_path}/quality", f"{table_path}/factors", f"{events_path}/concepts"]
        assert [assert_success(admin.get(path))["outdated"] for path in result_paths] == [False] * 3
        for path in (table_path, events_path):
            assert_success(admin.patch(f"{path}/settings", json={"events": {"until_days": 30}}))
        assert [assert_success(admin.get(path))["outdated"] for path in result_paths] == [True] * 3


def test_ranking_stored_by_release_is_outdated_if_scans_can_be_features(server, admin):
    paths = [
        create_cohort(server, admin, table)
        for table in (generate_cohort_table(12, 12), build_outcome_table(6, known_count=6))
    ]
    for path in paths:
        ranking = compute_result(server, admin, f"{paths[0]}/factors")["findings"]
        with server.context.sessions.begin() as session:
            content = {"findings": ranking, "basis": RELEASED_BASIS}
            session.merge(JobResult(cohort_id=path.rpartition("/")[2], name="factors", content=content))
        assert assert_success(admin.get(f"{path}/factors"))["outdated"] == (path == paths[1])


def test_event_window_outdates_concepts_and_ranking_until_it_is_restored(server, admin):
    path = f"/cohorts/{upload_records(admin, *generate_nested_records(200))}"
    result_paths = [f"{path}/concepts", f"{path}/factors"]
    for result_path in result_paths:
        compute_result(server, admin, result_path)
    for changes, expected in (
        ({"instructions": "Compare the drugs."}, False),
        ({"events": {"until_days": 30}}, True),
        ({"events": {"until_days": 0}}, False),
    ):
        assert_success(admin.patch(f"{path}/settings", json=changes))
        assert [assert_success(admin.get(result_path))["outdated"] for result_path in result_paths] == [expected] * 2, (
            changes
        )
