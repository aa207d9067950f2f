"""Publishing and rolling back versions, their audit events, and the build progress panel."""

import re

from playwright.sync_api import expect

from nearkin.worker import runner
from tests.browser.accessibility import assert_accessible
from tests.support import assert_success, generate_cohort_table


def test_versions_tab_publishes_compares_and_rolls_back_with_audit_events(server, admin, cohort, open_page):
    client = server.create_client("ward", "client", cohort)
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}/versions"))
    page.on("dialog", lambda dialog: dialog.accept())

    def publish_version():
        version = assert_success(admin.get(f"/cohorts/{cohort}/risks"))["model_version"]
        page.get_by_role("button", name=f"Publish version {version}").click()
        expect(page.get_by_role("heading", name=f"Clients get version {version}")).to_be_visible()
        return version

    first_version = publish_version()
    for _ in range(6):
        assert_success(admin.submit_answer(admin.get_next_question(cohort)))
    page.reload()
    expect(page.get_by_text("6 new answers")).to_be_visible()
    assert_accessible(page)
    publish_version()
    page.get_by_role("button", name="Roll back to this").click()
    expect(page.get_by_role("heading", name=f"Clients get version {first_version}")).to_be_visible()
    assert assert_success(client.get(f"/cohorts/{cohort}/patients/P040/risk"))["model_version"] == first_version

    page.goto(f"{server.root_url}/audit")
    expect(page.get_by_role("row").filter(has_text="Publish version")).to_have_count(3)
    assert_accessible(page)
    page.get_by_label("Who").fill("ward")
    page.get_by_placeholder("Id or alias").fill("P040")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("Patient risk")])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download matches as CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 2


def test_versions_tab_links_to_patient_with_slashes_in_id(server, admin, open_page):
    table = generate_cohort_table()
    # With label propagation, every answer changes some risks.
    cohort = admin.build_cohort(table.assign(patient_id="a/../" + table.patient_id), method="paper")
    assert_success(admin.post(f"/cohorts/{cohort}/versions"))
    for _ in range(6):
        assert_success(admin.submit_answer(admin.get_next_question(cohort)))
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}/versions"))
    page.get_by_role("link", name="a/../P").first.click()
    expect(page.get_by_role("heading", name="Patient a/../P")).to_be_visible()


def test_build_progress_reports_error_when_cohort_is_deleted(server, admin, open_page, monkeypatch):
    monkeypatch.setattr(runner, "run_next_job", lambda context: False)
    cohort = assert_success(admin.upload_table(generate_cohort_table()))["id"]
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}"))
    assert_success(admin.delete(f"/cohorts/{cohort}"))
    expect(page.get_by_role("status")).to_contain_text("no such cohort")
