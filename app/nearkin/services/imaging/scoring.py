"""Scoring of an external patient from scans, which are measured like the cohort's and not stored."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from nearkin.core.errors import ConflictError, InputError
from nearkin.imaging.features import compute_scan_features
from nearkin.imaging.file_matching import detect_modality, normalize_modality
from nearkin.imaging.reading import read_scan
from nearkin.imaging.registration_check import register_scan
from nearkin.services import audit
from nearkin.services.cohorts import cohorts
from nearkin.services.context import AppContext
from nearkin.services.imaging import measurement
from nearkin.services.imaging.features import format_column_names
from nearkin.services.predictions import risks
from nearkin.services.predictions.risks import ScoredPatient, ScoringResult


def score_patient(
    context: AppContext,
    cohort_id: str,
    files: Mapping[str, Path],
    modalities: Sequence[str],
    values: Mapping[str, object],
    version: int | None,
) -> ScoringResult:
    """Return the risks for `files`, one per scan, and the table's columns in `values`.

    A modality without a file is missing. Raises `ConflictError` if the model uses no scans, and `InputError` if a scan
    fails the registration check.
    """
    _, predictor = risks.load_predictor(context, cohort_id, version)
    build_settings = predictor.build_settings
    table_columns = set(cohorts.get_uploaded_schema(context, cohort_id).list_column_names())
    derived_columns = {column.name for column in predictor.schema.columns} - table_columns
    atlas = measurement.load_atlas(context, cohort_id, build_settings.scans)
    candidates = sorted({name.partition(":")[0] for name in derived_columns})
    regions = derived_columns & {name for modality in candidates for name in format_column_names(modality, atlas.names)}
    feature_modalities = sorted({name.partition(":")[0] for name in regions})
    if not feature_modalities:
        raise ConflictError("This cohort's model uses no scans. Score the patient from the table's columns.")

    record = dict(values)
    for (name, path), modality in zip(
        files.items(), _resolve_modalities(list(files), modalities, feature_modalities), strict=True
    ):
        volume = read_scan({name: path})
        registration = register_scan(volume, measurement.get_alignment_mode(build_settings.scans))
        if registration.problem:
            hint = "" if build_settings.scans.align else " This cohort takes scans that are already in MNI space."
            raise InputError(f"{name} cannot be scored. {registration.problem}{hint}")
        means = compute_scan_features(volume, modality, atlas, registration.template_to_scan)
        for column, mean in zip(format_column_names(modality, atlas.names), means.tolist(), strict=True):
            if column in regions:
                record[column] = None if np.isnan(mean) else mean
    audit.update_audit_record(detail="1 scored")
    risk_table, [flags] = predictor.score_records([record])
    return ScoringResult(
        model_version=predictor.version, results=[ScoredPatient(risks=risk_table.group_by_patient()[0], flags=flags)]
    )


def _resolve_modalities(names: list[str], input_modalities: Sequence[str], feature_modalities: list[str]) -> list[str]:
    if input_modalities and len(input_modalities) != len(names):
        raise InputError("Send one `modality` for each `file`, in the same order, or none at all.")
    default_modality = feature_modalities[0] if len(feature_modalities) == 1 else None
    modalities = [
        normalize_modality(input_modalities[index]) if input_modalities else detect_modality(name) or default_modality
        for index, name in enumerate(names)
    ]
    for name, modality in zip(names, modalities, strict=True):
        if modality not in feature_modalities:
            description = f"is {modality}" if modality else "names no modality"
            raise InputError(
                f"{name} {description}, and this cohort uses {', '.join(feature_modalities)}. Say which "
                f"it is with `modality`."
            )
        if modalities.count(modality) > 1:
            raise InputError(f"Several files are {modality}. Send a pair or a DICOM series as one zip.")
    return [modality for modality in modalities if modality]
