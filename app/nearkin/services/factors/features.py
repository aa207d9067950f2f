"""The last step of a build, which keeps only the selected factors."""

from dataclasses import replace

import numpy as np
import polars as pl

from nearkin.core.errors import InputError
from nearkin.core.types import Bools, ProgressCallback
from nearkin.factors.settings import SelectionScope
from nearkin.pipeline.settings import CohortSettings
from nearkin.services.concepts.columns import resolve_column_names, resolve_concept_columns
from nearkin.services.context import AppContext
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.schema.normalization import format_value, normalize_text
from nearkin.tables.schema.schema import ExcludedColumn

NOT_SELECTED_REASON = "not among the chosen factors"


def select_features(
    context: AppContext,
    cohort_id: str,
    patients: CohortPatients,
    settings: CohortSettings,
    on_progress: ProgressCallback,
) -> CohortPatients:
    """Return `patients` with only the columns in `settings.factors.keep`, or unchanged if that is empty.

    The other columns become excluded columns, which scoring accepts and ignores. The stored table is unchanged. A
    selected rule stays selected when it is learned again. Raises `InputError` only if no selected column exists.
    """
    factor_settings = settings.factors
    if not factor_settings.keep:
        return patients
    dataset, schema = patients.dataset, patients.dataset.schema
    with context.sessions() as session:
        selected_names = set(resolve_column_names(session, cohort_id, factor_settings.keep).values())
        concept_columns = resolve_concept_columns(session, cohort_id, factor_settings.keep[:1])
    selected_columns = [column for column in schema.columns if normalize_text(column.name) in selected_names]
    if not selected_columns:
        label = next((column.label for column in concept_columns.values()), factor_settings.keep[0])
        raise InputError(
            f"The cohort has none of the chosen factors, such as {format_value(label)}. "
            "Choose again on the Factors tab, or go back to all columns."
        )
    excluded_columns = [
        ExcludedColumn(name=column.name, reason=NOT_SELECTED_REASON)
        for column in schema.columns
        if normalize_text(column.name) not in selected_names
    ]
    schema = schema.model_copy(update={"columns": selected_columns, "excluded": [*schema.excluded, *excluded_columns]})
    values = pl.DataFrame([dataset.values.get_column(column.name) for column in selected_columns])
    used_for_selection = get_selection_mask(patients, factor_settings.outcomes_seen, factor_settings.patients_seen)
    if patients.used_for_selection is not None:
        used_for_selection |= patients.used_for_selection
    return replace(
        patients, dataset=replace(dataset, schema=schema, values=values), used_for_selection=used_for_selection
    )


def get_selection_mask(patients: CohortPatients, scope: SelectionScope, enrolled_count: int | None = None) -> Bools:
    """Return the mask, of shape (patient_count,), of the patients whose outcomes a selection may read.

    A person's rows stay together, and only the first `enrolled_count` patients ever added are eligible. The held-out
    third is a hash of the keys, so it is stable when patients are added or removed.
    """
    keys = np.array(patients.keys, dtype=np.uint64)
    if patients.dataset.groups is not None:
        _, person_indices = np.unique(patients.dataset.groups, return_inverse=True)
        first_keys = np.full(len(keys), keys.max())
        np.minimum.at(first_keys, person_indices, keys)
        keys = first_keys[person_indices]
    is_eligible = (
        np.full(len(keys), scope != "none") if enrolled_count is None else (keys < enrolled_count) & (scope != "none")
    )
    # Fibonacci hashing spreads any run of keys evenly, and follows no period in the file's rows.
    is_held_out = keys * np.uint64(0x9E3779B97F4A7C15) < np.uint64(2**64 // 3)
    return is_eligible & ~is_held_out if scope == "two thirds" else is_eligible
