"""Published versions."""

import numpy as np
import pytest
from sqlalchemy import delete

from nearkin.db.models.cohorts import Snapshot
from nearkin.pipeline.explanations import PatientExplanation, redact_explanation
from nearkin.services.state.version_cache import PUBLISHED_FIT_SNAPSHOT
from tests.support import assert_error_response, assert_success

EXTERNAL_SAMPLE = {"age": 61, "glucose (mg/dL)": 140, "bmi": None, "smoking": "never"}


def submit_answers(api, cohort, count):
    for _ in range(count):
        assert_success(api.submit_answer(api.get_next_question(cohort)))


def get_risk_responses(api, cohort, **params):
    home = f"/cohorts/{cohort}"
    reads = ["risks", "patients/P040/risk", "patients/P040/explanation"]
    replies = [api.get(f"{home}/{path}", params=params) for path in reads]
    replies.append(api.post(f"{home}/score", json={"patients": [EXTERNAL_SAMPLE]}, params=params))
    replies.append(api.post(f"{home}/score/explanation", json={"patient": EXTERNAL_SAMPLE}, params=params))
    return [assert_success(reply) for reply in replies]


def test_published_version_is_served_after_model_changes(server, admin, cohort):
    ward, versions = server.create_client("ward", "client", cohort), f"/cohorts/{cohort}/versions"
    submit_answers(admin, cohort, 5)
    first = get_risk_responses(ward, cohort)
    first_neighbors = assert_success(admin.get(f"/cohorts/{cohort}/patients/P040/neighbors"))
    one = assert_success(admin.post(versions))["published"]
    assert {reply["model_version"] for reply in first} == {one}

    submit_answers(admin, cohort, 5)
    assert_success(admin.patch(f"/cohorts/{cohort}/settings", json={"neighbors": 5}))
    admin.wait_for_build(cohort)
    with server.context.sessions.begin() as session:  # as newer fits do in time
        session.execute(delete(Snapshot).where(Snapshot.name == "fit", Snapshot.sequence <= one))
    server.context.get_version_cache.cache_clear()
    latest = get_risk_responses(admin, cohort)
    two = latest[0]["model_version"]
    assert get_risk_responses(ward, cohort) == first
    assert (
        assert_success(admin.get(f"/cohorts/{cohort}/patients/P040/neighbors", params={"version": one}))
        == first_neighbors
    )
    assert_error_response(ward.get(f"/cohorts/{cohort}/risks", params={"version": two}), 404, "not been published")

    changes = assert_success(admin.get(f"{versions}/comparison", params={"before": one}))
    before, after = (api.get_risks(cohort).query("level == 'ill' and basis != 'known'").risk for api in (ward, admin))
    assert (changes["after"], changes["answers_added"], changes["outcomes"][0]["patients"]) == (two, 5, 40)
    assert changes["outcomes"][0]["mean_change"] == pytest.approx(np.abs(after - before).mean())

    assert_success(admin.post(versions, json={"version": two}))
    second = get_risk_responses(ward, cohort)
    assert second != first
    for client_reply, admin_reply in zip(second, latest, strict=True):
        if "reasons" in admin_reply:
            explained = PatientExplanation.model_validate(admin_reply)
            admin_reply = redact_explanation(explained, keep_values=admin_reply is latest[-1]).model_dump(mode="json")
        assert client_reply == admin_reply
    assert get_risk_responses(ward, cohort, version=one) == first
    assert_success(admin.post(versions, json={"version": one, "note": "Rolled back"}))
    assert get_risk_responses(ward, cohort) == first
    assert [each["version"] for each in assert_success(ward.get(versions))["history"]] == [one, two, one]
    assert_success(admin.delete(f"{versions}/published"))
    assert get_risk_responses(ward, cohort) == second
    assert_error_response(admin.post(versions, json={"version": two + 1}), 404, f"latest is {two}")
    assert_error_response(admin.post(versions, json={"version": 1}), 404, "no model")


@pytest.mark.parametrize("database_url", [None])
def test_earlier_version_reproduces_risks_without_fit_snapshot(server, admin, cohort):
    served = {}
    for _ in range(3):
        submit_answers(admin, cohort, 3)
        served[assert_success(admin.get(f"/cohorts/{cohort}/risks"))["model_version"]] = admin.get_risks(cohort).risk
    with server.context.sessions.begin() as session:
        session.execute(delete(Snapshot).filter_by(name="fit"))
    for version, risks in served.items():
        again = assert_success(admin.get(f"/cohorts/{cohort}/risks", params={"version": version}))["patients"]
        np.testing.assert_allclose([risk["risk"] for each in again for risk in each["risks"]], risks, atol=1e-6)


def test_erasure_withdraws_published_versions(server, admin, cohort):
    ward, home = server.create_client("ward", "client", cohort), f"/cohorts/{cohort}"
    old = assert_success(admin.post(f"{home}/versions"))["published"]
    assert_success(ward.get(f"{home}/patients/P040/risk"))
    assert_success(admin.post(f"{home}/erasures", json={"patient_id": "P040"}))
    admin.wait_for_build(cohort)

    for api, params in [(ward, {}), (ward, {"version": old}), (admin, {"version": old})]:
        assert_error_response(api.get(f"{home}/patients/P041/risk", params=params), 409, "withdrawn")
    assert_error_response(admin.post(f"{home}/versions", json={"version": old}), 409, "withdrawn")
    assert "Clients are being refused" in admin.get(f"{server.root_url}{home}/versions").text
    with server.context.sessions() as session:
        assert not session.query(Snapshot).filter_by(name=PUBLISHED_FIT_SNAPSHOT).count()

    assert_success(admin.post(f"{home}/versions"))
    assert_success(ward.get(f"{home}/patients/P041/risk"))
    assert_error_response(ward.get(f"{home}/patients/P040/risk"), 404)


def test_comparison_reports_outcome_changes(server, admin, cohort):
    home = f"/cohorts/{cohort}"
    version = assert_success(admin.post(f"{home}/versions"))["published"]
    outcomes = {"P000": "well", "P001": None, "P002": None, "P003": "ill", "P040": "ill"}
    rows = [{"patient_id": patient_id, "outcome": level} for patient_id, level in outcomes.items()]
    assert_success(admin.post(f"{home}/rows", json={"patients": rows}))
    admin.wait_for_build(cohort)

    [change] = assert_success(admin.get(f"{home}/versions/comparison", params={"before": version}))["outcomes"]
    assert [change[field] for field in ("patients", "newly_known", "corrected", "cleared")] == [39, 1, 1, 2]
    assert [tuple(edit.values()) for edit in change["edits"]] == [
        ("P000", "ill", "well"),
        ("P001", "well", None),
        ("P002", "well", None),
        ("P040", None, "ill"),
    ]
    page = admin.get(f"{server.root_url}{home}/versions").text
    assert all(text in page for text in ("outcome corrected", "outcomes cleared", ">P000<", ">P002<"))
