"""Tokens and password resets on the Accounts page."""

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.support import ApiClient, assert_error_response, assert_success
from tests.web.html_client import HtmlClient


def test_accounts_page_revokes_token_and_resets_password(server, admin, open_page):
    link = assert_success(admin.post("/accounts", json={"name": "Ward 3/B", "role": "client"}))["link"]
    html_client = HtmlClient(server)
    html_client.submit_form(link, password="a synthetic password")
    client = ApiClient(
        server.root_url,
        assert_success(server.create_client("Ward 3/B", "client").post("/tokens", json={"label": "EHR"}))["token"],
    )
    page = open_page(server.create_sign_in_link("admin", "admin", next_path="/accounts"))
    page.on("dialog", lambda dialog: dialog.accept())
    assert_accessible(page)

    token_row = page.get_by_role("row").filter(has=page.get_by_role("rowheader", name="EHR"))
    expect(token_row).to_contain_text("Ward 3/B")
    token_row.get_by_role("button", name="Revoke").click()
    expect(token_row).to_have_count(0)
    assert_error_response(client.get("/cohorts"), 401)

    page.get_by_role("button", name="Reset password").click()
    expect(page.get_by_role("heading", name="Send this link to Ward 3/B")).to_be_visible()
    assert not html_client.is_signed_in()


def test_token_form_defaults_to_one_year(server, open_page):
    page = open_page(server.create_sign_in_link("ward", "client", next_path="/tokens"))
    expect(page.get_by_label("Expires")).to_have_value("365")
