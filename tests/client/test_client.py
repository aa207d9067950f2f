"""`Client`, against a real server."""

import re
import socket
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearkin import Client, DataQualityWarning, RiskEstimator
from nearkin import client as errors
from nearkin.client import payloads
from nearkin.core.errors import InputError
from nearkin.db.models.accounts import CredentialKind
from nearkin.services.accounts import credentials
from nearkin.services.lifecycle import build
from tests.support import PROJECT_ROOT, generate_cohort_table, run_queued_jobs, run_test_server

COHORT_OPTIONS = {"name": "Synthetic", "id_column": "patient_id", "outcome": "outcome"}


@pytest.fixture
def database_url():
    return None


def issue_token(server, role="admin", cohort_id=None):
    account = server.ensure_account(role, role, cohort_id)
    return credentials.issue_credential(server.context, account, CredentialKind.token)


@pytest.fixture
def client(server):
    with Client(server.root_url, issue_token(server)) as client:
        yield client


def generate_typed_frame():
    rng = np.random.default_rng(1)
    return generate_cohort_table().assign(
        patient_id=["007", "7", "=1+1", "-a", "NA", "é/1", *map("P{}".format, range(54))],
        stage=pd.Categorical([None, *rng.integers(1, 4, 59)]),
        diabetic=pd.array([None, *(rng.random(59) < 0.5)], dtype="boolean"),
        seen=pd.to_datetime([None, *(date(2020, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 900, 59))]),
        waited=pd.to_timedelta(rng.integers(1, 900, 60), unit="h"),
    )


def test_cohort_gives_same_frames_as_estimator(client):
    frame = generate_typed_frame()
    cohort = client.create_cohort(frame, **COHORT_OPTIONS, settings={"neighbors": 6})
    features = frame.set_index("patient_id").drop(columns="outcome")
    estimator = RiskEstimator(n_neighbors=6).fit(features, frame.outcome)
    assert [estimator.column_types_[name] for name in ("stage", "seen", "waited")] == ["category", "date", "number"]
    pd.testing.assert_frame_equal(cohort.get_risks(), estimator.predict_risks(), atol=1e-6)

    features.loc["7", "age"] = 900
    expected = estimator.predict_risks(features)
    assert "out of range" in expected["flags"][2]
    for new_frame in (features, features.reset_index(), features.reset_index(names="Patient ID")):
        pd.testing.assert_frame_equal(cohort.score_patients(new_frame), expected, atol=1e-6)


@pytest.mark.parametrize(("limit_name", "limit"), [("PATIENTS", 7), ("VALUES", 30), ("BYTES", 1000)])
def test_score_patients_sends_batches_within_limit(client, monkeypatch, limit_name, limit):
    frame = generate_cohort_table()
    cohort = client.create_cohort(frame, **COHORT_OPTIONS)
    expected = cohort.score_patients(frame)
    monkeypatch.setattr(payloads, f"MAX_BATCH_{limit_name}", limit)
    monkeypatch.setattr("nearkin.services.predictions.risks.MAX_SCORED_PATIENTS", 10)
    pd.testing.assert_frame_equal(cohort.score_patients(frame), expected)
    assert cohort.score_patients(frame[:0]).columns.equals(expected.columns)


def test_client_returns_frames_in_callers_library(server, client):
    table = generate_cohort_table()
    frame = pl.DataFrame(table.astype(object).where(table.notna(), None).to_dict("list"))
    cohort = client.create_cohort(frame, **COHORT_OPTIONS)
    assert isinstance(cohort.get_risks(), pl.DataFrame)
    assert cohort.score_patients(frame.drop("patient_id")[:2])["patient_id"].to_list() == ["0", "0", "1", "1"]
    assert isinstance(client.get_cohort(cohort.id).get_risks(), pd.DataFrame)
    with Client(server.root_url, issue_token(server), frame_library="polars") as polars_client:
        [listed_cohort] = polars_client.list_cohorts()
        assert listed_cohort.get_risks().equals(cohort.get_risks())


def test_create_cohort_uses_named_index_and_warns_about_excluded_column(client):
    frame = generate_cohort_table().set_index("patient_id").assign(surname=pd.Categorical(["1", "2"] * 30))
    with pytest.warns(DataQualityWarning, match="'surname' is not used"):
        cohort = client.create_cohort(frame, name="Synthetic", outcome="outcome")
    assert cohort.get_risks().patient_id.unique().tolist() == frame.index.tolist()


def test_answer_reaches_client_role_only_after_publication(server, client):
    frame = generate_typed_frame()
    cohort = client.create_cohort(frame, **COHORT_OPTIONS, settings={"method": "paper"})
    initial_risks, initial_version = cohort.get_risks(), cohort.publish_version(note="No answers")
    skipped_question = cohort.select_question()
    cohort.skip_question(skipped_question)
    question = cohort.select_question()
    assert question.patient_id != skipped_question.patient_id
    assert question.cards.patient_id.tolist() == [question.patient_id, *question.neighbor_ids]
    assert question.cards.age.tolist() == frame.set_index("patient_id").age[question.cards.patient_id].tolist()
    version = cohort.add_answer(question, [[patient] for patient in question.neighbor_ids])
    assert not cohort.get_risks().risk.equals(initial_risks.risk)
    pd.testing.assert_frame_equal(cohort.get_risks(version=initial_version), initial_risks)

    with Client(server.root_url, issue_token(server, "client", cohort.id)) as reader:
        served_cohort = reader.get_cohort(cohort.id)
        pd.testing.assert_frame_equal(served_cohort.get_risks(), initial_risks)
        assert len(served_cohort.score_patients(frame[:3])) == 6
        with pytest.raises(errors.PermissionDeniedError):
            served_cohort.publish_version()
        assert cohort.publish_version() == served_cohort.get_versions()["published"] >= version
        pd.testing.assert_frame_equal(served_cohort.get_risks(), cohort.get_risks(), atol=1e-4)


def test_problem_document_becomes_typed_exception(server, client):
    frame = generate_cohort_table()
    with pytest.raises(errors.InvalidRequestError, match="no column 'death'") as caught:
        client.create_cohort(frame, name="Synthetic", outcome="death")
    assert caught.value.status == 422
    assert caught.value.request_id
    with pytest.raises(errors.NotFoundError):
        client.get_cohort("absent")
    with Client(server.root_url, "wrong") as other_client, pytest.raises(errors.AuthenticationError):
        other_client.list_cohorts()
    cohort = client.create_cohort(frame, **COHORT_OPTIONS)
    with pytest.raises(errors.InvalidRequestError, match="'age'"):
        cohort.score_patients(frame.drop(columns="age"))
    with pytest.raises(ValueError, match="'age' has an infinite value"):
        cohort.score_patients(frame.assign(age=np.inf))


def test_create_cohort_raises_if_build_fails(client, monkeypatch):
    def fail_build(*_):
        raise InputError("No usable column.")

    monkeypatch.setattr(build, "build_model", fail_build)
    with pytest.raises(errors.BuildFailedError, match="No usable column") as caught:
        client.create_cohort(generate_cohort_table(), **COHORT_OPTIONS)
    assert client.get_cohort(caught.value.cohort_id).get_summary()["status"] == "failed"


def test_create_cohort_times_out_while_build_continues(settings):
    with run_test_server(settings, run_jobs=False) as server, Client(server.root_url, issue_token(server)) as client:
        with pytest.raises(errors.ClientTimeoutError, match="not built within"):
            client.create_cohort(generate_cohort_table(), **COHORT_OPTIONS, build_timeout_seconds=0.1)
        [cohort] = client.list_cohorts()
        with pytest.raises(errors.ConflictError):
            cohort.get_risks()
        run_queued_jobs(server)
        cohort.wait_for_build()
        assert len(cohort.get_risks()) == 120


def test_request_times_out_if_server_does_not_respond():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Client(f"http://127.0.0.1:{listener.getsockname()[1]}", "token", timeout_seconds=0.1) as client,
        pytest.raises(errors.ClientTimeoutError),
    ):
        client.list_cohorts()


def test_token_is_absent_from_reprs_and_errors(server):
    token = issue_token(server)
    with Client(server.root_url, f"{token}\n") as client:
        cohort = client.create_cohort(generate_cohort_table(), **COHORT_OPTIONS)
        assert token not in repr([client, vars(client), cohort, vars(cohort), cohort.select_question()])
    for arguments in [(token, server.root_url), (server.root_url, f"{token}\nx")]:
        with pytest.raises(ValueError, match="must") as caught:
            Client(*arguments)
        assert token not in str(caught.value)


@pytest.mark.parametrize("page", ["python.md", "factors.md"])
def test_documentation_examples_run(server, monkeypatch, tmp_path, page):
    monkeypatch.setenv("NEARKIN_URL", server.root_url)
    monkeypatch.setenv("NEARKIN_TOKEN", issue_token(server))
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (PROJECT_ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), page, "exec"), {})
