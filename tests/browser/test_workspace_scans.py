"""The scan viewer, verified against rendered pixels."""

import io

import nibabel
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.browser.workspace import WorkspacePage
from tests.support import assert_success, generate_cohort_table


def build_asymmetric_scan(is_oriented=True):
    """Return a NIfTI file of a cuboid whose intensity is higher on the patient's left."""
    voxels = np.zeros((24, 28, 24), dtype=np.float32)
    voxels[2:12, 2:-2, 2:-2], voxels[12:-2, 2:-2, 2:-2] = 100, 50
    affine = nibabel.affines.from_matvec(8 * np.eye(3), [-92, -126, -82])
    return nibabel.Nifti1Image(voxels, affine if is_oriented else None).to_bytes()


def sample_gray_levels(scan):
    """Return the gray levels of one pixel in the frame's left half and one in its right half."""
    image = Image.open(io.BytesIO(scan.screenshot())).convert("L")
    return [image.getpixel((image.width * tenths // 10, image.height // 2)) for tenths in (3, 7)]


def read_side_labels(scan):
    return "".join(scan.locator(".side").all_text_contents())


def test_viewer_controls_update_all_cards_with_correct_orientation_labels(server, admin, open_page):
    cohort = admin.build_cohort(
        generate_cohort_table(4, 4), scans={"view": {"plane": "coronal", "position": 0.4, "modality": "T1"}}
    )
    for patient, modality, is_oriented in [(0, "T1", True), (0, "FLAIR", True), (1, "T1", True), (2, "T1", False)]:
        scan = {"file": ("scan.nii", build_asymmetric_scan(is_oriented))}
        assert_success(admin.put(f"/cohorts/{cohort}/patients/P00{patient}/scans/{modality}", files=scan))
    question = admin.get_next_question(cohort)
    alias_by_id = {card["id"]: card["alias"] for card in [question["patient"], *question["neighbors"]]}
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page = workspace.page
    scan, _, unoriented_scan, missing_scan = (
        page.locator(f"#board [data-scan='{alias_by_id[f'P00{index}']}']") for index in range(4)
    )

    def expect_slice(view, card_count=3, container_selector="#board"):
        expect(page.locator(f"{container_selector} [data-slice='{view}']")).to_have_count(card_count)

    expect_slice("T1 coronal 72")
    low_level, high_level = sample_gray_levels(scan)
    assert (read_side_labels(scan), low_level) == ("RLSI", pytest.approx(high_level / 2, abs=4))
    assert (read_side_labels(unoriented_scan), unoriented_scan.inner_text()) == ("", "Orientation unknown")
    assert missing_scan.inner_text() == "No T1 scan"
    page.get_by_role("button", name="Radiological").click()
    assert (read_side_labels(scan), sample_gray_levels(scan)) == ("LRSI", [high_level, low_level])
    assert_accessible(page)

    for width, level in [(0.6, 0.6), (1.6, 0.6)]:
        page.get_by_label("Window").fill(str(width))
        page.get_by_label("Level").fill(str(level))
        expected_levels = np.clip((np.array([high_level, low_level]) / 255 - level) / width + 0.5, 0, 1) * 255
        assert sample_gray_levels(scan) == pytest.approx(expected_levels, abs=5)

    page.get_by_role("button", name="Axial").click()
    scan.hover()
    page.mouse.wheel(0, -120)
    expect_slice("T1 axial 81")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("m")
    expect_slice("FLAIR axial 82", card_count=1)
    page.keyboard.type("vp+")
    expect_slice("T1 sagittal 80")
    assert read_side_labels(scan) == "APSI"
    assert scan.locator("canvas").bounding_box()["width"] == pytest.approx(1.25 * scan.bounding_box()["width"], abs=1)

    [compared_alias, *_] = [alias for alias in workspace.aliases if alias in (alias_by_id["P000"], alias_by_id["P001"])]
    workspace.get_card(compared_alias).get_by_label("Compare side by side").click()
    page.keyboard.press("ArrowDown")
    enlarged_scan = page.locator(f"#comparison-body [data-scan='{compared_alias}']")
    expect(enlarged_scan).to_have_attribute("data-slice", "T1 sagittal 79")
    assert enlarged_scan.bounding_box()["width"] > 400
    page.keyboard.press("1")
    page.keyboard.press("Escape")
    assert (workspace.aliases[0], workspace.ranks[0]) == (compared_alias, "1")

    page.context.set_offline(True)
    page.get_by_label("Slice", exact=True).fill("20")
    expect(scan).to_have_text("Could not be loaded")
