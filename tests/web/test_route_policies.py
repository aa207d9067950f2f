"""Audit actions and operationIds are declared per route, and describe what a request did."""

import json

import pytest
from fastapi.routing import iter_route_contexts

from nearkin.web import application, monitoring
from nearkin.web.policies import POLICIES
from tests.compatibility.installation import STORED_DIRECTORY, build_scan_upload
from tests.concepts.uploads import generate_nested_records, learn_concepts, upload_records
from tests.support import assert_success, run_test_server
from tests.web.html_client import HtmlClient
from tests.web.test_audit import list_audit_events


def list_actions(admin, **query):
    return [event["action"] for event in list_audit_events(admin, **query)]


def get_operation_ids(document):
    return {
        (method, path): operation["operationId"]
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


@pytest.mark.parametrize("database_url", [None])
def test_policies_match_routes_one_to_one(server):
    routes = iter_route_contexts(application.create_app(server.context).routes)
    declared = {(method, route.path_format) for route in routes for method in route.methods or ["GET"]}
    assert {key for key in declared if key[0] != "HEAD"} == POLICIES.keys()


@pytest.mark.parametrize("database_url", [None])
def test_operation_ids_and_audit_actions_ignore_handler_names(settings, monkeypatch):
    for router in [*application.API_ROUTERS, *application.PAGE_ROUTERS, monitoring.router]:
        for route in router.routes:
            monkeypatch.setattr(route, "name", "renamed_handler")
    released_ids = get_operation_ids(json.loads((STORED_DIRECTORY / "interface-0.2.0.json").read_text())["openapi"])
    with run_test_server(settings) as server:
        admin = server.create_client("admin", "admin")
        assert (
            get_operation_ids(assert_success(admin.get(f"{server.root_url}/openapi.json"))).items()
            >= released_ids.items()
        )
        cohort = admin.build_cohort()
        admin.get_risks(cohort)
        assert_success(admin.get(f"/cohorts/{cohort}/risks"))
        assert_success(admin.submit_answer(admin.get_next_question(cohort)))
        HtmlClient(server).get(server.create_sign_in_link("admin", "admin"))
        assert [(event["kind"], event["action"]) for event in list_audit_events(admin)][-5:] == [
            ("export", "cohort risks"),
            ("export", "cohort risks"),
            ("view", "next question"),
            ("answer", "answer question"),
            ("sign_in", "enter"),
        ]


def test_annotator_exclusion_and_inclusion_have_distinct_actions(server, admin, cohort):
    server.ensure_account("doctor", "clinician", cohort)
    for is_excluded in (True, False):
        assert_success(admin.patch(f"/cohorts/{cohort}/doctors/doctor", json={"set_aside": is_excluded}))
    assert list_actions(admin, kind="change")[-2:] == ["set answers aside", "bring answers back"]


def test_concept_decisions_have_distinct_actions(admin):
    cohort = upload_records(admin, *generate_nested_records())
    report = learn_concepts(admin, cohort)
    group_path, rule_path = (
        f"/cohorts/{cohort}/concepts/{kind}/{report[kind][0]['id']}" for kind in ("groups", "rules")
    )
    requests = {
        "reject rule": (rule_path, {"rejected": True}),
        "restore rule": (rule_path, {"rejected": False}),
        "rename group": (group_path, {"name": "First"}),
        "rename and reject group": (group_path, {"name": "Second", "rejected": True}),
        "restore group": (group_path, {"rejected": False}),
    }
    for path, body in requests.values():
        assert_success(admin.patch(path, json=body))
    assert list_actions(admin, kind="change")[-5:] == list(requests)


def test_scan_decisions_have_distinct_actions(admin, cohort):
    assert_success(admin.put(f"/cohorts/{cohort}/patients/P001/scans/T1", files=build_scan_upload(100)))
    [stored_scan] = assert_success(admin.get(f"/cohorts/{cohort}/scans"))["scans"]
    for decision in ("leave_out", "none"):
        assert_success(admin.patch(f"/cohorts/{cohort}/scans/{stored_scan['id']}", json={"decision": decision}))
    assert list_actions(admin, kind="change")[-2:] == ["leave scan out", "undo scan decision"]


def test_rename_action_requires_changed_name(admin, cohort):
    for name in ("Synthetic", "Renamed"):
        assert_success(admin.patch(f"/cohorts/{cohort}", json={"name": name}))
    assert list_actions(admin, kind="change")[-2:] == ["keep cohort name", "rename cohort"]


def test_dry_run_is_audited_as_view(admin, cohort):
    body = {"patients": [{"patient_id": "P040", "age": 50}]}
    for dry_run in (True, False):
        assert_success(admin.post(f"/cohorts/{cohort}/rows", params={"dry_run": dry_run}, json=body))
    assert_success(
        admin.post(f"/cohorts/{cohort}/rebuild", params={"dry_run": True})
    )  # the route ignores the parameter
    assert list_actions(admin, kind="change") == ["create cohort", "change patients", "rebuild cohort"]
    assert "change patients (dry run)" in list_actions(admin, kind="view")


def test_risks_page_search_audits_displayed_patients(server, admin, cohort):
    html_client = HtmlClient(server)
    html_client.get(server.create_sign_in_link("admin", "admin"))
    for search in ("", "p040"):
        html_client.get(f"/cohorts/{cohort}", params={"search": search}).raise_for_status()
    assert list_actions(admin, patient="P040") == ["risk table"]
    assert list_actions(admin, patient="P041") == []
