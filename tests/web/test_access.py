"""Authentication and authorization of every route, for every role."""

import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import text

from nearkin.db.models.accounts import Role
from nearkin.services.accounts.permissions import ACTIONS_BY_ROLE, Action
from nearkin.web.application import create_app
from nearkin.web.dependencies import PermissionDependency, resolve_served_version
from tests.support import assert_error_response, assert_success

COHORT_PATH = "/api/v1/cohorts/{cohort_id}"
PUBLIC_PATHS = {"/healthz", "/readyz", "/metrics", "/static"}
PUBLIC_PATHS |= {"/sign-in", "/sso/start", "/sso/callback", "/welcome/{secret}", "/enter/{secret}"}
ANY_ACCOUNT_PATHS = {"/openapi.json"}  # FastAPI's own route, which has no permission dependency

# Listed explicitly, so that widening a clinician's access requires changing this test.
CLINICIAN_PATH_PATTERN = re.compile(
    r"/(api/v1/)?(|docs|tokens.*|session|cohorts|questions/.*"
    r"|cohorts/\{cohort_id\}/(work|progress|questions.*|cards/.*))|/api/v1/cohorts/\{cohort_id\}"
)


def iter_protected_routes(server):
    """Yield the method, path and required action of each route that is not public."""
    for route in iter_route_contexts(create_app(server.context).routes):
        if route.path not in PUBLIC_PATHS | ANY_ACCOUNT_PATHS:
            actions = [
                dependency.call.action
                for dependency in route.dependant.dependencies
                if isinstance(dependency.call, PermissionDependency)
            ]
            assert len(actions) == 1, f"{route.path} must name exactly one of the account types"
            yield from ((method, route.path, actions[0]) for method in route.methods)


def assert_rejected(response, status, substring):
    """Check an error response that may be a problem document or a FHIR OperationOutcome."""
    assert (response.status_code, substring in response.text) == (status, True), response.request


def test_routes_reject_anonymous_callers_other_roles_and_non_members(server, admin, cohort):
    other_cohort, summary_before = admin.build_cohort(), assert_success(admin.get(f"/cohorts/{cohort}"))
    members = {role: server.create_client(role, role, cohort) for role in (Role.clinician, Role.client)}
    non_members = {role: server.create_client(f"other {role}", role, other_cohort) for role in members}

    with httpx.Client() as anonymous_client:
        assert_error_response(anonymous_client.get(f"{server.root_url}/openapi.json"), 401)
        for method, path, action in iter_protected_routes(server):
            url = server.root_url + re.sub(r"\{.*?\}", "1", path.replace("{cohort_id}", cohort))
            assert anonymous_client.request(method, url).status_code == 401, path
            for role, member in members.items():
                if action not in ACTIONS_BY_ROLE[role]:
                    assert_rejected(member.request(method, url), 403, role)
                elif "{cohort_id}" in path:
                    assert_rejected(non_members[role].request(method, url), 404, "no such cohort")
    assert assert_success(admin.get(f"/cohorts/{cohort}")) == summary_before


@pytest.mark.parametrize("database_url", [None])
def test_roles_limit_clinicians_to_questions_and_clients_to_reads(server):
    for method, path, action in iter_protected_routes(server):
        if action in ACTIONS_BY_ROLE[Role.clinician]:
            assert CLINICIAN_PATH_PATTERN.fullmatch(path), path
        if action in ACTIONS_BY_ROLE[Role.client] and action is not Action.use_account and method != "GET":
            assert "/score" in path or path.endswith("/_search"), path


@pytest.mark.parametrize("database_url", [None])
def test_risk_routes_resolve_served_version(server):
    paths_without_risks = {f"{COHORT_PATH}/versions", f"{COHORT_PATH}/fhir/metadata"}
    for route in iter_route_contexts(create_app(server.context).routes):
        calls = [item.call for item in route.dependant.dependencies] if getattr(route, "dependant", None) else []
        if PermissionDependency(Action.read_risks) in calls and route.path not in paths_without_risks:
            assert resolve_served_version in calls or "{version_id}" in route.path, route.path


def test_answer_requires_lease_holder_with_membership(server, admin, cohort):
    doctor, colleague = (server.create_client(name, "clinician", cohort) for name in ("doctor", "colleague"))
    question = doctor.get_next_question(cohort)
    assert_error_response(colleague.submit_answer(question), 404)
    assert_success(admin.delete(f"/cohorts/{cohort}/members/doctor"))
    assert_error_response(doctor.submit_answer(question), 404)
    assert assert_success(doctor.get("/cohorts")) == []


def test_session_post_requires_csrf_token(server, cohort):
    with httpx.Client(base_url=server.root_url, follow_redirects=True) as browser:
        home_page = browser.get(server.create_sign_in_link("doctor", "clinician", cohort))
        token = re.search(r'name="csrf-token" content="(\w+)"', home_page.text)[1]
        question_path = f"/api/v1/cohorts/{cohort}/questions/next"
        assert_error_response(browser.post(question_path), 403, "CSRF")
        assert_error_response(browser.post(question_path, headers={"X-CSRF-Token": "0" * 64}), 403, "CSRF")
        assert browser.post(question_path, headers={"X-CSRF-Token": token}).status_code == 200
        assert home_page.headers["cache-control"] == "no-store"
        assert "default-src 'self'" in home_page.headers["content-security-policy"]


def test_credentials_are_not_stored_in_plaintext(server, admin):
    token = assert_success(admin.post("/tokens", json={"label": "script"}))["token"]
    link = assert_success(admin.post("/accounts", json={"name": "doctor", "role": "clinician"}))["link"]
    with server.context.engine.connect() as connection:
        stored_text = str(connection.execute(text("SELECT * FROM credentials")).all())
    assert "script" in stored_text
    assert token not in stored_text
    assert link.rpartition("/")[2] not in stored_text


def test_oversized_body_is_rejected_with_or_without_content_length(server, cohort):
    doctor = server.create_client("doctor", "clinician", cohort)
    path, body = f"/questions/{doctor.get_next_question(cohort)['id']}/answer", b" " * 100_000
    assert_error_response(doctor.post(path, content=body), 413, "64 KiB")
    assert_error_response(doctor.post(path, content=iter([body])), 413, "64 KiB")
