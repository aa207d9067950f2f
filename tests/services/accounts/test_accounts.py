"""Invitations, passwords, sessions and tokens."""

import subprocess
from datetime import datetime, timedelta

import pytest
from sqlalchemy import update

from nearkin.core.errors import UnauthenticatedError
from nearkin.db.models.accounts import Credential, CredentialKind
from nearkin.db.models.base import get_utc_now
from nearkin.services.accounts import accounts, credentials, passwords
from tests.support import NEARKIN_EXECUTABLE, ApiClient, assert_error_response, assert_success, build_environment
from tests.web.html_client import HtmlClient

PASSWORD = "correct horse battery"


def expire_credentials(server, kind):
    with server.context.sessions.begin() as session:
        session.execute(update(Credential).filter_by(kind=kind).values(expires_at=get_utc_now() - timedelta(seconds=1)))


def run_command(settings, *arguments):
    subprocess.run([NEARKIN_EXECUTABLE, *arguments], env=build_environment(settings), check=True, capture_output=True)


@pytest.fixture
def link(admin):
    return assert_success(admin.post("/accounts", json={"name": "Doctor A", "role": "clinician"}))["link"]


def test_invitation_sets_password_once_and_grants_cohort(server, admin, cohort):
    link = assert_success(admin.post(f"/cohorts/{cohort}/members", json={"user": "Doctor A", "role": "clinician"}))[
        "link"
    ]
    invited = HtmlClient(server)
    assert "12 to 256 characters" in invited.submit_form(link, password="short").text
    assert invited.submit_form(link, password=PASSWORD).status_code == 303
    assert "Synthetic" in invited.get("/").text
    assert HtmlClient(server).submit_form(link, password="another long password").status_code == 410
    assert accounts.get_account(server.context, "doctor a").password_hash.startswith("$argon2id$")

    returning = HtmlClient(server)
    assert returning.submit_form("/sign-in", name="doctor  a", password="wrong").status_code == 401
    assert not returning.is_signed_in()
    returning.submit_form("/sign-in", name="doctor  a", password=PASSWORD)
    assert returning.is_signed_in()


def test_link_is_rejected_when_expired_or_replaced(server, admin, link):
    newer = assert_success(admin.post("/accounts/Doctor A/link"))["link"]
    assert [HtmlClient(server).get(address).status_code for address in (link, newer)] == [410, 200]
    expire_credentials(server, CredentialKind.password_link)
    assert HtmlClient(server).submit_form(newer, password=PASSWORD).status_code == 410


def test_password_reset_revokes_sessions(server, admin, link):
    first, second = HtmlClient(server), HtmlClient(server)
    first.submit_form(link, password=PASSWORD)
    second.submit_form(assert_success(admin.post("/accounts/Doctor A/link"))["link"], password="a different password")
    assert second.is_signed_in()
    assert not first.is_signed_in()
    assert first.submit_form("/sign-in", name="Doctor A", password=PASSWORD).status_code == 401


@pytest.mark.parametrize("interface", ["rest", "command"])
def test_password_reset_takes_effect_before_link_is_used(server, settings, admin, link, interface):
    visitor = HtmlClient(server)
    visitor.submit_form(link, password=PASSWORD)
    assert visitor.is_signed_in()
    if interface == "rest":
        assert_success(admin.post("/accounts/Doctor A/link"))
    else:
        run_command(settings, "user", "link", "Doctor A")
    assert not visitor.is_signed_in()
    assert visitor.submit_form("/sign-in", name="Doctor A", password=PASSWORD).status_code == 401
    assert assert_success(admin.get("/audit", params={"kind": "change"}))["events"][0]["action"] == "reset password"


def test_sign_in_fails_during_concurrent_reset(server, admin, link):
    HtmlClient(server).submit_form(link, password=PASSWORD)
    verified_account = passwords.verify_password(server.context, "Doctor A", PASSWORD)
    assert_success(admin.post("/accounts/Doctor A/link"))
    with pytest.raises(UnauthenticatedError, match="reset"):
        credentials.issue_credential(server.context, verified_account, CredentialKind.session)


def test_admin_lists_and_revokes_other_account_tokens(server, admin):
    revoked_client, other_client = (server.create_client("ward/3", "client") for _ in range(2))
    first, second = assert_success(admin.get("/accounts/ward/3/tokens"))
    assert_error_response(other_client.get("/accounts/admin/tokens"), 403)
    assert_error_response(admin.delete(f"/accounts/admin/tokens/{first['id']}"), 404, "no token")
    assert_success(admin.delete(f"/accounts/ward/3/tokens/{first['id']}"))
    assert_error_response(revoked_client.get("/cohorts"), 401)
    assert (
        assert_success(other_client.get("/tokens")) == assert_success(admin.get("/accounts/ward/3/tokens")) == [second]
    )


def test_token_expires_after_one_year_by_default(settings, admin):
    for body in (None, {}, {"days": 0}):
        assert_success(admin.post("/tokens", json=body))
    for options in ([], ["--days", "0"]):
        run_command(settings, "token", "create", "admin", *options)
    expiries = [token["expires_at"] for token in assert_success(admin.get("/tokens"))]
    days = [
        expiry and round((datetime.fromisoformat(expiry) - get_utc_now()) / timedelta(days=1)) for expiry in expiries
    ]
    assert days == [None, 365, 365, None, 365, None]


def test_sign_in_redirects_only_to_local_page_after_expiry(server, link):
    visitor = HtmlClient(server)
    visitor.submit_form(link, password=PASSWORD)
    expire_credentials(server, CredentialKind.session)
    sign_in = visitor.get("/tokens").headers["location"]
    assert visitor.submit_form(sign_in, name="Doctor A", password=PASSWORD).headers["location"] == "/tokens"
    for elsewhere in ("//example.org", "/\\example.org", "https://example.org"):
        response = visitor.submit_form(f"/sign-in?next={elsewhere}", name="Doctor A", password=PASSWORD)
        assert response.headers["location"] == "/"


def test_sign_in_requires_csrf_token_and_is_rate_limited(server, link):
    HtmlClient(server).submit_form(link, password=PASSWORD)
    visitor = HtmlClient(server)
    assert visitor.post("/sign-in", data={"name": "Doctor A", "password": PASSWORD}).status_code == 403
    statuses = [visitor.submit_form("/sign-in", name="Doctor A", password="guess").status_code for _ in range(10)]
    assert statuses == [401] * 10
    assert visitor.submit_form("/sign-in", name="Doctor A", password=PASSWORD).status_code == 429


def test_disabling_account_revokes_sessions_and_tokens(server, admin, link):
    visitor, program = HtmlClient(server), server.create_client("Doctor A", "clinician")
    visitor.submit_form(link, password=PASSWORD)
    assert_success(admin.patch("/accounts/Doctor A", json={"disabled": True}))
    assert not visitor.is_signed_in()
    assert_error_response(program.get("/cohorts"), 401)
    assert visitor.submit_form("/sign-in", name="Doctor A", password=PASSWORD).status_code == 401
    assert_error_response(admin.patch("/accounts/admin", json={"disabled": True}), 409, "your own")


def test_token_revocation_is_effective_and_restricted_to_owner(server, admin):
    owner = server.create_client("owner", "client")
    program = ApiClient(server.root_url, assert_success(owner.post("/tokens", json={"label": "ward"}))["token"])
    [token] = [token for token in assert_success(program.get("/tokens")) if token["label"] == "ward"]
    assert_error_response(server.create_client("other", "client").delete(f"/tokens/{token['id']}"), 404)
    assert_success(owner.delete(f"/tokens/{token['id']}"))
    assert_error_response(program.get("/cohorts"), 401, "revoked")


def test_invitation_keeps_unique_name_and_role(admin, cohort, link):
    members = f"/cohorts/{cohort}/members"
    assert_error_response(admin.post("/accounts", json={"name": "DOCTOR A", "role": "client"}), 409, "already exists")
    assert_error_response(admin.post(members, json={"user": "Doctor A", "role": "client"}), 409, "clinician")
    assert_error_response(admin.post(members, json={"user": "nobody"}), 404, "nobody")
    assert assert_success(admin.get(members)) == []
    for _ in range(2):
        assert assert_success(admin.post(members, json={"user": "Doctor A"}))["link"] is None
    assert [member["name"] for member in assert_success(admin.get(members))] == ["Doctor A"]


def test_child_token_expires_with_parent(server, admin):
    brief = ApiClient(
        server.root_url, assert_success(admin.post("/tokens", json={"label": "brief", "days": 2}))["token"]
    )
    assert_success(brief.post("/tokens", json={"label": "offspring"}))
    expiries = {token["label"]: token["expires_at"] for token in assert_success(admin.get("/tokens"))}
    assert expiries[""] is None
    assert expiries["offspring"] == expiries["brief"]
    assert expiries["brief"].startswith(str((get_utc_now() + timedelta(days=2)).date()))
    expire_credentials(server, CredentialKind.token)
    assert_error_response(brief.get("/cohorts"), 401, "expired")
