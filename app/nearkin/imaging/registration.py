"""Affine registration to the template by multiresolution Gauss-Newton, for any contrast, with or without the skull.

A registered scan is modeled as a linear combination of the template's tissue maps and of shells around the brain, with
a polynomial bias field. The coefficients depend on the contrast (T1, FLAIR, a gray matter map), so each step regresses
the scan on both the maps and the Jacobian of their sum with respect to the transform. This estimates the contrast
coefficients and the transform update jointly.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage
from scipy.spatial.transform import Rotation

from nearkin.core.types import Bools
from nearkin.imaging.display import compute_default_window, estimate_head_center
from nearkin.imaging.frame import FRAME_CENTER
from nearkin.imaging.template import load_template
from nearkin.imaging.volume import FWHM_PER_SIGMA, Matrix, Volume, build_grid_affine, transform_points

_CENTER = np.array(FRAME_CENTER)
_RADIUS_MM = 60.0  # unit of length that gives rotation and translation parameters similar scales
_SHELLS_MM = (4, 8, 12)  # distances from the brain of the boundaries between fluid, skull, scalp and air
_INITIAL_SCALE = 0.93  # the template is larger than most brains
_INITIAL_PITCHES_DEGREES = (0, -20, 20)  # with the heights below, the grid of starting transforms
_INITIAL_HEIGHTS_MM = (0, 18, -18)
_SCALE_RANGE = (0.6, 1.4)  # optimization stops before a singular value of the transform leaves this range


@dataclass(frozen=True)
class _PyramidLevel:
    fwhm_mm: float
    stride: int  # in 2 mm template voxels
    margin_mm: float  # distance beyond the brain within which the scan is sampled
    bias_field_degree: int


_COARSE_LEVEL, _MEDIUM_LEVEL, _FINE_LEVEL = (
    _PyramidLevel(12, 4, 18, 2),
    _PyramidLevel(8, 3, 8, 2),
    _PyramidLevel(4, 2, 4, 3),
)


@dataclass(frozen=True, eq=False)
class _TemplateModel:
    points: Matrix  # (n, 3) in template millimetres
    offsets: Matrix  # (n, 4) homogeneous coordinates relative to the center, in units of `_RADIUS_MM`
    maps: Matrix  # (n, k) regressors
    gradients: Matrix  # (3n, k) spatial gradient of each regressor, per mm
    bias_field_terms: Matrix  # (n, j) polynomial terms
    brain_mask: Bools
    deep_mask: Bools


@dataclass(frozen=True, eq=False)
class AlignmentFit:
    """An affine registration and its goodness of fit.

    `template_to_scan` is a (4, 4) affine in mm. `template_correlation` is the multiple correlation of the scan with the
    template maps. `anatomy_correlation` is the same in the brain's interior after bias field removal, so a matching
    outline alone does not raise it. `coverage` is the fraction of the template's brain inside the field of view.
    """

    template_to_scan: Matrix
    template_correlation: float
    anatomy_correlation: float
    coverage: float


def align_volume(volume: Volume) -> AlignmentFit:
    """Return the best fit of a multi-start, coarse-to-fine search. `register_scan` checks its quality."""
    normalized_volume = _preprocess_volume(volume)
    center = estimate_head_center(volume)
    center = volume.bounds.mean(axis=0) if center is None else center
    initial_transforms = [
        _build_initial_transform(center + np.array([0, 0, height]), pitch)
        for height in _INITIAL_HEIGHTS_MM
        for pitch in _INITIAL_PITCHES_DEGREES
    ]
    coarse_volume, medium_volume = (
        normalized_volume.apply_smoothing(_COARSE_LEVEL.fwhm_mm),
        normalized_volume.apply_smoothing(_MEDIUM_LEVEL.fwhm_mm),
    )
    fits = [_optimize_transform(coarse_volume, _COARSE_LEVEL, start, rigid=True) for start in initial_transforms]
    fits = [_optimize_transform(medium_volume, _MEDIUM_LEVEL, fit.template_to_scan) for fit in _deduplicate_fits(fits)]
    fine_volume = normalized_volume.apply_smoothing(_FINE_LEVEL.fwhm_mm)
    fits = [_optimize_transform(fine_volume, _FINE_LEVEL, fit.template_to_scan) for fit in _deduplicate_fits(fits)[:3]]
    return _deduplicate_fits(fits)[0]


def refine_alignment(volume: Volume, template_to_scan: Matrix) -> tuple[AlignmentFit, AlignmentFit]:
    """Return the fit at `template_to_scan`, and the fit after local optimization from it."""
    scan = _preprocess_volume(volume).apply_smoothing(_FINE_LEVEL.fwhm_mm)
    return _optimize_transform(scan, _FINE_LEVEL, template_to_scan, max_steps=0), _optimize_transform(
        scan, _FINE_LEVEL, template_to_scan
    )


def compute_mean_displacement_mm(first: Matrix, second: Matrix) -> float:
    """Return the mean distance in mm between the brain's points under two (4, 4) affines."""
    model = _build_template_model(_COARSE_LEVEL)
    return float(np.linalg.norm(transform_points(first - second, model.points[model.brain_mask]), axis=1).mean())


def _preprocess_volume(volume: Volume) -> Volume:
    coarse_volume = volume.downsample_voxels(2.0)
    black, white = compute_default_window(coarse_volume)
    return replace(coarse_volume, voxels=np.clip((coarse_volume.voxels - black) / max(white - black, 1e-30), 0, 1))


def _build_initial_transform(center: Matrix, pitch: float) -> Matrix:
    transform = build_grid_affine(1, center)
    transform[:3, :3] = _INITIAL_SCALE * Rotation.from_euler("x", pitch, degrees=True).as_matrix()
    return np.asarray(transform @ build_grid_affine(1, -_CENTER))


def _deduplicate_fits(fits: list[AlignmentFit]) -> list[AlignmentFit]:
    """Return `fits` from best to worst, without any within 3 mm of a better one.

    Scores are weighted by coverage, so that a fit cannot improve by moving the template out of the field of view.
    """
    unique_fits: list[AlignmentFit] = []
    for fit in sorted(fits, key=lambda fit: -(fit.template_correlation + fit.anatomy_correlation) * fit.coverage):
        if all(
            compute_mean_displacement_mm(fit.template_to_scan, other_fit.template_to_scan) > 3
            for other_fit in unique_fits
        ):
            unique_fits.append(fit)
    return unique_fits


@cache
def _build_template_model(level: _PyramidLevel) -> _TemplateModel:
    mni = load_template()
    distance_mm = ndimage.distance_transform_edt(~mni.brain, sampling=2)
    shells = [distance_mm > inner_mm for inner_mm in _SHELLS_MM if inner_mm < level.margin_mm]
    _, y, z = mni.coordinates
    vault_mask = z > 0.35 * y - 10  # the cranial vault; the shells do not model the face and neck
    sample_mask = np.zeros_like(mni.brain)
    sample_mask[:: level.stride, :: level.stride, :: level.stride] = True
    sample_mask &= distance_mm <= np.where(vault_mask, level.margin_mm, min(level.margin_mm, 4))
    sigma = level.fwhm_mm / FWHM_PER_SIGMA / 2

    def sample_map(tissue_map: NDArray[np.generic]) -> Matrix:
        """Return the smoothed value and its three gradient components at each sample point, with shape (n, 4)."""
        smoothed_map = ndimage.gaussian_filter(tissue_map.astype(np.float32), sigma)
        return np.array([array[sample_mask] for array in (smoothed_map, *np.gradient(smoothed_map, 2))], np.float64).T

    points = mni.coordinates[:, sample_mask].T
    offsets = np.column_stack([(points - _CENTER) / _RADIUS_MM, np.ones(len(points))])
    # Model the coil's intensity inhomogeneity (bias field) as a spatial polynomial that multiplies the tissue map.
    terms = itertools.combinations_with_replacement(range(4), level.bias_field_degree)
    bias_field_terms = np.column_stack([offsets[:, term].prod(axis=1) for term in terms])
    tissue = sample_map(mni.gray + mni.white)[:, :, None] * bias_field_terms[:, None, :]
    maps = np.dstack([tissue, *map(sample_map, (mni.white, mni.fluid, *shells, np.ones_like(mni.brain)))])
    deep_mask = ndimage.binary_erosion(mni.brain, iterations=4)
    gradients = maps[:, 1:].reshape(-1, maps.shape[2])
    return _TemplateModel(
        points, offsets, maps[:, 0].copy(), gradients, bias_field_terms, mni.brain[sample_mask], deep_mask[sample_mask]
    )


def _optimize_transform(
    scan: Volume, level: _PyramidLevel, initial_transform: Matrix, *, rigid: bool = False, max_steps: int = 30
) -> AlignmentFit:
    model = _build_template_model(level)
    directions = _build_parameter_basis(rigid)
    transform, has_converged = initial_transform, False
    for step in range(max_steps + 1):
        indices = transform_points(np.linalg.solve(scan.affine, transform), model.points)
        inside_mask = ((indices > -0.5) & (indices < np.array(scan.voxels.shape) - 0.5)).all(axis=1)
        coverage = float(inside_mask[model.brain_mask].mean())
        values = (
            ndimage.map_coordinates(scan.voxels, indices.T, order=1, mode="nearest", output=np.float64) * inside_mask
        )
        if coverage < 0.2 or not inside_mask[model.deep_mask].any() or values[inside_mask].std() < 1e-3:
            return AlignmentFit(transform, 0.0, 0.0, coverage)
        masked_maps = model.maps * inside_mask[:, None]
        contrast = _solve_least_squares(masked_maps, values)
        residuals = values - masked_maps @ contrast
        if has_converged or step == max_steps:
            break
        gradients = (model.gradients @ contrast).reshape(-1, 3)
        jacobian = (gradients[:, :, None] * model.offsets[:, None, :]).reshape(-1, 12) @ directions
        # Cauchy weights (iteratively reweighted least squares) reduce the influence of lesions, eyes and large
        # ventricles.
        weights = inside_mask / np.sqrt(1 + (residuals / (3 * residuals[inside_mask].std() + 1e-9)) ** 2)
        solution = _solve_least_squares(np.column_stack([jacobian, model.maps]) * weights[:, None], values * weights)
        update_mm = (directions @ solution[: directions.shape[1]]).reshape(3, 4)
        new_transform = _update_transform(transform, update_mm)
        scales = np.linalg.svd(new_transform[:3, :3], compute_uv=False)
        if scales.min() < _SCALE_RANGE[0] or scales.max() > _SCALE_RANGE[1]:
            break
        transform, has_converged = new_transform, bool(np.abs(update_mm).max() < 0.015 * level.fwhm_mm)
    deep_mask = inside_mask & model.deep_mask
    corrected_values = _compute_residuals(model.bias_field_terms[deep_mask], values[deep_mask])
    anatomy_correlation = _compute_multiple_correlation(
        _compute_residuals(np.column_stack([model.bias_field_terms, model.maps])[deep_mask], values[deep_mask]),
        corrected_values,
    )
    return AlignmentFit(
        transform,
        _compute_multiple_correlation(residuals[inside_mask], values[inside_mask]),
        anatomy_correlation,
        coverage,
    )


def _compute_residuals(design: Matrix, values: Matrix) -> Matrix:
    return np.asarray(values - design @ _solve_least_squares(design, values))


def _compute_multiple_correlation(residuals: Matrix, values: Matrix) -> float:
    """Return the multiple correlation R of a regression of `values` that left `residuals`."""
    return float(np.sqrt(max(0.0, 1 - float(residuals.var()) / max(float(values.var()), 1e-12))))


def _build_parameter_basis(rigid: bool) -> Matrix:
    """Return a basis for the flattened (3, 4) update, with shape (12, 6) if `rigid` and otherwise (12, 12)."""
    if not rigid:
        return np.eye(12)
    rotations = [np.column_stack([np.cross(axis, np.eye(3)), np.zeros(3)]) for axis in np.eye(3)]
    translations = [np.column_stack([np.zeros((3, 3)), axis]) for axis in np.eye(3)]
    return np.array(rotations + translations).reshape(-1, 12).T


def _update_transform(transform: Matrix, update_mm: Matrix) -> Matrix:
    """Compose `transform` with the inverse of `update_mm`, limited to 8 mm per step (inverse compositional update)."""
    update = np.zeros((4, 4))
    update[:3] = update_mm / max(1.0, float(np.abs(update_mm).max()) / 8)
    to_offsets = build_grid_affine(1 / _RADIUS_MM, -_CENTER / _RADIUS_MM)
    return np.asarray(transform @ linalg.expm(-update @ to_offsets))


def _solve_least_squares(design: Matrix, values: Matrix) -> Matrix:
    return np.asarray(np.linalg.lstsq(design.T @ design, design.T @ values, rcond=1e-12)[0])
