"""Admin forms preserve unsaved input, detect concurrent changes, and write only after confirmation."""

import pytest
from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.concepts.uploads import generate_nested_records, upload_records
from tests.events.samples import generate_records
from tests.support import assert_success, generate_cohort_table


@pytest.fixture
def cohort_path(admin):
    return f"/cohorts/{admin.build_cohort(generate_cohort_table(70), method='paper')}"


@pytest.fixture
def open_admin_page(server, open_page):
    return lambda path: open_page(server.create_sign_in_link("admin", "admin", next_path=path))


def type_text(field, text):
    field.click()
    field.press("Control+a")
    field.page.keyboard.type(text)


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def set_csv_files(page, **tables):
    files = [
        {"name": f"{name}.csv", "mimeType": "text/csv", "buffer": table.to_csv(index=False).encode()}
        for name, table in tables.items()
    ]
    page.locator("input[type=file]").first.set_input_files(files)


def wait_for_preview(page):
    expect(page.locator("#plan-status")).to_contain_text("compared")


def record_writes(page):
    """Return a list that collects the URLs of the page's subsequent write requests."""
    urls = []
    page.on(
        "request",
        lambda request: (
            request.method != "GET"
            and "preview" not in request.url
            and "dry_run" not in request.url
            and urls.append(request.url)
        ),
    )
    return urls


@pytest.mark.parametrize(
    ("column", "labels", "first_text", "fragments", "expected"),
    [
        ("age", ("Least age", "Greatest age"), "40", ("6", "5"), "65"),
        ("age", ("Least age", "Greatest age"), "40", ("65.", "5"), "65.5"),
        ("visit", ("Least visit", "Greatest visit"), "01052020", ("02", "032020"), "2020-02-03"),
        ("age", ("Least age", "Codes for missing of bmi"), "40", ("0;", " 99"), "0; 99"),
        ("age", ("Least age", "Time horizon"), "40", ("5 ye", "ars"), "5 years"),
    ],
)
def test_plan_editor_preserves_caret_after_render(open_admin_page, column, labels, first_text, fragments, expected):
    page = open_admin_page("/upload")
    set_csv_files(
        page,
        cohort=generate_cohort_table().assign(visit=[f"2020-{1 + row % 3:02}-{1 + row % 28:02}" for row in range(60)]),
    )
    page.get_by_label("Add a filter").select_option(column)
    first_field, second_field = map(page.get_by_label, labels)
    first_field.focus()
    page.keyboard.type(first_text)
    if labels[1] == "Greatest age":
        page.keyboard.press("Tab")
    else:
        second_field.focus()
    page.keyboard.type(fragments[0])
    wait_for_preview(page)
    page.keyboard.type(fragments[1])
    expect(second_field).to_have_value(expected)


def test_plan_editor_merges_remote_changes_without_restoring_erased_id(admin, cohort_path, open_admin_page):
    plan = assert_success(admin.get(f"{cohort_path}/plan"))
    id_filter = {"column": "patient_id", "action": "drop", "values": ["P030", "P031"]}
    assert_success(admin.put(f"{cohort_path}/plan", json=plan | {"filters": [id_filter]}))
    page = open_admin_page(f"{cohort_path}/data")
    type_text(page.get_by_label("Label of age"), "Age at entry")
    type_text(page.get_by_label("Values of patient_id"), "P030; P031; P032")
    age_filter = {"column": "age", "action": "keep", "minimum": 40}
    assert_success(admin.put(f"{cohort_path}/plan", json=plan | {"filters": [id_filter, age_filter]}))
    assert_success(admin.post(f"{cohort_path}/erasures", json={"patient_id": "P030"}))
    remote_plan = assert_success(admin.get(f"{cohort_path}/plan"))

    click_button(page, "Save and rebuild")
    expect(page.locator("#plan-form")).to_contain_text("Nothing was saved")
    wait_for_preview(page)
    expect(page.locator("#plan-form")).to_contain_text("filters")
    assert assert_success(admin.get(f"{cohort_path}/plan")) == remote_plan
    expect(page.get_by_label("Least age")).to_have_value("40")
    click_button(page, "Save and rebuild")
    expect(page.locator("#update-result")).to_contain_text("The plan is saved")
    saved_plan = assert_success(admin.get(f"{cohort_path}/plan"))
    assert saved_plan["filters"] == [id_filter | {"values": ["P031", "P032"]}, age_filter]
    assert saved_plan["columns"] == {"age": {"label": "Age at entry"}}

    # An erasure in this tab keeps unsaved edits, and a concurrent row update is not a conflict.
    type_text(page.get_by_label("Unit of age"), "years")
    type_text(page.get_by_label("Values of patient_id"), "P031; P032; P033")
    type_text(page.get_by_label("Id", exact=True), "P033\n")
    click_button(page, "Erase this patient…")
    click_button(page, "Erase for good")
    expect(page.get_by_label("Values of patient_id")).to_have_value("P031; P032")
    assert_success(admin.post(f"{cohort_path}/rows", json={"patients": [{"patient_id": "P001", "bmi": 31}]}))
    click_button(page, "Save and rebuild")
    expect(page.locator("#update-result")).to_contain_text("The plan is saved")
    assert assert_success(admin.get(f"{cohort_path}/plan")) == saved_plan | {
        "columns": {"age": {"label": "Age at entry", "unit": "years"}}
    }


def test_row_editor_reports_concurrent_update_or_erasure(admin, cohort_path, open_admin_page):
    page = open_admin_page(f"{cohort_path}/data?patient=P001")
    dialog = page.locator("#patient")
    type_text(dialog.get_by_label("age"), "71")
    assert_success(admin.post(f"{cohort_path}/rows", json={"patients": [{"patient_id": "P001", "age": 33, "bmi": 19}]}))
    click_button(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("age is now 33")
    click_button(dialog, "Save")
    expect(page.locator("#update-result")).to_contain_text("1 patient corrected")
    values = {
        cell["column"]: cell["value"]
        for cell in assert_success(admin.get(f"{cohort_path}/row?patient_id=P001"))["cells"]
    }
    assert (values["age"], values["bmi"]) == (71, 19)

    type_text(page.get_by_label("Id", exact=True), "P002\n")
    for column in ("age", "glucose", "bmi", "smoking"):
        type_text(dialog.get_by_label(column), "50")
    assert_success(admin.post(f"{cohort_path}/erasures", json={"patient_id": "P002"}))
    click_button(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("erased")
    assert admin.get(f"{cohort_path}/row?patient_id=P002").status_code == 404


def test_settings_form_saves_atomically_and_preserves_concurrent_changes(admin, cohort_path, open_admin_page):
    page = open_admin_page(f"{cohort_path}/settings")
    type_text(page.get_by_label("Cohort name"), " ")
    type_text(page.get_by_label("Instructions"), "Local instructions")
    click_button(page, "Save settings")
    expect(page.get_by_role("alert")).to_contain_text("name")
    assert assert_success(admin.get(f"{cohort_path}/settings"))["instructions"] == ""

    remote_settings = {
        "instructions": "Remote instructions",
        "source": "Registry",
        "outcomes": {"outcome": {"adverse": "ill"}},
    }
    assert_success(admin.patch(f"{cohort_path}/settings", json=remote_settings))
    type_text(page.get_by_label("Cohort name"), "Renamed")
    type_text(page.get_by_label("Time horizon"), "5 years")
    click_button(page, "Save settings")
    expect(page.get_by_role("alert")).to_contain_text('instructions is now "Remote instructions".')
    assert assert_success(admin.get(cohort_path))["name"] == "Synthetic"
    click_button(page, "Save settings")
    expect(page.get_by_role("heading", name="Renamed")).to_be_visible()
    settings = assert_success(admin.get(f"{cohort_path}/settings"))
    assert (settings["instructions"], settings["source"]) == ("Local instructions", "Registry")
    assert settings["outcomes"] == {"outcome": {"adverse": "ill", "horizon": "5 years", "prevalence": None}}


def test_file_update_preview_lists_replaced_outcomes(admin, cohort_path, open_admin_page):
    page = open_admin_page(f"{cohort_path}/data")
    set_csv_files(page, outcomes=generate_cohort_table().loc[[0, 50], ["patient_id"]].assign(outcome="well"))
    preview = page.locator("#rows-preview")
    expect(preview).to_contain_text("1 outcome to be recorded, 1 known outcome to be replaced")
    expect(preview.get_by_role("row", name="P000").get_by_role("cell")).to_have_text(["outcome", "ill", "well"])
    assert_accessible(page)
    assert_success(admin.post(f"{cohort_path}/rows", json={"patients": [{"patient_id": "P050", "outcome": "ill"}]}))
    click_button(page, "Apply these changes")
    expect(preview).to_contain_text("2 known outcomes to be replaced")
    expect(page.locator("#rows-file")).to_contain_text("Nothing was saved")
    click_button(page, "Apply these changes")
    expect(page.locator("#update-result")).to_contain_text("2 known outcomes replaced")


def test_events_tab_requires_confirmation_and_preserves_concurrent_settings(admin, open_admin_page):
    patients, events = generate_nested_records(200)
    cohort_path = f"/cohorts/{upload_records(admin, patients, events)}"
    page = open_admin_page(f"{cohort_path}/events")
    write_urls = record_writes(page)
    patient_id = patients.patient_id[0]
    set_csv_files(page, patients=patients[:1], events=events[events.patient_id == patient_id][:1])
    expect(page.locator("#event-upload-result")).to_contain_text(f"Events to be replaced: {patient_id}")
    expect(page.locator("#event-upload-result")).to_contain_text("to be removed")
    assert not write_urls
    click_button(page, "Apply these changes")
    expect(page.locator("#event-upload-result")).to_contain_text(f"Events replaced: {patient_id}")
    assert len(write_urls) == 1

    event_settings = assert_success(admin.get(f"{cohort_path}/settings"))["events"] | {"most_codes": 12}
    assert_success(admin.patch(f"{cohort_path}/settings", json={"events": event_settings}))
    type_text(page.get_by_label("Until"), "3\n")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert assert_success(admin.get(f"{cohort_path}/settings"))["events"] == event_settings | {"until_days": 3}


@pytest.mark.parametrize("form", ["records", "table", "scans", "erasure"])
def test_enter_key_does_not_submit_upload_or_erasure_form(request, open_admin_page, form):
    if form == "records":
        page = open_admin_page("/upload/events")
        set_csv_files(page, **dict(zip(("patients", "events"), generate_records(120), strict=True)))
        type_text(page.get_by_label("Cohort name"), "Synthetic")
        field = page.get_by_label("Records must reach back")
    elif form == "table":
        page = open_admin_page("/upload")
        set_csv_files(page, cohort=generate_cohort_table())
        field = page.get_by_label("Cohort name")
    elif form == "scans":
        page = open_admin_page(f"{request.getfixturevalue('cohort_path')}/scans")
        set_csv_files(page, scan=generate_cohort_table())
        field = page.locator("#scan-upload [name=modality]")
    else:
        table = generate_cohort_table().assign(person_id=[f"person {row // 2}" for row in range(60)])
        cohort_id = request.getfixturevalue("admin").build_cohort(
            table, method="paper", form={"plan": '{"group_column": "person_id"}'}
        )
        page = open_admin_page(f"/cohorts/{cohort_id}/data?patient=P001")
        click_button(page, "Erase this patient…")
        field = page.locator("[name=whole_person]")
    expect(field).to_be_visible()
    page.evaluate("addEventListener('submit', () => (window.isSubmitted = true), { capture: true })")
    field.press("Enter")
    assert page.evaluate("window.isSubmitted") is None
