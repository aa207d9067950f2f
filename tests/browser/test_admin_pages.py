"""The Risks, People, token and Settings pages."""

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.support import ApiClient, assert_success, generate_cohort_table


def test_risk_table_sorts_searches_paginates_and_downloads(server, admin, open_page):
    cohort = admin.build_cohort(generate_cohort_table(70), outcomes={"outcome": {"adverse": "ill"}})
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}"))
    id_cells = page.locator("tbody th")
    highest_risk_ids = (
        admin.get_risks(cohort).query("level == 'ill' and basis != 'known'").nlargest(25, "risk").patient_id
    )
    expect(id_cells).to_have_text(highest_risk_ids.tolist())
    assert_accessible(page)

    page.get_by_role("link", name="Patient", exact=True).click()
    expect(id_cells.first).to_have_text("P000")
    page.get_by_role("link", name="Next").click()
    expect(id_cells.first).to_have_text("P025")
    page.get_by_role("searchbox").fill("p06")
    page.keyboard.press("Enter")
    expect(id_cells).to_have_text([f"P06{digit}" for digit in range(10)])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 1 + 10 * 2


def test_invited_client_can_set_password_create_token_and_read_reference(server, cohort, open_page):
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}/people"))
    page.get_by_label("Name", exact=True).fill("ward/dashboard")
    page.get_by_label("Role").select_option("client")
    page.get_by_role("button", name="Invite").click()
    link = page.get_by_role("dialog").get_by_role("textbox").input_value()
    page.get_by_role("button", name="Done").click()
    expect(page.get_by_text("No password")).to_be_visible()
    assert_accessible(page)

    client_page = open_page(link)
    client_page.get_by_label("Password").fill("a long enough password")
    client_page.keyboard.press("Enter")
    client_page.get_by_role("link", name="API tokens").click()
    client_page.get_by_label("What it is for").fill("Ward 4")
    client_page.get_by_role("button", name="Create token").click()
    api_client = ApiClient(server.root_url, client_page.get_by_role("dialog").get_by_role("textbox").input_value())
    assert len(api_client.get_risks(cohort)) == 120

    client_page.goto(f"{server.root_url}/docs")
    expect(client_page.get_by_text("/api/v1/cohorts/{cohort_id}/score", exact=True)).to_be_visible()
    client_page.get_by_role("button", name="Sign out").click()
    expect(client_page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert_accessible(client_page)

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("Nobody has been invited")).to_be_visible()
    assert assert_success(api_client.get("/cohorts")) == []


def test_settings_form_reports_invalid_prevalence_and_saves_valid_settings(server, admin, cohort, open_page):
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}/settings"))
    page.get_by_label("Adverse level").select_option("ill")
    page.get_by_label("Neighbours, k").fill("5")
    page.get_by_text("The cohort was sampled or matched").click()
    for level in ("ill", "well"):
        page.get_by_label(f"{level}, %").fill("10")
    page.get_by_role("button", name="Save settings").click()
    expect(page.get_by_role("alert").filter(has_text="total 100%")).to_be_visible()
    assert_accessible(page)

    page.get_by_label("well, %").fill("")
    page.get_by_role("button", name="Save settings").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    admin.wait_for_build(cohort)
    assert len(admin.get_neighbor_weights(cohort, "P001")) == 5
    outcome = assert_success(admin.get(f"/cohorts/{cohort}/schema"))["outcomes"][0]
    assert (outcome["adverse"], outcome["prevalence"]) == ("ill", {"ill": 0.1})
