"""The built-in atlas: a geometric parcellation of the template into compact regions of similar size.

Lobes are bounded by planes and ellipsoids in MNI coordinates, so region names are only approximate.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from nearkin.core.types import Bools
from nearkin.imaging.atlas import Atlas
from nearkin.imaging.template import load_template

# Region counts per hemisphere; both hemispheres total 150.
_REGION_COUNTS = {
    "frontal grey": 15,
    "parietal grey": 9,
    "temporal grey": 8,
    "medial temporal grey": 2,
    "occipital grey": 5,
    "insular grey": 1,
    "deep grey": 3,
    "cerebellar grey": 5,
    "frontal white": 9,
    "parietal white": 5,
    "temporal white": 3,
    "occipital white": 2,
    "deep white": 3,
    "cerebellar white": 1,
    "brain stem": 2,
    "ventricle": 2,
}


@cache
def build_default_atlas() -> Atlas:
    """Return the left-right symmetric default atlas. Within a lobe, regions are numbered anterior to posterior."""
    mni = load_template()
    left_labels = np.zeros(mni.brain.shape, np.int16)
    names: list[str] = []
    for zone, mask in _build_zone_masks().items():
        parts = _split_voxels(np.argwhere(mask & (mni.coordinates[0] < 0)), _REGION_COUNTS[zone])
        for number, part in enumerate(sorted(parts, key=lambda part: -part[:, 1].mean()), start=1):
            names.append(f"{zone} {number}" if len(parts) > 1 else zone)
            left_labels[tuple(part.T)] = len(names)
    # Assign sulcal fluid to the nearest region, so that sulcal widening affects that region's mean.
    nearest_indices = ndimage.distance_transform_edt(left_labels == 0, return_distances=False, return_indices=True)
    left_labels = left_labels[tuple(nearest_indices)] * (mni.brain & (mni.coordinates[0] < 0))
    regions = np.where(left_labels[::-1] > 0, left_labels[::-1] + len(names), left_labels).astype(np.int16)
    return Atlas(regions, mni.affine, tuple(f"{side} {name}" for side in ("Left", "Right") for name in names))


def _build_zone_masks() -> dict[str, Bools]:
    mni = load_template()
    x, y, z = mni.coordinates
    x = np.abs(x)

    def build_ellipsoid(center: tuple[int, int, int], radii: tuple[int, int, int]) -> Bools:
        return np.asarray(
            sum(
                ((coordinate - offset) / radius) ** 2
                for coordinate, offset, radius in zip((x, y, z), center, radii, strict=True)
            )
            <= 1
        )

    tissue = mni.gray + mni.white > 0.5
    gray = tissue & (mni.gray >= mni.white)
    ventricle = ndimage.binary_erosion(mni.brain, iterations=12) & ~tissue & (x < 34) & (y > -60) & (y < 32)
    ventricle &= (z > np.where(x < 14, np.where(y < -24, 14, 0), 0)) & (z < 32) & ((x > 3) | (abs(y + 2) < 24))
    tentorium = np.minimum(-2 - 0.42 * x - 0.25 * np.maximum(-y - 62, 0) - 0.5 * np.maximum(y + 46, 0), -4)
    stem = (x < np.where(z < -22, 16, 14)) & (y > -42 + 0.25 * np.minimum(z + 44, 0)) & (y < -10) & (z < -6)
    sylvian = np.where(y > -30, 4 - 0.5 * (y + 10), 14)
    below_sylvian = (z < sylvian) & (y < 26) & ((x > 34) | (y < 6) | (z < -26))
    lobe_masks = {  # where masks overlap, the first takes precedence
        "brain stem": stem,
        "cerebellar": (y < -32) & (z < np.maximum(tentorium, -30)) | (y < -26) & (z < -34) & (x < 40),
        "deep": build_ellipsoid((10, -6, 6), (24, 32, 22)) & (z > -12) | build_ellipsoid((24, -2, 2), (10, 20, 14)),
        "insular": build_ellipsoid((38, 2, 1), (8, 27, 17)) & gray,
        "medial temporal": build_ellipsoid((25, -18, -19), (13, 25, 16)) & gray,
        "occipital": y < -62 - 0.45 * np.maximum(z - 10, 0),
        "temporal": below_sylvian & ((x > 20) | (z < -6)),
        "frontal": y > -22 + 0.45 * np.maximum(x - 30, 0) - 0.35 * np.maximum(z - 50, 0),
        "parietal": tissue,
    }
    zones, unassigned_mask = {"ventricle": ventricle}, tissue.copy()
    for lobe, mask in lobe_masks.items():
        assigned_mask = mask & unassigned_mask
        zones |= {lobe: assigned_mask, f"{lobe} grey": assigned_mask & gray, f"{lobe} white": assigned_mask & ~gray}
        unassigned_mask &= ~mask
    return {zone: zones[zone] for zone in _REGION_COUNTS}


def _split_voxels(voxels: NDArray[np.intp], part_count: int) -> list[NDArray[np.intp]]:
    """Split `voxels` (n, 3) into `part_count` equal parts, by recursive bisection along the axis of most variance.

    This is a k-d tree partition, so it is deterministic.
    """
    if part_count == 1:
        return [voxels]
    sorted_voxels = voxels[np.argsort(voxels[:, voxels.var(axis=0).argmax()], kind="stable")]
    left_count = part_count // 2
    split_index = len(sorted_voxels) * left_count // part_count
    return _split_voxels(sorted_voxels[:split_index], left_count) + _split_voxels(
        sorted_voxels[split_index:], part_count - left_count
    )
