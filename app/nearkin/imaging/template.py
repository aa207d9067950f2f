"""The MNI ICBM152 2009a template and its tissue maps, from the files that nilearn ships."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from scipy import ndimage

from nearkin.core.types import Bools
from nearkin.imaging.volume import Matrix, Volume, Voxels, build_grid_affine, load_volume


@dataclass(frozen=True, eq=False)
class BrainTemplate:
    """Template arrays on one grid, symmetric about x = 0. `t1`, `gray` and `white` range from 0 to 1."""

    t1: Voxels
    gray: Voxels
    white: Voxels
    brain: Bools
    affine: Matrix

    @property
    def fluid(self) -> Voxels:
        """The cerebrospinal fluid fraction of each voxel: the part of the brain mask that is not tissue."""
        return np.asarray(np.clip(self.brain - self.gray - self.white, 0, 1))

    @property
    def coordinates(self) -> Matrix:
        """The MNI coordinates of each voxel in mm, with shape (3, x, y, z)."""
        return np.asarray((np.indices(self.t1.shape).T * np.diag(self.affine)[:3] + self.affine[:3, 3]).T)


def load_template_map(kind: str) -> Volume:
    """Return the 1 mm map of `kind` "t1", "gm" or "wm", scaled to a maximum of 1.

    The file is read directly, because importing nilearn takes seconds.
    """
    name = f"nilearn/datasets/data/mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    volume = load_volume(Path(str(distribution("nilearn").locate_file(name))))
    return Volume(volume.voxels / volume.voxels.max(), volume.affine, claims_template=True)


@cache
def load_template() -> BrainTemplate:
    """Return the cached template at 2 mm, zero-padded below the brain stem, where the 1 mm grid ends."""
    maps = [load_template_map(kind) for kind in ("t1", "gm", "wm")]
    margin = 8
    t1, gray, white = (np.pad(_downsample_by_two(volume.voxels), ((0, 0), (0, 0), (margin, 0))) for volume in maps)
    affine = maps[0].affine @ build_grid_affine(2, (0, 0, -2 * margin))
    return BrainTemplate(t1, gray, white, ndimage.binary_fill_holes(t1 > 0.2), affine)


def _downsample_by_two(voxels: Voxels) -> Voxels:
    """Halve the resolution along each axis, with a 1:2:1 binomial filter against aliasing."""
    for _ in range(3):
        padded_voxels = np.pad(voxels, ((0, 0), (0, 0), (1, 1)))
        voxels = np.moveaxis(
            (padded_voxels[..., :-2:2] + padded_voxels[..., 2::2]) / 4 + padded_voxels[..., 1:-1:2] / 2, 2, 0
        )
    return voxels
