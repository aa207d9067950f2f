from playwright.sync_api import expect

from nearkin.services.imaging import storage
from tests.browser.accessibility import assert_accessible
from tests.imaging.samples import build_hemisphere_atlas, build_outcome_table, generate_gray_matter_scan
from tests.support import assert_success


def test_imaging_page_uploads_directory_aligns_flagged_scan_and_saves_settings(
    server, admin, open_page, tmp_path, monkeypatch
):
    monkeypatch.setattr(storage, "REBUILD_DELAY_SECONDS", 0)
    cohort = admin.build_cohort(build_outcome_table(4, known_count=3))
    for patient_index in (0, 1, 2, 44):
        (directory := tmp_path / "study" / f"P{patient_index}").mkdir(parents=True)
        (directory / "grey.nii").write_bytes(generate_gray_matter_scan(patient_index, 25 * (patient_index == 2)))
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort}/scans"))

    page.get_by_label("Choose a BIDS or DICOM folder").set_input_files(tmp_path / "study")
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_role("heading", name="1 scan to review")).to_be_visible()
    expect(page.get_by_role("row", name="study/P44/grey.nii")).to_contain_text("no id of this cohort")
    expect(page.locator("#flagged img")).to_have_js_property("naturalWidth", 616)
    assert_accessible(page)

    page.get_by_role("button", name="Align it").click()
    expect(page.locator(".gallery .badge")).to_have_text(["Measured"] * 3)
    expect(page.locator("#scan-progress")).to_be_hidden()

    page.get_by_label("Plane").select_option("sagittal")
    expect(page.locator(".initial-view .preview span")).to_have_text(["A", "P"])
    page.get_by_role("combobox", name="Regions").select_option("new")
    for label, content in zip(("Label image", "Table of labels"), build_hemisphere_atlas(), strict=True):
        page.get_by_label(label).set_input_files({"name": "atlas", "mimeType": "text/plain", "buffer": content})
    page.get_by_role("button", name="Save settings").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    admin.wait_for_build(cohort)
    assert assert_success(admin.get(f"/cohorts/{cohort}/settings"))["scans"]["view"]["plane"] == "sagittal"
    assert len(assert_success(admin.get(f"/cohorts/{cohort}/schema"))["columns"]) == 2
