"""The Dashboard and the patient page."""

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.support import assert_success, generate_cohort_table

INJECTION_TEXT = "<img src=x onerror=alert(1)>"


def test_dashboard_estimates_quality_exports_report_and_links_to_patient(server, admin, open_page):
    table = generate_cohort_table(90, 60).replace({"ill": INJECTION_TEXT, "never": INJECTION_TEXT})
    table.patient_id = "a/../" + table.patient_id
    cohort = admin.build_cohort(table, outcomes={"outcome": {"adverse": INJECTION_TEXT}})
    for _ in range(3):
        assert_success(admin.submit_answer(admin.get_next_question(cohort)))
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}/dashboard"))
    expect(page.get_by_text("It is too early to tell")).to_be_visible(timeout=90_000)
    expect(page.get_by_role("heading", name=f"ROC curve for outcome = {INJECTION_TEXT}")).to_be_visible()
    assert_accessible(page)

    with page.expect_download() as download:
        page.get_by_role("button", name="Report for a review board").click()
    report = download.value.path().read_text()
    assert "&lt;img src=x" in report
    assert INJECTION_TEXT not in report

    page.locator(".chart a[href$=P070] circle").dispatch_event("click")
    expect(page.get_by_role("heading", name="Patient a/../P070")).to_be_visible()
    expect(page.get_by_role("heading", name="The findings that weigh most")).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)
    assert_accessible(page)
