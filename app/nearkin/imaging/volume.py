"""The in-memory form of a scan: voxels and an affine, without identifying metadata."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel import orientations
from numpy.typing import NDArray
from scipy import ndimage

from nearkin.core.errors import InputError, LimitError
from nearkin.imaging.limits import MAX_FIELD_OF_VIEW_MM

Voxels = NDArray[np.floating[Any]]  # single precision
Matrix = NDArray[np.floating[Any]]  # double precision

FWHM_PER_SIGMA = 2.3548  # full width at half maximum of a Gaussian, in standard deviations


@dataclass(frozen=True, eq=False)
class Volume:
    """`voxels` (x, y, z) with a (4, 4) `affine` from voxel indices to RAS world coordinates in mm.

    `oriented` is false if the file's orientation is missing or inconsistent, so that `affine` is a default.
    `claims_template` is whether the header declares MNI space; only the display relies on it.
    """

    voxels: Voxels
    affine: Matrix
    oriented: bool = True
    claims_template: bool = False

    @property
    def spacing(self) -> Matrix:
        """The voxel size along each axis in mm, with shape (3,)."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def is_oblique(self) -> bool:
        """Whether the voxel axes differ in direction from the world axes."""
        return not np.allclose(self.affine[:3, :3] / self.spacing, np.eye(3), atol=1e-4)

    @property
    def bounds(self) -> Matrix:
        """The minimum and maximum world coordinates of the field of view in mm, with shape (2, 3)."""
        corners = np.array(list(itertools.product(*[(-0.5, size - 0.5) for size in self.voxels.shape])))
        world = transform_points(self.affine, corners)
        return np.array([world.min(axis=0), world.max(axis=0)])

    def apply_smoothing(self, fwhm_mm: float) -> Volume:
        """Return the volume convolved with a Gaussian whose full width at half maximum is `fwhm_mm`."""
        return replace(self, voxels=ndimage.gaussian_filter(self.voxels, fwhm_mm / FWHM_PER_SIGMA / self.spacing))

    def downsample_voxels(self, spacing_mm: float) -> Volume:
        """Return the block-averaged volume, using the largest whole-voxel blocks that fit in `spacing_mm`."""
        block = np.clip((spacing_mm / self.spacing + 0.01).astype(int), 1, self.voxels.shape)
        voxels = self.voxels
        for axis, length in enumerate(block):
            if length > 1:
                layers = np.moveaxis(voxels, axis, 0)
                trimmed_length = len(layers) // length * length
                block_sum = sum(
                    (layers[start:trimmed_length:length] for start in range(1, length)), layers[:trimmed_length:length]
                )
                voxels = np.moveaxis(block_sum / int(length), 0, axis)
        return replace(self, voxels=voxels, affine=self.affine @ build_grid_affine(block, (block - 1) / 2))

    def resample_voxels(self, affine: Matrix, shape: tuple[int, ...], fill_value: float = 0.0) -> Voxels:
        """Return trilinearly interpolated values on the grid given by `affine` and `shape`."""
        to_indices = np.linalg.solve(self.affine, affine)[:3]
        return np.asarray(
            ndimage.affine_transform(
                self.voxels, to_indices, output_shape=shape, order=1, mode="grid-constant", cval=fill_value
            )
        )


def build_grid_affine(spacing: Any, origin: Any) -> Matrix:
    """Return the (4, 4) affine of an axis-aligned grid. Each argument is a scalar or has one value per axis."""
    affine = np.eye(4)
    affine[:3, :3] *= spacing
    affine[:3, 3] = origin
    return affine


def transform_points(affine: Matrix, points: NDArray[Any]) -> Matrix:
    """Apply a (4, 4) affine to (n, 3) or (3,) points."""
    return np.asarray(points @ affine[:3, :3].T + affine[:3, 3])


def normalize_volume(
    name: str, voxels: NDArray[Any], affine: Matrix, *, oriented: bool, claims_template: bool = False
) -> Volume:
    """Validate a file's voxels and geometry, and return them reoriented to the closest RAS axis order.

    All 48 axis orders of an image give the same volume. NaN and infinity become 0. Raise `InputError` for a single
    slice, a constant image or a degenerate affine, and `LimitError` above `MAX_FIELD_OF_VIEW_MM`.
    """
    if voxels.ndim != 3 or min(voxels.shape) < 2:
        raise InputError(f"{name} is a single slice, not a volume. Upload the whole scan.")
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) < 1e-9:
        raise InputError(f"{name} has no usable voxel sizes or directions in its header. Export it again.")
    order = orientations.io_orientation(affine)
    if np.isnan(order).any():
        raise InputError(f"{name} has two axes that point the same way. Export it again.")
    reoriented_voxels = orientations.apply_orientation(voxels, order).astype(np.float32, order="F")
    reoriented_voxels[~np.isfinite(reoriented_voxels)] = 0
    if reoriented_voxels.min() == reoriented_voxels.max():
        raise InputError(f"{name} is blank: every voxel has the same value. Export it again.")
    volume = Volume(
        reoriented_voxels, affine @ orientations.inv_ornt_aff(order, voxels.shape), oriented, claims_template
    )
    if (extent := np.ptp(volume.bounds, axis=0).max()) > MAX_FIELD_OF_VIEW_MM:
        raise LimitError(
            f"{name} claims to span {extent:,.0f} mm, and the limit is {MAX_FIELD_OF_VIEW_MM:,} mm. "
            "Correct the voxel sizes or units in its header."
        )
    return volume


def save_volume(volume: Volume, path: Path) -> None:
    """Write `volume` as NIfTI with a new header, as 16-bit integers if that is lossless."""
    with np.errstate(invalid="ignore"):
        integers = volume.voxels.astype(np.int16)
    image = nibabel.Nifti1Image(integers if np.array_equal(integers, volume.voxels) else volume.voxels, volume.affine)
    image.set_sform(volume.affine, code="mni" if volume.claims_template else "scanner")
    image.header.set_xyzt_units("mm")
    # Flag unreliable orientation in the description: a zero sform code would make other programs ignore the affine.
    image.header["descrip"] = b"" if volume.oriented else b"orientation unreliable"
    image.to_filename(path)


def load_volume(path: Path) -> Volume:
    """Load a file that `save_volume` wrote. It is not validated: use `reading.read_scan` for uploads."""
    image = nibabel.Nifti1Image.from_filename(path, mmap=False)
    return Volume(
        np.asarray(image.dataobj, dtype=np.float32),
        np.asarray(image.affine),
        oriented=image.header["descrip"].item() != b"orientation unreliable",
        claims_template=bool(image.header["sform_code"] == 4),
    )
