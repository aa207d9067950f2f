"""Logging, metrics, rate and body limits, and serving behind a reverse proxy."""

import json
import logging
import re

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from nearkin.core.logging_config import JsonLinesFormatter
from nearkin.core.settings import Settings
from nearkin.services.predictions import risks
from tests.compatibility.installation import create_admin_token
from tests.support import ApiClient, assert_error_response, assert_success, run_server_process, run_test_server
from tests.web.html_client import HtmlClient

METRICS_TOKEN = "a token for the monitor"


@pytest.fixture
def database_url():
    return None


def test_logs_have_request_id_and_no_patient_data(server, admin, cohort, caplog, monkeypatch):
    def raise_error(_context, _cohort, patient_id, _version):
        logging.getLogger("some.library").warning("Odd header in %s", patient_id)
        raise ValueError(patient_id)

    caplog.handler.setFormatter(JsonLinesFormatter())
    caplog.set_level(logging.INFO, "nearkin")
    monkeypatch.setattr(risks, "get_patient_risks", raise_error)
    response = admin.get(f"/cohorts/{cohort}/patients/P040/risk")
    HtmlClient(server).get("/welcome/P040")
    HtmlClient(server).get("/P040")

    assert_error_response(response, 500, response.headers["x-request-id"])
    assert "P040" not in caplog.text
    lines = [json.loads(line) for line in caplog.text.splitlines()]
    _, error, request = (line for line in lines if line.get("request_id") == response.headers["x-request-id"])
    assert (error["error"], error["stack"][-1].endswith(" raise_error")) == ("builtins.ValueError", True)
    assert (request["route"], request["status"]) == ("/api/v1/cohorts/{cohort_id}/patients/{patient_id}/risk", 500)


def test_metrics_require_token_and_aggregate_processes(server, settings, monkeypatch):
    assert_error_response(
        ApiClient(server.root_url, METRICS_TOKEN).get(f"{server.root_url}/metrics"), 404, "NEARKIN_METRICS_TOKEN"
    )
    monkeypatch.setenv("NEARKIN_METRICS_TOKEN", METRICS_TOKEN)
    token = create_admin_token(settings)
    with run_server_process(settings, "serve", "--workers", "2") as (_, root_url), ApiClient(root_url, token) as api:
        for number in range(30):
            api.get(f"/cohorts/P{number:03}", headers={"Connection": "close"})
        assert_error_response(api.get(f"{root_url}/metrics"), 401)
        text = ApiClient(root_url, METRICS_TOKEN).get(f"{root_url}/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}
    assert values["nearkin_requests_total", "/api/v1/cohorts/{cohort_id}", "404", "GET"] == 30
    assert values[("nearkin_database_up",)] == 1
    assert "P001" not in text


def test_rate_limit_rejects_only_exceeding_caller(settings):
    limits = {"requests_per_minute": 5, "anonymous_requests_per_minute": 3}
    with run_test_server(settings.model_copy(update=limits)) as server:
        frequent_client, anonymous_client, admin = (
            server.create_client("eager", "client"),
            ApiClient(server.root_url, "wrong"),
            server.create_client("admin", "admin"),
        )
        assert [anonymous_client.get("/cohorts").status_code for _ in range(6)] == [401] * 3 + [429] * 3
        assert [frequent_client.get("/cohorts").status_code for _ in range(7)] == [200] * 5 + [429] * 2
        assert_error_response(last_response := frequent_client.get("/cohorts"), 429, "5 requests a minute")
        assert last_response.headers["retry-after"] == "60"
        assert_success(anonymous_client.get(f"{server.root_url}/readyz"))
        assert len(assert_success(admin.get("/audit", params={"refused": True}))["events"]) == 3


def test_body_limit_rejects_json_with_many_or_deeply_nested_containers(admin, cohort):
    for body, substring in [(b'{"patients": [' + b"{}," * 2_100_000 + b"{}]}", "objects"), (b"[" * 100_000, "nested")]:
        response = admin.post(f"/cohorts/{cohort}/score", content=body, headers={"Content-Type": "application/json"})
        assert_error_response(response, 413, substring)


@pytest.mark.parametrize("forwarded_as", ["/apps/nearkin", ""], ids=["prefix passed on", "prefix stripped"])
def test_urls_stay_under_public_prefix(tmp_path, forwarded_as):
    public_url = "https://hospital.example/apps/nearkin"
    with run_test_server(Settings(data_dir=tmp_path, database_url=None, public_url=public_url)) as server:
        root_url = server.root_url + forwarded_as
        admin = ApiClient(
            root_url, server.create_client("admin", "admin").headers["authorization"].removeprefix("Bearer ")
        )
        cohort = admin.build_cohort()
        assert assert_success(admin.post("/accounts/admin/link"))["link"].startswith(f"{public_url}/welcome/")
        assert assert_success(admin.get(f"/cohorts/{cohort}/fhir/RiskAssessment"))["link"][1]["url"].startswith(
            f"{public_url}/api/"
        )
        assert assert_success(admin.get(f"{root_url}/openapi.json"))["servers"] == [{"url": "/apps/nearkin"}]
        assert HtmlClient(server).get(f"{root_url}/audit").headers["location"] == "/apps/nearkin/sign-in?next=%2Faudit"

        sign_in_response = httpx.get(
            server.create_sign_in_link("admin", "admin").replace(server.root_url, root_url), trust_env=False
        )
        assert sign_in_response.headers["location"] == "/apps/nearkin/"
        assert {"Secure", "HttpOnly", "Path=/apps/nearkin/"} <= set(sign_in_response.headers["set-cookie"].split("; "))
        assert "max-age" in sign_in_response.headers["strict-transport-security"]

        discovered_paths, visited_paths = {"/"}, set()
        while discovered_paths - visited_paths:
            visited_paths.add(path := min(discovered_paths - visited_paths))
            page = admin.get(root_url + path)
            assert page.status_code < 400 or "/api/" in path, path
            links = re.findall(r'(?:href|src|action)="(/[^"?#]*)', page.text if "/static/" not in path else "")
            assert [link for link in links if not link.startswith("/apps/nearkin/")] == [], path
            discovered_paths |= {
                link.removeprefix("/apps/nearkin") for link in links if not re.search(r"/P0[1-9]|/P00[1-9]", link)
            }
        assert len(visited_paths) > 20
