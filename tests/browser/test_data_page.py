"""Row updates, plan changes and erasure on the Data tab."""

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.support import assert_success


def test_data_tab_updates_rows_saves_plan_and_erases_patient(server, admin, open_page):
    cohort = admin.build_cohort(method="paper")
    assert_success(admin.submit_answer(question := admin.get_next_question(cohort)))
    query_id = question["patient"]["id"]
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}/data"))
    update_result, form = page.locator("#update-result"), page.locator("#patient")

    def open_patient(patient_id):
        page.get_by_label("Id", exact=True).fill(patient_id)
        page.get_by_role("button", name="Open").click()

    open_patient(query_id)
    form.get_by_label("age").fill("71.5")
    form.get_by_role("button", name="Save").click()
    expect(update_result).to_contain_text("1 patient corrected")
    expect(page.locator("#outdated")).to_contain_text(f"The findings of {query_id} were corrected")
    assert_accessible(page)

    page.get_by_role("button", name="Add a patient").click()
    form.get_by_label("patient_id").fill("P001")
    form.get_by_role("button", name="Save").click()
    expect(form.get_by_role("alert")).to_contain_text("already has a patient 'P001'")
    form.get_by_label("patient_id").fill("<b>new</b>")
    form.get_by_label("age").fill("64")
    form.get_by_role("button", name="Save").click()
    expect(update_result).to_contain_text("The new id is <b>new</b>")

    outcomes = {"name": "outcomes.csv", "mimeType": "text/csv", "buffer": b"patient_id;outcome\nP050;ill\nP051;well\n"}
    page.locator("input[type=file]").set_input_files(outcomes)
    expect(page.locator("#rows-preview")).to_contain_text("2 outcomes to be recorded")
    page.get_by_role("button", name="Apply these changes").click()
    expect(update_result).to_contain_text("2 outcomes recorded")

    page.get_by_label("bmi is known at prediction").uncheck()
    page.get_by_role("button", name="Save and rebuild").click()
    expect(update_result).to_contain_text("The plan is saved")

    open_patient("P002")
    form.get_by_role("button", name="Erase this patient").click()
    page.get_by_role("button", name="Erase for good").click()
    expect(update_result).to_contain_text("Erased P002. The cohort has 60 patients.")
    expect(update_result).to_contain_text("The risks are up to date")
    risks = admin.get_risks(cohort)
    assert "P002" not in set(risks.patient_id)
    assert set(risks.query("patient_id in ('P050', 'P051')").basis) == {"known"}
    assert "bmi" not in [column["name"] for column in assert_success(admin.get(f"/cohorts/{cohort}/schema"))["columns"]]
