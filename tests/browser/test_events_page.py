from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.events.samples import CODE_NAMES_CSV, generate_records, to_bytes
from tests.support import assert_success


def build_csv_files(**tables):
    return [{"name": f"{name}.csv", "mimeType": "text/csv", "buffer": to_bytes(rows)} for name, rows in tables.items()]


def test_event_pages_create_cohort_update_window_and_add_patients(server, admin, open_page):
    patients, events = generate_records(120)
    page = open_page(server.create_sign_in_link("admin", "admin", next_path="/upload/events"))
    files = build_csv_files(patients=patients, log=events.rename(columns={"date": "at"}), names=CODE_NAMES_CSV)
    page.get_by_label("Choose files or a zip").set_input_files(files)
    expect(page.get_by_role("alert").first).to_contain_text("No file is known to hold events")
    log = page.get_by_role("row", name="log.csv")
    log.get_by_role("combobox", name="Holds").select_option("events")
    for field, column in {"Time": "at", "Code": "code", "Kind": "kind", "Value": "value"}.items():
        log.get_by_role("combobox", name=field, exact=True).select_option(column)
    page.get_by_role("button", name="Read again").click()
    expect(page.get_by_text("Event tables: 120 patients, 1,680 events, 18 codes")).to_be_visible()

    page.get_by_role("checkbox", name="discharged_to").check()
    preview = page.get_by_role("complementary", name="Preview")
    expect(preview).to_contain_text("'discharged_to' is held out")
    page.get_by_role("checkbox", name="discharged_to").uncheck()

    page.get_by_role("radio", name="Exposure").check()
    expect(preview).to_contain_text("Choose the codes of the exposure")
    page.get_by_role("searchbox", name="Exposure").fill("warf")
    page.get_by_role("button", name="Warfarin").click()
    page.get_by_role("searchbox", name="Outcome").fill("asthma")
    expect(page.get_by_role("button", name="Asthma <b>")).to_be_visible()
    page.keyboard.press("Enter")
    page.get_by_label("Within").fill("300")
    exposed_count = events.patient_id[events.code == "RX0"].nunique()
    expect(preview.get_by_role("row", name="Never had the exposure")).to_contain_text(f"− {120 - exposed_count}")
    expect(page.locator("#preview")).to_have_attribute("aria-busy", "false")
    assert_accessible(page)
    page.get_by_label("Cohort name").fill("Synthetic")
    page.get_by_role("button", name="Build cohort").click()
    page.wait_for_url("**/cohorts/*")
    cohort = page.url.rpartition("/")[2]
    admin.wait_for_build(cohort)

    page.goto(f"{server.root_url}/cohorts/{cohort}/events")
    expect(page.get_by_text("their first Warfarin. A case has Asthma <b> within 300 days")).to_be_visible()
    assert_accessible(page)
    page.get_by_role("button", name="The last year").click()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert assert_success(admin.get(f"/cohorts/{cohort}/settings"))["events"]["from_days"] == 365

    initial_patient_count = assert_success(admin.get(f"/cohorts/{cohort}"))["patients"]
    patients, events = generate_records(20, seed=1, first_number=200)
    files = build_csv_files(patients=patients, log=events.rename(columns={"date": "at"}))
    page.get_by_label("Choose files or a zip").set_input_files(files)
    page.get_by_role("button", name="Apply these changes").click()
    expect(page.get_by_text("patients added")).to_be_visible()
    added_count = assert_success(admin.get(f"/cohorts/{cohort}"))["patients"] - initial_patient_count
    expect(page.get_by_text(f"{added_count} patients added")).to_be_visible()
