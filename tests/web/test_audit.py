"""Recording, searching and exporting audit events."""

import io

import pandas as pd
import pytest
from sqlalchemy import text
from sqlalchemy.exc import DatabaseError, OperationalError

from nearkin.services import audit
from nearkin.services.reporting import audit_search
from tests.compatibility.installation import build_scan_upload
from tests.support import ApiClient, assert_error_response, assert_success
from tests.web.html_client import HtmlClient


def list_audit_events(admin, **query):
    return assert_success(admin.get("/audit", params=query))["events"][::-1]


def list_audit_rows(admin, **query):
    return [
        (event["account"], event["kind"], event["action"], event["status"])
        for event in list_audit_events(admin, **query)
    ]


def test_audit_log_records_requests_without_patient_ids(server, admin, cohort):
    doctor, reader = (
        server.create_client("doctor", "clinician", cohort),
        server.create_client("=ward", "client", cohort),
    )
    cohort_path, question = f"/cohorts/{cohort}", doctor.get_next_question(cohort)
    alias = question["patient"]["id"]
    with server.context.get_cohort_cache(cohort).read_state() as state:
        patient = state.patients.dataset.ids[state.patients.position_by_alias[alias]]
    assert_success(doctor.submit_answer(question))
    assert_success(admin.put(f"{cohort_path}/patients/{patient}/scans/T1", files=build_scan_upload(100)))
    for position in (0.4, 0.5, 0.6):
        doctor.get(
            f"{cohort_path}/cards/slices.png", params={"scan": f"{alias}:T1", "position": position}
        ).raise_for_status()
    version = [assert_success(reader.get(f"{cohort_path}/patients/{patient}/risk"))["model_version"] for _ in range(2)][
        -1
    ]
    assert_error_response(doctor.get(f"{cohort_path}/patients/{patient}/risk"), 403)
    assert_error_response(ApiClient(server.root_url, "wrong").get(f"{cohort_path}/patients/{patient}/risk"), 401)
    reader.get_risks(cohort)
    for name in ("doctor", "a password typed as a name"):
        HtmlClient(server).submit_form("/sign-in", name=name, password="wrong")
    HtmlClient(server).get(server.create_sign_in_link("doctor", "clinician"))

    expected_rows = [
        ("doctor", "view", "next question", 200),
        ("doctor", "answer", "answer question", 201),
        ("admin", "change", "put scan", 200),
        ("doctor", "view", "card slices", 200),
        *[("=ward", "view", "patient risk", 200)] * 2,
        ("doctor", "view", "patient risk", 403),
    ]
    assert list_audit_rows(admin, patient=patient) == expected_rows
    assert list_audit_events(admin, patient=patient)[-2]["model_version"] == version
    assert len(list_audit_events(admin, account="Doctor")[0]["patients"]) == 1 + len(question["neighbors"])
    assert list_audit_rows(admin, kind="export") == [("=ward", "export", "cohort risks", 200)]
    assert [(account, status) for account, *_, status in list_audit_rows(admin, kind="sign_in")] == [
        ("doctor", 401),
        ("", 401),
        ("doctor", 303),
    ]
    assert ("", "view", "patient risk", 401) in list_audit_rows(admin, refused=True)
    assert list_audit_rows(admin, cohort=cohort, kind="change")[0] == ("admin", "change", "create cohort", 202)
    assert list_audit_events(admin, until="2001-01-01") == []

    assert_success(admin.post(f"{cohort_path}/erasures", json={"patient_id": patient}))
    assert list_audit_rows(admin, patient=patient) == []
    assert_success(admin.delete(cohort_path))
    assert list_audit_rows(admin, patient=alias) == [*expected_rows, ("admin", "change", "erase patient", 200)]
    exported = admin.get("/audit.csv").text
    assert patient not in exported
    assert "typed as" not in exported
    assert "'=ward" in set(pd.read_csv(io.StringIO(exported)).account)


def test_audit_table_rejects_updates_and_deletes(server, admin):
    assert_success(admin.get("/accounts"))
    is_sqlite = server.context.engine.dialect.name == "sqlite"
    overwrite_statement = (
        "INSERT OR REPLACE INTO audit_events SELECT * FROM audit_events" if is_sqlite else "TRUNCATE audit_events"
    )
    for statement in ("UPDATE audit_events SET account = ''", "DELETE FROM audit_events", overwrite_statement):
        with pytest.raises(DatabaseError, match="append-only"), server.context.engine.begin() as connection:
            connection.execute(text(statement))


@pytest.mark.parametrize("database_url", [None])
def test_audit_failure_blocks_reads_and_changes(admin, cohort, monkeypatch):
    def raise_outage(*_):
        raise OperationalError("", None, Exception())

    with monkeypatch.context() as patch:
        patch.setattr(audit, "_insert_record", raise_outage)
        for path in ("patients/P040/risk", "risks?format=csv"):
            assert_error_response(admin.get(f"/cohorts/{cohort}/{path}"), 503)
        assert_error_response(admin.delete(f"/cohorts/{cohort}"), 503)
    assert assert_success(admin.get(f"/cohorts/{cohort}"))["status"] == "ready"


@pytest.mark.parametrize("database_url", [None])
def test_audit_pages_and_export_contain_each_event_once(admin, monkeypatch):
    monkeypatch.setattr(audit_search, "PAGE_SIZE", 2)
    monkeypatch.setattr(audit_search, "EXPORT_BATCH_SIZE", 3)
    names = [f"person {number} as client" for number in range(7)]
    for name in names:
        assert_success(admin.post("/accounts", json={"name": name.removesuffix(" as client"), "role": "client"}))
    paged_details, page = [], {"before": ""}
    while page["before"] is not None:
        page = assert_success(admin.get("/audit", params={"kind": "change", "before": page["before"]}))
        paged_details += [event["detail"] for event in page["events"]]
    exported = pd.read_csv(io.StringIO(admin.get("/audit.csv", params={"kind": "change"}).text))
    assert paged_details == list(exported.detail) == names[::-1]
