"""Feature extraction from a scan: Gaussian smoothing, intensity normalization and region means."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from nearkin.imaging.atlas import Atlas, compute_region_means
from nearkin.imaging.file_matching import TISSUE_MAPS
from nearkin.imaging.template import load_template
from nearkin.imaging.volume import Matrix, Volume, transform_points

DENOISING_FWHM_MM = 6.0  # full width at half maximum of the Gaussian smoothing kernel


def compute_scan_features(volume: Volume, modality: str, atlas: Atlas, template_to_scan: Matrix) -> Matrix:
    """Return the normalized region means, with shape (region_count,) and NaN for regions outside the scan.

    `template_to_scan` comes from `registration_check.register_scan`.
    """
    denoised_volume = volume.downsample_voxels(2.0).apply_smoothing(DENOISING_FWHM_MM)
    intensity_scale = (
        _get_tissue_map_scale(volume)
        if modality in TISSUE_MAPS
        else _compute_brain_intensity(denoised_volume, template_to_scan)
    )
    return compute_region_means(
        replace(denoised_volume, voxels=denoised_volume.voxels / np.float32(intensity_scale)), atlas, template_to_scan
    )


def _get_tissue_map_scale(volume: Volume) -> float:
    """Return the divisor for a tissue map: its maximum if stored as 0 to 100, 255 or similar, and otherwise 1.

    Tissue maps have an absolute scale, so normalizing their intensity would hide global atrophy. Modulated
    (Jacobian-scaled) maps reach 2 or 3, and are not rescaled.
    """
    max_value = float(volume.voxels.max())
    return max_value if max_value > 20 else 1.0


def _compute_brain_intensity(volume: Volume, template_to_scan: Matrix) -> float:
    """Return the median absolute intensity in the template's brain tissue, to normalize MRI's arbitrary units."""
    mni = load_template()
    tissue = np.argwhere((mni.gray + mni.white)[::2, ::2, ::2] > 0.8) * 2
    indices = transform_points(np.linalg.solve(volume.affine, template_to_scan @ mni.affine), tissue)
    values = ndimage.map_coordinates(volume.voxels, indices.T, order=1)
    # The absolute value avoids a divisor near zero for z-score images.
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 1.0
