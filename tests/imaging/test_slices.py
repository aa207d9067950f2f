import io
import itertools
import subprocess
import sys
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

from nearkin.core.errors import InputError
from nearkin.imaging.display import prepare_display, store_scan
from nearkin.imaging.frame import DEFAULT_WHITE, VIEWS
from nearkin.imaging.slices import DisplayVolume, render_strip_png
from nearkin.imaging.volume import Volume, build_grid_affine, normalize_volume

MARKER_POSITION = np.array([-30, 20, 35])  # left, anterior and superior of the head's center


def build_rotation(degrees):
    rotation = np.eye(4)
    rotation[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return rotation


def build_phantom(spacing=(3, 3, 3), degrees=(0, 0, 0), center=(100, 50, -70), radius=70):
    """Return a sphere with three bright markers: `MARKER_POSITION` projected onto each central plane."""
    shape = (180 / np.array(spacing)).astype(int)
    to_sphere = build_rotation(degrees) @ build_grid_affine(spacing, -(shape - 1) / 2 * spacing)
    points = np.moveaxis(np.indices(shape), 0, 3) @ to_sphere[:3, :3].T + to_sphere[:3, 3]
    voxels = 100.0 * (np.linalg.norm(points, axis=3) < radius)
    for marker in MARKER_POSITION * (1 - np.eye(3)):
        voxels[np.linalg.norm(points - marker, axis=3) < 9] = 400
    return normalize_volume("phantom", voxels, build_grid_affine(1, center) @ to_sphere, oriented=True)


def compute_marker_offset(pixels):
    """Return the marker's offset in pixels, rightwards and downwards from the image's center."""
    return (np.argwhere(pixels > 200).mean(axis=0) - np.array(pixels.shape) / 2 + 0.5)[::-1]


@pytest.mark.parametrize(
    ("spacing", "degrees"), [((3, 3, 3), (0, 0, 0)), ((1.5, 2, 5), (0, 0, 0)), ((2, 3, 4), (25, -15, 30))]
)
def test_slices_preserve_orientation_and_proportions(spacing, degrees):
    display = prepare_display(build_phantom(spacing, degrees))
    for plane, offset in {"axial": (30, -20), "coronal": (30, -35), "sagittal": (-20, -35)}.items():
        pixels = np.asarray(Image.open(io.BytesIO(display.render_png(plane, 0.5))))
        assert pixels.shape[::-1] == VIEWS[plane].size
        np.testing.assert_allclose(compute_marker_offset(pixels), offset, atol=3)
        np.testing.assert_allclose(np.ptp(np.argwhere(pixels > 32), axis=0), 140, atol=5)
    assert display.get_side_labels("axial") == ("R", "L", "A", "P")
    assert display.get_side_labels("coronal") == ("R", "L", "S", "I")
    assert display.get_side_labels("sagittal") == ("A", "P", "S", "I")


@pytest.mark.parametrize("degrees", [(0, 0, 0), (12, -7, 20)])
def test_all_48_axis_orders_render_identically(degrees, write_scan, read_paths):
    voxels = np.random.default_rng(0).integers(0, 1000, (11, 13, 9)).astype(np.int16)
    image = nibabel.Nifti1Image(voxels, build_rotation(degrees) @ build_grid_affine((11, 12, 14), (-60, -90, -50)))
    orders = list(itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)))
    assert len(orders) == 48
    images = []
    for axes, flips in orders:
        stored = image.as_reoriented(np.column_stack([axes, flips]))
        volume = read_paths(write_scan(np.asarray(stored.dataobj), stored.affine))
        np.testing.assert_array_equal(volume.voxels, voxels)
        np.testing.assert_allclose(volume.affine, image.affine, atol=1e-4)
        if not any(degrees) or len(images) < 4:  # resampling is slow, and the volumes are already known equal
            display = prepare_display(volume)
            images.append(np.concatenate([np.ravel(display.render_slice(plane, 0.4)) for plane in VIEWS]))
    assert np.ptp(images, axis=0).max() <= (1 if any(degrees) else 0)
    assert np.std(images[0]) > 20


def test_real_laterality_markers_match_side_labels_in_both_storage_orders(mri_directory, read_paths, render_pixels):
    first, second = (read_paths(mri_directory / f"scans/avg152T1_{order}_nifti.nii.gz") for order in ("LR", "RL"))
    for plane, position in itertools.product(VIEWS, (0.2, 0.5, 0.77)):
        np.testing.assert_array_equal(render_pixels(first, plane, position), render_pixels(second, plane, position))
    letters, _ = ndimage.label(render_pixels(first) >= 250)
    boxes = sorted(ndimage.find_objects(letters), key=lambda box: box[1].start)
    shapes = [letters[box] > 0 for box in boxes if letters[box].size > 500]
    # The letter R has pixels at its top right, and L does not.
    assert ["R" if shape[:20, -25:].mean() > 0.2 else "L" for shape in shapes] == list(VIEWS["axial"].sides[:2])


def test_side_labels_are_none_for_unreliable_orientation(tmp_path):
    store_scan(replace(build_phantom(), oriented=False), tmp_path)
    assert DisplayVolume.from_directory(tmp_path).get_side_labels("axial") is None


def test_template_slices_correspond_across_grids(synthetic_scans, render_pixels):
    fine = synthetic_scans["T1"]
    affine = build_grid_affine(2, (-101, -131, -60))
    other = Volume(fine.resample_voxels(affine, (95, 120, 90)), affine)
    for plane in VIEWS:
        correlations = [
            np.corrcoef(render_pixels(fine, plane, 0.6).ravel(), render_pixels(other, plane, position).ravel())[0, 1]
            for position in (0.59, 0.6, 0.61)
        ]
        assert correlations[1] == max(correlations) > 0.99


def test_slice_position_increases_towards_superior_anterior_and_right():
    voxels = np.ones((60, 60, 60), np.float32)
    voxels[40:, 40:, 40:] = 2
    display = prepare_display(Volume(voxels + np.indices(voxels.shape).sum(axis=0, dtype=np.float32), np.eye(4)))
    for plane in VIEWS:
        assert np.mean(display.render_slice(plane, 0.8)) > np.mean(display.render_slice(plane, 0.2))
        assert display.render_slice(plane, 0).size == display.render_slice(plane, 1).size


def test_head_centering_ignores_neck_length(render_pixels):
    head = build_phantom(radius=85)
    neck = np.zeros((60, 60, 40), np.float32)
    neck[15:45, 15:45] = 100
    with_neck = Volume(np.dstack([neck, head.voxels]), head.affine @ build_grid_affine(1, (0, 0, -40)))
    np.testing.assert_allclose(
        compute_marker_offset(render_pixels(with_neck, "coronal")),
        compute_marker_offset(render_pixels(head, "coronal")),
        atol=3,
    )


def test_sparse_image_preserves_laterality(render_pixels):
    voxels = np.zeros((20, 20, 20), np.float32)
    voxels[2:5, 8:12, 8:12] = 1
    assert np.argwhere(render_pixels(Volume(voxels, np.eye(4))) > 100)[:, 1].min() > 120


def test_default_window_ignores_outlier_voxels(synthetic_scans, render_pixels):
    spiked = synthetic_scans["T1"].voxels.copy()
    spiked[50:53, 60:63, 20:23] = 1e6
    assert (
        np.abs(
            render_pixels(replace(synthetic_scans["T1"], voxels=spiked)).astype(int)
            - render_pixels(synthetic_scans["T1"])
        ).max()
        <= 2
    )


def test_render_png_equals_strip_with_default_window(synthetic_scans, tmp_path):
    store_scan(synthetic_scans["FLAIR"], tmp_path)
    display = DisplayVolume.from_directory(tmp_path)
    images = display.render_png("axial", 0.6), render_strip_png([display], "axial", 0.6)
    windowed, unwindowed = (np.asarray(Image.open(io.BytesIO(png))) for png in images)
    assert unwindowed.max() > DEFAULT_WHITE
    np.testing.assert_allclose(windowed, np.minimum(unwindowed * (255 / DEFAULT_WHITE), 255), atol=0.5)


@pytest.mark.parametrize("position", [-0.1, 1.1, float("nan")])
def test_render_png_rejects_position_out_of_range(position):
    with pytest.raises(InputError, match="between 0 and 1"):
        prepare_display(build_phantom()).render_png("axial", position)


def test_slices_module_imports_no_heavy_library():
    script = "import sys, nearkin.imaging.slices; print({'nibabel', 'scipy', 'nilearn', 'pydicom'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
