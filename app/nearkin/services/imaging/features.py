"""The columns that a build derives from scans: the mean of each atlas region, for each feature modality."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nearkin.core.types import ProgressCallback
from nearkin.db.models.imaging import ScanDecision
from nearkin.pipeline.settings import CohortSettings
from nearkin.services.context import AppContext
from nearkin.services.imaging import catalog, storage
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.parsing.dataset import append_numeric_columns


def format_column_names(modality: str, regions: Sequence[str]) -> list[str]:
    """Return the column name `MODALITY: REGION` of each of `regions`."""
    return [f"{modality}: {region}" for region in regions]


def add_features(
    context: AppContext,
    cohort_id: str,
    patients: CohortPatients,
    settings: CohortSettings,
    on_progress: ProgressCallback,
) -> CohortPatients:
    """Return `patients` with region means, which are missing where a scan is absent, flagged or excluded."""
    scan_settings = settings.scans
    with context.sessions() as session:
        scans = [
            scan
            for scan in catalog.list_cohort_scans(session, cohort_id)
            if scan.patient_key in patients.position_by_key
        ]
        feature_modalities = scan_settings.get_feature_modalities(
            (scan.modality for scan in scans), storage.has_table_features(session, cohort_id)
        )
    scans = [
        scan
        for scan in scans
        if scan_settings.align
        or scan.modality in feature_modalities
        or scan.has_aligned_display
        or scan.decision is ScanDecision.align
    ]
    if not scans:
        return patients

    from nearkin.services.imaging import measurement

    atlas = measurement.load_atlas(context, cohort_id, scan_settings)
    means = {modality: np.full((len(patients.keys), len(atlas.names)), np.nan) for modality in feature_modalities}
    number_by_id = {scan.id: number for number, scan in enumerate(scans, start=1)}
    for scan in measurement.update_scan_features(context, scans, scan_settings, atlas, feature_modalities):
        number = number_by_id[scan.id]
        on_progress(f"Checking and measuring scan {number:,} of {len(scans):,}", 0.05 + 0.6 * number / len(scans))
    for scan in scans:
        if scan.modality in means and (values := measurement.get_usable_means(scan)) is not None:
            means[scan.modality][patients.position_by_key[scan.patient_key]] = values

    feature_columns = {
        name: column
        for modality, table in means.items()
        if (~np.isnan(table)).any(axis=1).sum() > 1  # a single scan cannot be compared
        for name, column in zip(format_column_names(modality, atlas.names), table.T, strict=True)
    }
    dataset = append_numeric_columns(patients.dataset, pl.DataFrame(feature_columns))
    # A patient imputed at the mean of every region would be everyone's nearest neighbour. With a marker for each
    # missing value, the squared distance is what it would be, on average, had the values been known.
    for column in dataset.schema.columns:
        if column.name in feature_columns:
            column.optional, column.missing_indicator = True, column.missing_share > 0
    return replace(patients, dataset=dataset)
