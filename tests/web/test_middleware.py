"""Guarantees that depend on the order of the middleware, tested through the ASGI interface."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anyio.to_thread
import pytest
from starlette.datastructures import Headers

from nearkin.core.settings import Settings
from nearkin.services import audit
from nearkin.services.accounts import credentials
from nearkin.web.application import create_app
from nearkin.web.middleware.headers import SECURITY_HEADERS
from nearkin.web.policies import POLICIES
from tests.support import ApiClient, run_test_server


@pytest.fixture
def database_url():
    return None


@dataclass
class AsgiResult:
    status: int
    headers: Headers
    body: bytes
    was_body_read: bool


def call_application(app, method, path, headers=()):
    """Send one request with the body `{}` to `app`, without a network connection."""
    messages, request_messages = [], [{"type": "http.request", "body": b"{}"}]

    async def receive():
        return request_messages.pop() if request_messages else await asyncio.Future()

    async def send(message):
        messages.append(message)

    raw_headers = Headers({"host": "localhost", "content-type": "application/json", **dict(headers)}).raw
    scope = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": raw_headers}
    with ThreadPoolExecutor(1) as executor:  # Playwright may be running an event loop in this thread
        executor.submit(asyncio.run, app(scope, receive, send)).result()
    [start] = [message for message in messages if message["type"] == "http.response.start"]
    body = b"".join(message.get("body", b"") for message in messages)
    return AsgiResult(start["status"], Headers(raw=start["headers"]), body, not request_messages)


def get_authorization(client):
    return {"authorization": client.headers["authorization"]}


def raise_error(*_):
    raise RuntimeError("synthetic failure")


def assert_response_headers(result, expected_status):
    assert result.status == expected_status, result.body
    assert {name: result.headers.get(name) for name in SECURITY_HEADERS} == SECURITY_HEADERS
    assert re.fullmatch("[0-9a-f]{16}", result.headers["x-request-id"])


def test_guards_reject_request_before_body_is_read(server, admin):
    app, doctor = create_app(server.context), server.create_client("doctor", "clinician")
    oversized_headers = get_authorization(admin) | {"content-length": str(2**40)}
    for headers, expected_status in (({}, 401), (get_authorization(doctor), 403), (oversized_headers, 413)):
        result = call_application(app, "POST", "/api/v1/accounts", headers)
        assert_response_headers(result, expected_status)
        assert not result.was_body_read
    assert call_application(app, "POST", "/api/v1/accounts", get_authorization(admin)).was_body_read


def test_every_response_has_security_headers_and_request_id(server, admin, monkeypatch):
    app, headers = create_app(server.context), get_authorization(admin)
    statuses = {"/healthz": 200, "/static/css/base.css": 200, "/static/missing": 404, "/missing": 404, "/a\0": 404}
    for path, expected_status in statuses.items():
        result = call_application(app, "GET", path, headers)
        assert_response_headers(result, expected_status)
        assert result.headers["cache-control"] == ("no-cache" if path.startswith("/static") else "no-store")
    assert_response_headers(call_application(app, "POST", "/api/v1/accounts", headers), 422)

    monkeypatch.setattr(credentials, "hash_secret", raise_error)
    result = call_application(app, "GET", "/api/v1/accounts", headers)
    assert_response_headers(result, 500)
    assert result.headers["x-request-id"].encode() in result.body


def test_audit_failure_replaces_response_with_error(server, admin, monkeypatch):
    app = create_app(server.context)
    monkeypatch.setattr(audit, "write_audit_record", raise_error)
    result = call_application(app, "GET", "/api/v1/accounts", get_authorization(admin))
    assert_response_headers(result, 500)
    assert b"admin" not in result.body


def test_guards_share_one_thread_pool_hop(server, admin, cohort, monkeypatch):
    app, run_sync, hops = create_app(server.context), anyio.to_thread.run_sync, []

    async def count_hop(function, *arguments, **options):
        hops.append(function)
        return await run_sync(function, *arguments, **options)

    monkeypatch.setattr(anyio.to_thread, "run_sync", count_hop)
    assert call_application(app, "GET", "/healthz").status == 200
    assert hops == []
    path = f"/api/v1/cohorts/{cohort}/patients/P040/risk"
    assert call_application(app, "GET", path, get_authorization(admin)).status == 200
    assert len(hops) == 3  # the guards, the handler and the audit write


def test_rate_limit_counts_failed_authentication_and_skips_exempt_routes(tmp_path):
    with run_test_server(Settings(data_dir=tmp_path, database_url=None, anonymous_requests_per_minute=20)) as server:
        client = ApiClient(server.root_url, "invalid")
        assert [client.get("/cohorts").status_code for _ in range(21)] == [401] * 20 + [429]
        assert client.get(f"{server.root_url}/sign-in").status_code == 429
        for path in ("/healthz", "/readyz", "/static/css/base.css"):
            assert client.get(server.root_url + path).status_code == 200
        assert server.create_client("admin", "admin").get("/cohorts").status_code == 200


def test_policies_exempt_only_listed_routes():
    exempt_templates = {"/healthz", "/readyz", "/static/{path}"}
    sign_in_templates = {"/sign-in", "/sso/start", "/sso/callback", "/welcome/{secret}", "/enter/{secret}"}
    assert {template for (_, template), policy in POLICIES.items() if not policy.is_rate_limited} == exempt_templates
    public_templates = {template for (_, template), policy in POLICIES.items() if policy.is_public}
    assert public_templates == exempt_templates | sign_in_templates | {"/metrics"}


def test_applications_do_not_share_request_metrics(tmp_path):
    with run_test_server(Settings(data_dir=tmp_path, database_url=None, metrics_token="m" * 32)) as server:
        apps, headers = [create_app(server.context) for _ in range(2)], {"authorization": f"Bearer {'m' * 32}"}
        call_application(apps[0], "GET", "/healthz")
        has_sample = [b'route="/healthz"' in call_application(app, "GET", "/metrics", headers).body for app in apps]
        assert has_sample == [True, False]
