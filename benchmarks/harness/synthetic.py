"""Synthetic data. In the tables, overlapping latent conditions determine both the features and the outcome."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit

from nearkin.imaging.template import load_template_map
from nearkin.imaging.volume import Volume, save_volume

Integers = NDArray[np.int32]  # as R holds a factor

CONDITION_COUNT = 12
EVENTS_PER_PATIENT, MEASUREMENT_CODE_COUNT, GROUP_SIZE = 50, 50, 12
INFORMATIVE_COLUMNS = {"lab 0", "grade 0", "code 0"}  # the mixed columns on which the outcome depends


def generate_measurements(patient_count: int, column_count: int = 30, seed: int = 0) -> pl.DataFrame:
    """Return a cohort of correlated numeric columns, a third of them skewed like laboratory values."""
    rng = np.random.default_rng(seed)
    severity = _sample_severities(rng, patient_count)
    loadings = rng.normal(size=(CONDITION_COUNT, column_count)) * (rng.random((CONDITION_COUNT, column_count)) < 0.3)
    values = severity @ loadings + rng.normal(size=(patient_count, column_count))
    values[:, ::3] = np.exp(values[:, ::3] / 3)
    return _build_cohort_table(
        rng, severity, {f"finding_{index}": column.round(3) for index, column in enumerate(values.T)}
    )


def generate_binary_codes(
    patient_count: int, column_count: int = 186, density: float = 0.07, seed: int = 0
) -> pl.DataFrame:
    """Return a cohort of correlated binary codes, a few common and most rare."""
    rng = np.random.default_rng(seed)
    severity = _sample_severities(rng, patient_count)
    loadings = rng.exponential(0.8, (CONDITION_COUNT, column_count)) * (
        rng.random((CONDITION_COUNT, column_count)) < 0.15
    )
    logits = (severity @ loadings + rng.normal(0, 1.2, column_count)).astype(np.float32)
    offset = brentq(lambda shift: expit(logits[:5000] + shift).mean() - density, -20, 20)
    is_present = rng.random(logits.shape, dtype=np.float32) < expit(logits + offset)
    return _build_cohort_table(
        rng, severity, {f"code_{index}": column.astype(np.int8) for index, column in enumerate(is_present.T)}
    )


def mask_outcomes(cohort: pl.DataFrame) -> pl.DataFrame:
    return cohort.with_columns(pl.when(pl.int_range(pl.len()) % 10 == 0).then("outcome"))


def generate_ordinal_columns(patient_count: int, column_count: int, level_count: int) -> tuple[Integers, Integers]:
    """Return ordinal values of shape (column_count, patient_count), and the outcomes.

    A quarter of the columns depend on one of ten causes of the outcome, and the rest are noise.
    """
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(10, patient_count))
    outcome = causes.sum(axis=0) + rng.normal(size=patient_count) > 0
    loadings = rng.random((column_count, 1)) * (rng.random((column_count, 1)) < 0.25)
    values = rng.normal(size=(column_count, patient_count)) + 2 * loadings * causes[rng.integers(10, size=column_count)]
    return (values.argsort(axis=1).argsort(axis=1) * level_count // patient_count).astype(np.int32), outcome.astype(
        np.int32
    )


class EventFiles(NamedTuple):
    """The files, and the groups of codes that were planted in them."""

    patients_file: Path
    events_file: Path
    true_groups: list[set[str]]
    size: str


def generate_event_files(
    directory: Path, patient_count: int, code_count: int = 5_000, cause_count: int = 8
) -> EventFiles:
    """Write patient and event files with power-law code frequencies.

    Each cause of the outcome is a drug group together with a diagnosis group or a high measurement. About one event in
    eight is too late to be a feature.
    """
    rng, event_count = np.random.default_rng(0), EVENTS_PER_PATIENT * patient_count
    kinds = np.where(np.arange(code_count) % 2, "drug", "diagnosis").astype(object)
    kinds[:MEASUREMENT_CODE_COUNT] = "measurement"
    names = np.array([f"C{number:05}" for number in range(code_count)])
    weights = 1 / (np.arange(code_count) + 20)
    code, patient_indices = (
        rng.choice(code_count, event_count, p=weights / weights.sum()),
        rng.integers(patient_count, size=event_count),
    )
    value = np.where(code < MEASUREMENT_CODE_COUNT, rng.normal(100, 15, event_count).round(1), np.nan)
    days_before = rng.integers(-200, 1500, event_count)

    def has_event(event_mask: np.ndarray) -> np.ndarray:
        return np.bincount(patient_indices[event_mask & (days_before >= 7)], minlength=patient_count) > 0

    negative_probability, groups = np.full(patient_count, 0.98), []
    for cause in range(cause_count):
        drugs, diagnoses = (
            rng.choice(np.arange(100 + parity, code_count // 5, 2), GROUP_SIZE, replace=False) for parity in (1, 0)
        )
        has_cofactor = has_event(np.isin(code, diagnoses)) if cause % 2 else has_event((code == cause) & (value > 105))
        negative_probability *= 1 - rng.uniform(0.3, 0.6) * (has_event(np.isin(code, drugs)) & has_cofactor)
        groups += [set(names[group]) for group in (drugs, diagnoses)[: 1 + cause % 2]]

    files = EventFiles(
        directory / "patients.csv", directory / "events.csv", groups, f"{patient_count:,}, {event_count:,} events"
    )
    ids, index_dates = (
        _generate_ids(patient_count),
        np.datetime64("2020-01-01") + rng.integers(1000, size=patient_count).astype("timedelta64[D]"),
    )
    outcome = np.where(rng.random(patient_count) < negative_probability, "no", "yes")
    patient_columns = {
        "patient_id": ids,
        "index_date": index_dates,
        "age": rng.integers(20, 90, patient_count),
        "outcome": outcome,
    }
    pl.DataFrame(patient_columns).write_csv(files.patients_file)
    event_columns = {
        "patient_id": ids[patient_indices],
        "date": index_dates[patient_indices] - days_before,
        "kind": pl.Series(kinds.tolist())[code],
        "code": pl.Series(names)[code],
        "value": pl.Series(value, nan_to_null=True),
    }
    pl.DataFrame(event_columns).write_csv(files.events_file)
    return files


def iter_mixed_chunks(row_count: int, chunk_size: int = 250_000) -> Iterator[pl.DataFrame]:
    """Yield chunks of an id, an outcome and 50 columns: incomplete measurements, grades, rare codes and text."""
    rng, words = np.random.default_rng(0), pl.Series(["north", "south", "east", "west", "centre"])
    for start in range(0, row_count, chunk_size):
        size = min(chunk_size, row_count - start)
        columns = {f"lab {index}": rng.normal(50, 10, size).round(1) for index in range(15)}
        columns |= {f"grade {index}": rng.integers(4, size=size) for index in range(25)}
        columns |= {f"code {index}": (rng.random(size) < 0.005).astype(np.int8) for index in range(5)}
        risk = (columns["lab 0"] - 50) / 10 + columns["grade 0"] / 2 + 3 * columns["code 0"]
        columns["lab 1"][rng.random(size) < 0.2] = np.nan
        columns |= {f"region {index}": words.gather(rng.integers(5, size=size)) for index in range(5)}
        outcome = (risk + rng.logistic(size=size) > 1).astype(np.int8)
        yield pl.DataFrame({"patient_id": _generate_ids(size, start), **columns, "outcome": outcome}, nan_to_null=True)


def generate_gray_matter_scans(directory: Path, patient_count: int) -> tuple[pl.DataFrame, list[Path]]:
    """Return ids with outcomes, and the paths of their 3 mm template-space maps.

    Cases have less frontal gray matter.
    """
    rng, gray_matter = np.random.default_rng(0), load_template_map("gm").downsample_voxels(3)
    ids, is_ill = _generate_ids(patient_count), np.arange(patient_count) % 3 == 0
    anterior_gradient = np.linspace(0, 1, gray_matter.voxels.shape[1])[:, None]
    files = [directory / f"{patient}_GM.nii.gz" for patient in ids]
    for file, loss in zip(files, rng.normal(0.1 * is_ill, 0.05), strict=True):
        voxels = gray_matter.voxels * (1 - loss * anterior_gradient + rng.normal(0, 0.05, gray_matter.voxels.shape))
        save_volume(Volume(voxels.astype(np.float32), gray_matter.affine, claims_template=True), file)
    return pl.DataFrame({"patient_id": ids, "outcome": np.where(is_ill, "ill", "well")}), files


def iter_full_size_scans(scan_count: int) -> Iterator[bytes]:
    """Yield NIfTI files of the 1 mm template plus noise, so that their PNG slices have a realistic size."""
    rng, brain = np.random.default_rng(0), load_template_map("t1")
    for _ in range(scan_count):
        voxels = 1000 * brain.voxels + 20 * rng.standard_normal(brain.voxels.shape, dtype=np.float32)
        image = nibabel.Nifti1Image(voxels.round().astype(np.int16), None)
        image.set_sform(brain.affine, "mni")
        yield image.to_bytes()


def _generate_ids(count: int, first_number: int = 0) -> pl.Series:
    return "P" + pl.int_range(first_number, first_number + count, eager=True).cast(pl.String).str.zfill(7)


def _sample_severities(rng: np.random.Generator, patient_count: int) -> np.ndarray:
    has_condition = rng.random((patient_count, CONDITION_COUNT)) < np.geomspace(0.4, 0.05, CONDITION_COUNT)
    return has_condition * rng.gamma(4, 0.5, (patient_count, CONDITION_COUNT))


def _build_cohort_table(
    rng: np.random.Generator, severity: np.ndarray, features: dict[str, np.ndarray]
) -> pl.DataFrame:
    logits = severity @ rng.exponential(0.5, CONDITION_COUNT) + 0.3 * severity[:, 0] * severity[:, 1]
    is_ill = rng.random(len(logits)) < expit(logits - np.quantile(logits, 0.85))
    return pl.DataFrame(
        {"patient_id": _generate_ids(len(is_ill)), **features, "outcome": np.where(is_ill, "ill", "well")}
    )
