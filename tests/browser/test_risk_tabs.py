"""The Risks, patient and Versions pages while a rebuild is pending."""

import pytest
from playwright.sync_api import expect

from nearkin.worker import runner
from tests.support import assert_success, generate_cohort_table, run_test_server


@pytest.fixture
def server(settings):
    with run_test_server(settings, run_jobs=False) as test_server:
        yield test_server


def test_risk_pages_remain_usable_during_pending_rebuild(server, admin, open_page):
    cohort = assert_success(admin.upload_table(generate_cohort_table(90, 60), spread=0.8))["id"]
    cohort_path = f"/cohorts/{cohort}"
    assert runner.run_next_job(server.context)
    assert_success(admin.post(f"{cohort_path}/versions"))
    rows = [{"patient_id": "P000", "outcome": "well"}, {"patient_id": "P001", "outcome": None}]
    assert_success(admin.post(f"{cohort_path}/rows", json={"patients": rows}))
    assert_success(
        admin.put(
            f"{cohort_path}/plan",
            json=assert_success(admin.get(f"{cohort_path}/plan")) | {"merged": {"outcome": {"ill": "dead"}}},
        )
    )
    assert_success(admin.patch(f"{cohort_path}/settings", json={"outcomes": {"outcome": {"adverse": "dead"}}}))

    page = open_page(server.create_sign_in_link("admin", "admin", next_path=cohort_path))
    page.get_by_role("searchbox").press_sequentially("p07")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 1 + 10 * 2
    page.get_by_role("searchbox").press("Enter")
    expect(page.locator("tbody th")).to_have_count(10)

    page.locator("tbody th a").first.click()
    expect(page.get_by_role("heading", name="Probability that outcome is ill")).to_be_visible()
    expect(page.get_by_role("cell", name="no change")).to_have_count(3)

    page.get_by_role("link", name="Versions").click()
    expect(page.get_by_role("row", name="P000 ill well")).to_be_visible()
    expect(page.get_by_role("row", name="P001 well unknown")).to_be_visible()
