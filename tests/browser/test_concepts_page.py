from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.concepts.uploads import INJECTION_CODE, generate_nested_records, upload_records


def test_concepts_tab_learns_rules_and_renames_and_rejects_group(server, admin, open_page):
    cohort = upload_records(admin, *generate_nested_records())
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}/concepts"))
    expect(page.get_by_label("Predict")).to_have_value("outcome = yes")
    expect(page.get_by_label("measurement")).not_to_be_checked()
    page.get_by_role("button", name="Learn rules").click()

    expect(page.locator(".rules > li .badge")).to_have_text(["Supported"] * 2, timeout=60_000)
    expect(page.get_by_text("These are associations")).to_be_visible()
    nested_group = page.locator(".group .group")
    expect(nested_group.locator(".codes li")).to_have_count(3)
    expect(nested_group).to_contain_text(INJECTION_CODE)
    expect(page.locator("main img")).to_have_count(0)
    expect(page.locator(".network a")).to_have_count(2)
    expect(page.locator(".network .dependency")).to_have_count(1)
    expect(page.locator(".chart figcaption span")).to_contain_text(["With groups", "Without groups", "Guessing"])
    page.get_by_text("Clause and SQL").first.click()
    expect(page.locator("[data-sql]").first).to_contain_text(INJECTION_CODE.replace("'", "''"))
    assert_accessible(page)

    nested_group.get_by_role("button", name="Rename").click()
    page.keyboard.type("<b>Azoles</b>\n")
    expect(page.locator(".rules h3", has_text="weight below")).to_contain_text("“<b>Azoles</b>”")
    nested_group.get_by_role("button", name="Reject").click()
    expect(page.get_by_text("Set aside: its group is rejected")).to_be_visible()
    expect(page.locator(".network a")).to_have_count(1)
    nested_group.get_by_role("button", name="Restore").click()
    expect(page.locator(".network a")).to_have_count(2)
