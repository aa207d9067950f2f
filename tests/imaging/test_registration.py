import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

from nearkin.imaging.display import prepare_display
from nearkin.imaging.registration import compute_mean_displacement_mm
from nearkin.imaging.registration_check import register_scan, render_overlay_png
from nearkin.imaging.template import load_template
from nearkin.imaging.volume import Volume, build_grid_affine


def generate_random_affine(seed):
    rng = np.random.default_rng(seed)
    transform = build_grid_affine(rng.uniform(0.83, 1.0, 3), rng.uniform(-40, 40, 3))
    transform[:3, :3] = (
        Rotation.from_euler("xyz", rng.uniform(-20, 20, 3), degrees=True).as_matrix() @ transform[:3, :3]
    )
    return transform


@pytest.fixture(scope="module")
def scans(synthetic_scans):
    mni = load_template()
    distance_mm = ndimage.distance_transform_edt(~mni.brain, sampling=2)
    scalp = (distance_mm > 7) & (distance_mm < 13)
    head = Volume((0.5 * mni.gray + 0.4 * mni.white + scalp).astype(np.float32), mni.affine)
    return synthetic_scans | {"grey matter": Volume(mni.gray, mni.affine), "whole head": head}


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["T1", "FLAIR", "grey matter", "whole head"])))
def test_register_scan_detects_and_recovers_known_transform(seed, kind, scans):
    transformed_scan = replace(scans[kind], affine=generate_random_affine(seed) @ scans[kind].affine)
    assert register_scan(scans[kind], "keep").problem is None
    assert "not aligned" in register_scan(transformed_scan, "refine").problem
    registration = register_scan(transformed_scan, "search")
    assert registration.problem is None
    assert compute_mean_displacement_mm(registration.template_to_scan, generate_random_affine(seed)) < 2


def test_small_offset_is_corrected_only_in_refine_mode(scans):
    shift = build_grid_affine(1, (3, 0, -2))
    shifted = replace(scans["grey matter"], affine=shift @ scans["grey matter"].affine)
    np.testing.assert_array_equal(register_scan(shifted, "keep").template_to_scan, np.eye(4))
    assert compute_mean_displacement_mm(register_scan(shifted, "refine").template_to_scan, shift) < 0.5


@pytest.mark.parametrize(
    ("corrupt_scan", "message"),
    [
        (lambda scan: replace(scan, voxels=scan.voxels[:, :, ::-1]), "failed to align"),
        (lambda scan: replace(scan, voxels=(scan.voxels > 0).astype(np.float32)), "failed to align"),
        (lambda scan: replace(scan, voxels=scan.voxels[:, :, 45:70]), "too small a part"),
        (lambda scan: replace(scan, voxels=scan.voxels[50:53, 60:63, 50:53]), "too small a part"),
        (lambda scan: replace(scan, oriented=False), "which side is left"),
    ],
)
def test_register_scan_flags_unusable_scan_and_renders_overlay(corrupt_scan, message, synthetic_scans):
    scan = corrupt_scan(synthetic_scans["T1"])
    registration = register_scan(scan, "search")
    assert message in registration.problem
    pixels = np.asarray(Image.open(io.BytesIO(render_overlay_png(scan, registration.template_to_scan)))).astype(int)
    assert (pixels[..., 0] - pixels[..., 2] > 200).sum() > 1000  # the brain's outline


def test_prepare_display_applies_rotation_without_scaling(synthetic_scans):
    scan, transform = synthetic_scans["T1"].downsample_voxels(3), generate_random_affine(0)
    transformed_scan = replace(scan, affine=transform @ scan.affine)
    upright, original = (
        np.asarray(display.render_slice("axial", 0.5))
        for display in (prepare_display(transformed_scan, transform), prepare_display(scan))
    )
    size_ratio = np.ptp(np.argwhere(upright > 40), axis=0) / np.ptp(np.argwhere(original > 40), axis=0)
    np.testing.assert_allclose(size_ratio, np.linalg.norm(transform[:3, :3], axis=0)[[1, 0]], atol=0.02)


def test_register_scan_flags_only_misaligned_real_scans(mri_directory, read_paths):
    assert all(
        register_scan(read_paths(path), "refine").problem for path in (mri_directory / "ixi/misaligned").iterdir()
    )
    assert not any(
        register_scan(read_paths(path), "refine").problem for path in sorted(mri_directory.glob("ixi/mni_*/*"))[::30]
    )


def test_registered_real_scans_correlate_with_mni_references(mri_directory, read_paths):
    brain = Volume(load_template().brain.astype(np.float32), load_template().affine)
    for path in (mri_directory / "ixi/native").iterdir():
        scan, reference = read_paths(path), read_paths(mri_directory / "ixi/mni_t1_3mm" / path.name)
        registration = register_scan(scan, "search")
        brain_mask = brain.resample_voxels(reference.affine, reference.voxels.shape) > 0.5
        aligned = scan.resample_voxels(registration.template_to_scan @ reference.affine, reference.voxels.shape)
        assert registration.problem is None
        assert np.corrcoef(aligned[brain_mask], reference.voxels[brain_mask])[0, 1] >= 0.82


def test_register_scan_aligns_real_whole_head_flair(mri_directory, read_paths):
    scan = read_paths(mri_directory / "scans/ms20_FLAIR_raw_oblique.nii.gz")
    assert register_scan(scan, "refine").problem
    assert register_scan(scan, "search").problem is None
