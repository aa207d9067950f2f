from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.support import assert_success, generate_cohort_table


def test_factors_tab_ranks_selects_and_resets_factors(server, admin, open_page):
    table = generate_cohort_table(90, known_count=70).rename(columns={"bmi": '<b>"bmi"</b>'})
    cohort = admin.build_cohort(table, method="paper")
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}/factors"))

    rows = page.locator("table.factors tbody tr")
    expect(rows.first).to_contain_text("glucose")  # the first ranking starts automatically
    expect(page.locator("table.factors")).to_contain_text('<b>"bmi"</b>')
    expect(page.get_by_role("img", name="Cross-validated AUC against the number")).to_be_visible()
    assert_accessible(page)

    page.get_by_role("combobox", name="Criterion").select_option("mifs")
    page.get_by_label("β", exact=True).fill("0.5")
    page.get_by_role("button", name="Rank again").click()
    expect(page.get_by_text("in MIFS’s order")).to_be_visible()
    page.wait_for_load_state()

    page.get_by_role("slider").fill("4")
    expect(rows.last.locator(".stability")).to_have_text("100%")
    page.get_by_role("slider").fill("1")
    page.get_by_role("checkbox", name="bmi").check()
    expect(page.locator("table.criteria .selected")).to_have_count(2 * 8)
    page.get_by_role("button", name="Build on 2 factors").click()
    expect(page.get_by_text("The model uses 2 factors")).to_be_visible()
    assert assert_success(admin.get(f"/cohorts/{cohort}/factors"))["kept"] == ["glucose (mg/dL)", '<b>"bmi"</b>']

    page.wait_for_load_state()
    page.get_by_role("button", name="Use all columns again").click()
    expect(page.get_by_text("The model uses")).to_have_count(0)
    assert assert_success(admin.get(f"/cohorts/{cohort}/factors"))["kept"] == []
