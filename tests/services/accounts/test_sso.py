"""Single sign-on, against an OpenID Connect provider on a loopback port."""

import re
import socket
import subprocess
import sys
from html import unescape

import httpx
import pytest

from nearkin.core.settings import Settings
from tests.services.accounts import oidc_provider
from tests.support import assert_success, run_test_server
from tests.web.html_client import HtmlClient


@pytest.fixture(scope="module")
def issuer():
    line = [sys.executable, oidc_provider.__file__, "http://127.0.0.1/sso/callback"]  # on loopback, any port matches
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.kill()


@pytest.fixture
def settings(settings, issuer):
    client = {"oidc_client_id": oidc_provider.CLIENT_ID, "oidc_client_secret": oidc_provider.CLIENT_SECRET}
    return Settings(**dict(settings) | client | {"oidc_issuer": issuer})


def get_callback_url(client, name, start="/sso/start", **altered):
    """Sign in at the provider, and return the callback URL to which it redirects."""
    at_provider = httpx.URL(client.get(start).headers["location"]).copy_merge_params(altered)
    with httpx.Client(verify=False, trust_env=False, timeout=90) as browser:
        browser.get(at_provider.join(f"/as/{name}/")).raise_for_status()
        return browser.get(at_provider).headers["location"]


def test_sso_grants_no_access_without_invitation(server, admin, cohort):
    first, again, impostor = HtmlClient(server), HtmlClient(server), HtmlClient(server)
    assert "through your organisation" in first.get("/sign-in").text
    assert first.get(get_callback_url(first, "anna", "/sso/start?next=/tokens")).headers["location"] == "/tokens"
    assert assert_success(first.get("/api/v1/cohorts")) == []
    assert_success(admin.post(f"/cohorts/{cohort}/members", json={"user": "anna"}))
    again.get(get_callback_url(again, "anna"))
    assert len(assert_success(again.get("/api/v1/cohorts"))) == 1

    impostor.get(get_callback_url(impostor, "ADMIN"))
    assert impostor.get("/api/v1/accounts").status_code == 403
    people = {person["name"]: person["role"] for person in assert_success(admin.get("/accounts"))}
    assert people == {"admin": "admin", "ADMIN (2)": "clinician", "anna": "clinician"}

    link = assert_success(admin.post("/accounts", json={"name": "Second admin", "role": "admin"}))["link"]
    invited = HtmlClient(server)
    start = unescape(re.search(r'href="(/sso/start[^"]+)"', invited.get(link).text)[1])
    assert HtmlClient(server).get(start).status_code == 403
    assert invited.get(get_callback_url(invited, "anna", start)).status_code == 409
    invited.get(get_callback_url(invited, "ben", start))
    assert invited.get("/api/v1/accounts").status_code == 200
    assert invited.get(link).status_code == 410

    assert_success(admin.patch("/accounts/anna", json={"disabled": True}))
    assert "disabled" in again.get(get_callback_url(again, "anna")).text
    assert not again.is_signed_in()


@pytest.mark.parametrize("database_url", [None])
def test_sso_rejects_callback_of_other_flow(server, admin):
    visitor, other = HtmlClient(server), HtmlClient(server)
    other.get("/sso/start")
    assert "not started in this browser" in other.get(get_callback_url(visitor, "anna")).text
    assert "not started in this browser" in HtmlClient(server).get(get_callback_url(visitor, "anna")).text
    assert "cancelled" in visitor.get(get_callback_url(visitor, "anna", scope="unknown")).text
    assert "reply was refused" in visitor.get(get_callback_url(visitor, "anna", code_challenge="x" * 43)).text
    assert "reply was refused" in visitor.get(get_callback_url(visitor, "anna", nonce="another")).text
    assert "reply was refused" in visitor.get(get_callback_url(visitor, "anna").replace("code=", "code=x")).text
    assert not visitor.is_signed_in()
    assert len(assert_success(admin.get("/accounts"))) == 1


def test_password_sign_in_works_during_provider_outage(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        issuer = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with run_test_server(
            Settings(data_dir=tmp_path, database_url=None, oidc_issuer=issuer, oidc_client_id="n")
        ) as server:
            page = HtmlClient(server).get("/sso/start").text
    assert "cannot be reached" in page
    assert 'name="password"' in page
