"""Uploading an unprepared workbook, and resolving its warnings in the plan editor."""

import io

import numpy as np
import xlsxwriter
from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.support import assert_success, generate_cohort_table

INJECTION_TEXT = "<img src=x onerror=alert(1)>"


def build_workbook():
    table = generate_cohort_table(120, known_count=100).assign(
        constructor=np.arange(120) % 7, cost=np.arange(120) % 50 * 9.5
    )
    table[INJECTION_TEXT] = np.where(np.arange(120) % 3 == 0, "=1+1", "<script>")
    table.loc[[1, 2, 4], "outcome"] = "recovered"
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"strings_to_formulas": False}) as workbook:
        for name, rows in (("Pilot", table[:60]), ("Main study", table)):
            sheet = workbook.add_worksheet(name)
            sheet.write(0, 0, "Ward audit")
            for row_index, row in enumerate([rows.columns, *rows.astype(object).fillna("").to_numpy()], start=2):
                sheet.write_row(row_index, 0, row)
    return {"name": "audit.xlsx", "mimeType": "application/octet-stream", "buffer": buffer.getvalue()}


def test_upload_page_applies_all_plan_edits_to_cohort(server, admin, open_page):
    page = open_page(server.create_sign_in_link("admin", "admin", next_path="/upload"))
    page.locator("input[type=file]").set_input_files(build_workbook())
    expect(page.get_by_role("alert").first).to_contain_text("each hold a table")
    page.get_by_label("Sheet").select_option("Main study")
    status = page.locator("#plan-status")
    expect(status).to_have_text("120 patients · 6 columns compared · 1 held out · 3 to check")
    expect(page.get_by_text("1 line skipped")).to_be_visible()
    expect(page.get_by_role("listitem", name=INJECTION_TEXT)).to_contain_text("is held out")

    page.get_by_role("listitem", name="cost").get_by_role("button", name="Known only later").click()
    expect(status).to_contain_text("5 columns compared")
    page.get_by_role("button", name="Merge levels").click()
    page.get_by_label("recovered (3)").fill("well")
    page.get_by_label("Label of bmi").fill("Body mass")
    expect(status).to_contain_text("1 to check")
    expect(page.get_by_label("Label of bmi")).to_be_focused()  # a new preview does not interrupt typing
    page.get_by_label("Use of constructor").select_option("display")
    page.get_by_label("Add a filter").select_option("smoking")
    page.get_by_role("checkbox", name="current").check()
    included_count = (generate_cohort_table(120).smoking != "current").sum()
    expect(page.get_by_text(f"Excludes {120 - included_count}, leaves {included_count}")).to_be_visible()
    page.get_by_label("Adverse level").select_option("ill")
    assert_accessible(page)
    page.get_by_role("button", name="Build cohort").click()
    page.wait_for_url("**/cohorts/*")

    [cohort] = assert_success(admin.get("/cohorts"))
    admin.wait_for_build(cohort["id"])
    schema = assert_success(admin.get(f"/cohorts/{cohort['id']}/schema"))
    assert (cohort["name"], cohort["patients"], cohort["held_out"]) == ("audit", included_count, [INJECTION_TEXT])
    assert [column["label"] for column in schema["columns"]] == ["age", "glucose", "Body mass", "smoking"]
    assert [column["name"] for column in schema["displayed"]] == ["constructor"]
    assert [(outcome["levels"], outcome["adverse"]) for outcome in schema["outcomes"]] == [(["ill", "well"], "ill")]
