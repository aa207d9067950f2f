"""Label atlases in template space, and region-of-interest means of a scan."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from nearkin.core.errors import InputError, LimitError
from nearkin.imaging.label_table import parse_region_names
from nearkin.imaging.limits import MAX_REGIONS
from nearkin.imaging.template import load_template
from nearkin.imaging.volume import Matrix, Volume, load_volume, save_volume, transform_points


@dataclass(frozen=True, eq=False)
class Atlas:
    """A label volume: `regions` is 0 for background, and i + 1 in the region `names[i]`."""

    regions: NDArray[np.int16]
    affine: Matrix
    names: tuple[str, ...]

    def save_files(self, directory: Path) -> None:
        """Write the labels and names to `directory`, creating it if necessary."""
        directory.mkdir(parents=True, exist_ok=True)
        save_volume(
            Volume(self.regions.astype(np.float32), self.affine, claims_template=True), directory / "atlas.nii.gz"
        )
        (directory / "atlas.json").write_text(json.dumps({"names": self.names}))

    @classmethod
    def from_directory(cls, directory: Path) -> Atlas:
        """Load an atlas that `save_files` wrote to `directory`."""
        volume = load_volume(directory / "atlas.nii.gz")
        names = json.loads((directory / "atlas.json").read_text())["names"]
        return cls(volume.voxels.astype(np.int16), volume.affine, tuple(names))

    @cached_property
    def samples(self) -> tuple[Matrix, NDArray[np.int16]]:
        """A subsample of about 50,000 labeled voxels: world coordinates (n, 3) in mm, and labels (n,)."""
        indices = np.argwhere(self.regions)
        indices = indices[:: max(1, len(indices) // 50_000)]
        return transform_points(self.affine, indices), self.regions[tuple(indices.T)]


def build_atlas(volume: Volume, label_table: bytes) -> Atlas:
    """Build an atlas from an integer label `volume` in MNI space (0 is background) and a table of label names.

    Raise `InputError` if the labels, orientation or space are invalid, and `LimitError` above `MAX_REGIONS`.
    """
    labels = np.unique(volume.voxels)
    if (labels != labels.round()).any() or labels[0] < 0:
        raise InputError("The atlas has values that are not whole numbers from 0 up. Upload a label image.")
    labels = labels[labels > 0]
    if len(labels) > MAX_REGIONS:
        raise LimitError(f"The atlas has {len(labels):,} labels, and the limit is {MAX_REGIONS:,}.")
    if not volume.oriented:
        raise InputError("The atlas does not say reliably which side is left. Upload it as NIfTI with an sform.")
    regions = np.searchsorted(labels, volume.voxels, side="right").astype(np.int16)
    atlas = Atlas(regions, volume.affine, parse_region_names(label_table, [int(label) for label in labels]))
    mni = load_template()
    indices = transform_points(np.linalg.inv(mni.affine), atlas.samples[0])
    if (brain_fraction := ndimage.map_coordinates(mni.brain, indices.T, order=0).mean()) < 0.7:
        raise InputError(
            f"Only {brain_fraction:.0%} of the atlas lies in the template's brain. Upload one in MNI space."
        )
    return atlas


def compute_region_means(volume: Volume, atlas: Atlas, template_to_scan: Matrix | None = None) -> Matrix:
    """Return the mean intensity of each region, with shape (region_count,).

    The atlas is resampled to the scan by nearest neighbor, so the scan is never interpolated. A region is NaN if it
    contains no voxel or more than half of it is outside the field of view.
    """
    to_template = volume.affine if template_to_scan is None else np.linalg.solve(template_to_scan, volume.affine)
    voxel_indices, regions, sizes = _resample_regions(atlas, volume.voxels.shape, tuple(to_template.flat))
    values = volume.voxels.ravel(order="F")[voxel_indices]
    return np.asarray(np.bincount(regions, values, minlength=len(sizes)) / sizes)


@lru_cache(maxsize=2)  # scans that are already in template space share a grid
def _resample_regions(
    atlas: Atlas, shape: tuple[int, ...], affine_entries: tuple[float, ...]
) -> tuple[NDArray[np.intp], NDArray[np.intp], Matrix]:
    affine, region_count = np.reshape(affine_entries, (4, 4)), len(atlas.names)
    to_atlas = np.linalg.solve(atlas.affine, affine)[:3].round(9)  # rounding error must not drop an edge voxel
    grid_labels = ndimage.affine_transform(atlas.regions, to_atlas, output_shape=shape, order=0).ravel(order="F")
    voxel_indices = np.flatnonzero(grid_labels)
    regions = grid_labels[voxel_indices].astype(np.intp) - 1
    sizes = np.bincount(regions, minlength=region_count)
    points, point_regions = atlas.samples
    indices = transform_points(np.linalg.inv(affine), points)
    inside_mask = ((indices >= -0.5) & (indices <= np.array(shape) - 0.5)).all(axis=1)
    outside_mask = np.bincount(point_regions - 1, inside_mask - 0.5, minlength=region_count) < 0
    return voxel_indices, regions, np.where(outside_mask | (sizes == 0), np.nan, sizes)
