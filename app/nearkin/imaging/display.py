"""Preparation of a scan for display: resampling to the shared frame, intensity windowing and storage."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import linalg, ndimage

from nearkin.imaging.frame import DEFAULT_WHITE, FRAME_CENTER, FRAME_SIZE, VIEWS
from nearkin.imaging.slices import DisplayVolume
from nearkin.imaging.volume import Matrix, Volume, Voxels, build_grid_affine, load_volume, save_volume, transform_points

_TOP_TO_CENTER_MM = 85  # maximum distance from the top of the head down to the frame's center
_HEAD_WIDTH_MM = (100, 260)  # range of widths accepted as a head
_MAX_TEMPLATE_OFFSET_MM = 12  # a head centered within this distance of the template's is displayed in MNI coordinates


def store_scan(volume: Volume, directory: Path) -> None:
    """Write the de-identified scan and its display volume to `directory`, creating it if necessary."""
    directory.mkdir(parents=True, exist_ok=True)
    save_volume(volume, directory / "scan.nii.gz")
    prepare_display(volume).save_files(directory)


def load_scan(directory: Path) -> Volume:
    """Load the volume that `store_scan` wrote to `directory`."""
    return load_volume(directory / "scan.nii.gz")


def prepare_display(volume: Volume, template_to_scan: Matrix | None = None) -> DisplayVolume:
    """Return `volume` resampled to the display frame and windowed to 8 bits.

    Only the rigid part of `template_to_scan` is applied, so the anatomy is never scaled or sheared.
    """
    frame_to_scan = (
        _compute_frame_transform(volume)
        if template_to_scan is None
        else _compute_rigid_frame_transform(template_to_scan)
    )
    black, white = compute_default_window(volume)
    frame_volume = replace(volume, affine=np.linalg.solve(frame_to_scan, volume.affine)).downsample_voxels(1.0)
    spacing, anchor = frame_volume.spacing, frame_volume.affine[:3, 3]  # the native grid needs no interpolation
    if frame_volume.is_oblique or spacing.min() < 0.99:
        spacing, anchor = np.full(3, 1.0 if spacing.min() < 2 else 1.5), np.zeros(3)
    half_extent = np.array(FRAME_SIZE) / 2 + 1
    start_index = np.floor((-half_extent - anchor) / spacing).astype(int)
    shape = tuple(np.ceil((half_extent - anchor) / spacing).astype(int) - start_index + 1)
    origin = anchor + start_index * spacing
    if np.allclose(frame_volume.affine, build_grid_affine(spacing, anchor), atol=1e-4):
        voxels = _crop_voxels(frame_volume.voxels, start_index, shape, black)
    else:
        voxels = frame_volume.resample_voxels(build_grid_affine(spacing, origin), shape, fill_value=black)
    levels = np.clip((voxels - black) * (DEFAULT_WHITE / (white - black)) + 0.5, 0, 255).astype(np.uint8, order="F")
    return DisplayVolume(levels, tuple(origin.tolist()), tuple(spacing.tolist()), volume.oriented)


def compute_default_window(volume: Volume) -> tuple[float, float]:
    """Return the intensities displayed as black and white.

    Both are percentile-based, so outliers do not affect them. White is at least 1.6 times the median tissue intensity,
    measured from black.
    """
    values = volume.voxels.ravel(order="F")
    values = values[:: max(1, values.size // 200_000) | 1]
    if values.min() == values.max():  # the subsample missed every voxel of a sparse image
        values = volume.voxels.ravel(order="F")
    low, median = np.percentile(values, [2, 50])
    black = 0.0 if low < 0 <= median and -low < 0.2 * values.max() else float(low)  # small negative values are ringing
    foreground = values[values > black] - black
    if not foreground.size or foreground.min() == foreground.max():  # a binary image, such as a mask
        return float(values.min()), float(values.max())
    tissue = foreground[foreground >= 0.15 * np.percentile(foreground, 98)]
    return black, black + float(max(np.percentile(tissue, 99.5), 1.6 * np.median(tissue)))


def estimate_head_center(volume: Volume) -> Matrix | None:
    """Return the head's center (3,) in world mm, or None if the largest connected component is not head-sized.

    The height is measured from the top of the head, so it does not depend on how much of the neck was scanned.
    """
    coarse_volume = volume.downsample_voxels(4.0)
    black, white = compute_default_window(coarse_volume)
    components, component_count = ndimage.label(coarse_volume.voxels > black + 0.12 * (white - black))
    if not component_count:
        return None
    points = transform_points(
        coarse_volume.affine, np.argwhere(components == np.bincount(components.ravel())[1:].argmax() + 1)
    )
    top, bottom = points[:, 2].max(), points[:, 2].min()
    height = max((top + bottom) / 2, top - _TOP_TO_CENTER_MM)
    upper_points = points[points[:, 2] >= height, :2]
    low, high = upper_points.min(axis=0), upper_points.max(axis=0)
    if (high - low).min() < _HEAD_WIDTH_MM[0] or (high - low).max() > _HEAD_WIDTH_MM[1]:
        return None
    return np.array([*(low + high) / 2, height])


def _compute_frame_transform(volume: Volume) -> Matrix:
    """Return the affine from frame pixels to world mm, centered on the template, the head or the field of view."""
    center, bounds = estimate_head_center(volume), volume.bounds
    covers_template = ((bounds[0] < FRAME_CENTER) & (bounds[1] > FRAME_CENTER)).all()
    if volume.claims_template and covers_template and np.ptp(bounds, axis=0).max() >= _HEAD_WIDTH_MM[0]:
        return build_grid_affine(1, FRAME_CENTER)
    if center is None:
        slice_ranges = [view.steps for view in sorted(VIEWS.values(), key=lambda view: view.through_axis)]
        return build_grid_affine((np.ptp(bounds, axis=0) / slice_ranges).max(), bounds.mean(axis=0))
    if not volume.is_oblique and np.linalg.norm(center - FRAME_CENTER) < _MAX_TEMPLATE_OFFSET_MM:
        return build_grid_affine(1, FRAME_CENTER)
    corner = volume.affine[:3, 3]
    # an integer shift avoids interpolating 1 mm scans
    return build_grid_affine(1, corner + np.round(center - corner + 1e-3))


def _compute_rigid_frame_transform(template_to_scan: Matrix) -> Matrix:
    transform = build_grid_affine(1, transform_points(template_to_scan, np.array(FRAME_CENTER)))
    transform[:3, :3] = linalg.polar(template_to_scan[:3, :3])[0]
    return transform


def _crop_voxels(voxels: Voxels, start_index: np.ndarray, shape: tuple[int, ...], fill_value: float) -> Voxels:
    """Return the subarray of `shape` at `start_index`, padded with `fill_value` where it is out of bounds."""
    box = np.full(shape, fill_value, np.float32, order="F")
    start, stop = np.clip(start_index, 0, voxels.shape), np.clip(start_index + shape, 0, voxels.shape)
    source = tuple(map(slice, start, stop, strict=True))
    box[tuple(map(slice, start - start_index, stop - start_index, strict=True))] = voxels[source]
    return box
