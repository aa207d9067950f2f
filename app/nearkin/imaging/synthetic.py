"""A synthetic imaging cohort generated from the template, containing no real patient.

Each patient has atrophy (enlarged ventricles and sulci) and white matter lesions, both associated with the outcome.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np
from scipy import ndimage

from nearkin.imaging.reading import MatchedScan, ScanMatchResult
from nearkin.imaging.template import load_template_map
from nearkin.imaging.volume import Matrix, Volume, Voxels, build_grid_affine

_SPACING_MM = 1.5
_ORIGIN = (-78.0, -112.5, -72.0)
_SHAPE = (105, 128, 107)
# Intensities of fluid, gray matter, white matter and lesions, by modality.
_CONTRASTS = {"T1": (35, 125, 195, 115), "FLAIR": (18, 135, 105, 235)}


@dataclass(frozen=True)
class SyntheticPatient:
    """A patient's table `row` and scan parameters. `atrophy` and `lesion_load` range from 0 to 1."""

    row: dict[str, str]
    atrophy: float
    lesion_load: float
    seed: int


@dataclass(frozen=True, eq=False)
class _Anatomy:
    brain: Voxels
    tissue: Voxels
    white: Voxels
    ventricle_distance_mm: Voxels  # distance from the lateral ventricles
    outward_directions: Voxels  # (3, x, y, z) gradient of that distance


def generate_synthetic_patients(patient_count: int = 25, seed: int = 0) -> list[SyntheticPatient]:
    """Return patients whose rows have an id, age, sex, years of education, memory score and dementia outcome."""
    rng = np.random.default_rng(seed)
    patients = []
    for index in range(patient_count):
        is_case = index % 5 in (1, 3)
        atrophy, lesion_load = np.clip(rng.normal((0.7, 0.55) if is_case else (0.22, 0.2), (0.17, 0.22)), 0, 1)
        row = {
            "patient_id": f"S{index + 1:03}",
            "age": f"{rng.normal(66 + 14 * atrophy, 5):.0f}",
            "sex": str(rng.choice(["female", "male"])),
            "years of education": str(rng.integers(8, 20)),
            "memory score": f"{min(30, rng.normal(29 - 5 * atrophy - 2 * lesion_load, 1.8)):.0f}",
            "outcome": "dementia" if is_case else "no dementia",
        }
        patients.append(SyntheticPatient(row, float(atrophy), float(lesion_load), int(rng.integers(2**32))))
    return patients


def generate_synthetic_scans(patient: SyntheticPatient) -> Iterator[tuple[str, Volume]]:
    """Yield the modality and volume of the patient's skull-stripped T1 and FLAIR, in template space at 1.5 mm."""
    rng, anatomy = np.random.default_rng(patient.seed), _build_anatomy()
    # A smooth random deformation varies the gyri, and a radial one enlarges the ventricles with atrophy.
    expansion = (0.5 + 6.5 * patient.atrophy) * np.exp(-anatomy.ventricle_distance_mm / 14) / _SPACING_MM
    shifts = [
        0.65 * _generate_smooth_noise(rng, 12) - expansion * direction for direction in anatomy.outward_directions
    ]
    brain_indices = np.nonzero(anatomy.brain)
    source = np.array([index + shift[brain_indices] for index, shift in zip(brain_indices, shifts, strict=True)])
    brain, tissue, white, ventricle_mm = (
        ndimage.map_coordinates(tissue_map, source, order=1)
        for tissue_map in (anatomy.brain, anatomy.tissue, anatomy.white, anatomy.ventricle_distance_mm)
    )
    # The exponent reduces partial-volume voxels most, which widens the sulci.
    tissue = tissue ** (1 + 4 * patient.atrophy)
    white = np.minimum(white, tissue)
    lesion_noise = (0.8 * _generate_smooth_noise(rng, 4) + 0.5 * _generate_smooth_noise(rng, 10))[brain_indices]
    lesion = np.clip(2.5 * (lesion_noise + 1.6 * np.exp(-ventricle_mm / 9) - 3.0 + 1.9 * patient.lesion_load), 0, 1)
    lesion *= np.clip(5 * white - 3.5, 0, 1) * (ventricle_mm < 28)
    tissue_fractions = np.column_stack(
        [np.maximum(brain - tissue, 0), tissue - white, white * (1 - lesion), white * lesion]
    )
    for modality, brightness in _CONTRASTS.items():
        voxels = np.zeros(_SHAPE, np.float32, order="F")
        signal = tissue_fractions @ brightness + brain * rng.normal(0, 2.5, len(brain))
        voxels[brain_indices] = np.maximum(signal * rng.uniform(0.8, 1.2), 0).round()
        yield modality, Volume(voxels, _build_affine(), claims_template=True)


def build_synthetic_matches() -> ScanMatchResult:
    """Return the scans of `generate_synthetic_patients()` as a matched upload. Volumes are generated lazily."""

    @lru_cache(maxsize=1)
    def get_patient_scans(index: int) -> dict[str, Volume]:
        return dict(generate_synthetic_scans(patients[index]))

    def read_volume(index: int, modality: str) -> Volume:
        return get_patient_scans(index)[modality]

    patients = generate_synthetic_patients()
    return ScanMatchResult(
        [
            MatchedScan(patient.row["patient_id"], modality, "A synthetic scan", partial(read_volume, index, modality))
            for index, patient in enumerate(patients)
            for modality in _CONTRASTS
        ]
    )


def _build_affine() -> Matrix:
    return build_grid_affine(_SPACING_MM, _ORIGIN)


@cache
def _build_anatomy() -> _Anatomy:
    t1, gray, white = (load_template_map(kind).resample_voxels(_build_affine(), _SHAPE) for kind in ("t1", "gm", "wm"))
    brain = ndimage.binary_fill_holes(t1 > 0.2)
    tissue = np.clip((gray + white) / 0.97, 0, 1) * brain
    x, y, z = (np.indices(_SHAPE).T * _SPACING_MM + _ORIGIN).T
    # The bounds exclude cisterns and fissures, which also contain fluid but are medial, inferior or lateral.
    ventricles = (tissue < 0.3) & (abs(x) > 3) & (abs(x) < 32) & (y > -55) & (y < 30) & (z > 2) & (z < 30)
    ventricles &= (abs(x) > 14) | (y > -26)
    ventricles = ndimage.binary_opening(ventricles)
    distance = ndimage.distance_transform_edt(~ventricles, sampling=_SPACING_MM).astype(np.float32)
    outward_directions = np.array(np.gradient(ndimage.gaussian_filter(distance, 1.5), _SPACING_MM))
    return _Anatomy(ndimage.gaussian_filter(brain.astype(np.float32), 0.6), tissue, white, distance, outward_directions)


def _generate_smooth_noise(rng: np.random.Generator, period: int) -> Voxels:
    """Return a Gaussian random field of shape `_SHAPE`, with unit variance and a length scale of `period` voxels."""
    noise = rng.standard_normal([size // period + 3 for size in _SHAPE], np.float32)
    for size in _SHAPE:
        weights = np.exp(-2 * (np.arange(len(noise))[:, None] - 1 - np.arange(size) / period) ** 2)
        noise = np.tensordot(noise, (weights / np.linalg.norm(weights, axis=0)).astype(np.float32), (0, 0))
    return noise
