"""Adding health records to an existing cohort: new patients, and newer records of its own patients."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO

import polars as pl
from pydantic import Field
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, InputError
from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import Cohort
from nearkin.events.design.cohort_builder import AttritionStep, build_cohort_table, build_study_cohort
from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.files import build_null_texts
from nearkin.events.readers.layout import RecordLayout
from nearkin.events.readers.records import HealthRecords, read_records
from nearkin.events.timelines import Timelines, gather_values, normalize_code
from nearkin.services.cohorts import cohorts, editing
from nearkin.services.cohorts.table_updates import MAX_LISTED_CHANGES, TableUpdateResult
from nearkin.services.context import AppContext
from nearkin.services.events import repository, uploads
from nearkin.services.state.entries import EventOrigin
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.schema.normalization import normalize_text

_OPTIONAL_TABLES = {"death"}  # a small upload may contain no death


class EventUpdateResult(TableUpdateResult):
    """The changes that an upload of records made, or would make in a dry run."""

    replaced: int = Field(description="Patients of the cohort whose events were replaced.")
    replaced_ids: list[str] = Field(description=f"The ids of the first {MAX_LISTED_CHANGES} of them.")
    events_removed: int = Field(description="Their stored events in the window that these records lack.")
    steps: list[AttritionStep] = Field(description="The patients that each design step excluded from these records.")


def add_records(
    context: AppContext,
    admin: Account,
    cohort_id: str,
    files: Iterable[tuple[str, IO[bytes]]],
    *,
    dry_run: bool = False,
    expected_versions: Collection[str] | None = None,
) -> EventUpdateResult:
    """Apply the cohort's study design to `files`, add the new patients, and replace the events of known ones.

    Raises `ConflictError` if the cohort has no events, and `InputError` if the files do not match its layout or the
    design excludes every patient.
    """
    origin = repository.get_origin(context, cohort_id)
    if origin is None:
        raise ConflictError("This cohort was not made from events. Add its patients as rows, on its Data tab.")
    _, dictionary = repository.load_vocabulary(context, cohort_id)
    upload = uploads.stage_upload(context, files, origin.layout)
    try:
        manifest = upload.manifest
        if manifest.problem:
            raise InputError(manifest.problem)
        _require_compatible_layout(origin.layout, manifest.layout)
        records = _add_missing_outcome_columns(read_records(upload.sources, manifest.layout, dictionary), origin)
    finally:
        upload.delete_files()

    source_table, old_patients = editing.load_latest_table(context, cohort_id)
    existing_ids = source_table.ids.to_list()
    window = cohorts.get_settings(context, cohort_id).events
    study = build_study_cohort(records, origin.design, window, existing_ids)
    ids = study.table.get_column(study.id_column).to_list()
    if not ids:
        raise InputError(f"The design keeps none of these patients. The last were: {study.steps[-1].reason.lower()}.")
    new_origin = EventOrigin(layout=manifest.layout, design=origin.design, steps=study.steps, notes=records.notes)

    def append_event_entry(session: Session, cohort: Cohort, patients: CohortPatients) -> None:
        # A new patient whom a filter excludes has no key here, so their events are dropped until a later upload.
        key_by_id = dict(zip(existing_ids, source_table.keys.tolist(), strict=True))
        key_by_id |= zip(patients.dataset.ids, patients.keys, strict=True)
        keys = [key_by_id.get(patient) for patient in ids]
        repository.append_events(
            session, cohort, admin, new_origin, study.batch, keys, records.dictionary[len(dictionary) :]
        )

    table = build_cohort_table(records, study)
    table = replace(table, cells=table.cells.rename({study.id_column: source_table.plan.id_column or study.id_column}))
    corrected_ids: list[str] = []
    removed_count = 0
    # Filtered-out patients are compared too, since answers about them apply again when they return.
    all_rows = replace(old_patients, keys=source_table.keys.tolist())
    if (resent_ids := set(ids).intersection(existing_ids)) and (
        old_timelines := repository.load_window_timelines(context, cohort_id, all_rows, window)
    ):
        new_timelines = study.timelines.select_window(window.from_days, window.until_days)
        old_events, new_events = (
            _normalize_events(old_timelines, existing_ids, resent_ids),
            _normalize_events(new_timelines, ids, resent_ids),
        )
        corrected_ids = _list_changed_patients(old_events, new_events)
        removed_count = len(old_events.join(new_events, on=old_events.columns, how="anti", nulls_equal=True))
    result = editing.update_patients(
        context,
        admin,
        cohort_id,
        table,
        corrected_ids=corrected_ids,
        before_commit=append_event_entry,
        dry_run=dry_run,
        expected_versions=expected_versions,
    )
    result.notices += records.notes
    replaced_ids = sorted(set(ids).intersection(existing_ids))
    return EventUpdateResult(
        **dict(result),
        replaced=len(replaced_ids),
        replaced_ids=replaced_ids[:MAX_LISTED_CHANGES],
        events_removed=removed_count,
        steps=study.steps,
    )


def _normalize_events(timelines: Timelines, ids: list[str], selected_ids: set[str]) -> pl.DataFrame:
    """Return the distinct events of `selected_ids`, independent of the codes' numbering and spelling."""
    rows = timelines.rows.with_columns(gather_values(pl.Series(ids), "patient").alias("patient"))
    code = timelines.codes.select(pl.concat_str("kind", normalize_code("code"), separator=":")).to_series()
    return rows.filter(pl.col("patient").is_in(list(selected_ids))).with_columns(entry=gather_values(code)).unique()


def _list_changed_patients(old_events: pl.DataFrame, new_events: pl.DataFrame) -> list[str]:
    """Return the ids of the patients whose events differ, which outdates the answers that showed them."""
    all_events = pl.concat([old_events, new_events])
    return all_events.filter(all_events.is_unique())["patient"].unique().to_list()


def _require_compatible_layout(old_layout: RecordLayout, new_layout: RecordLayout) -> None:
    """Raise `InputError` if the standard differs or one of its tables is missing.

    Without the vocabulary tables, a code's descendants would not match, and cases would be labeled as controls.
    """
    if new_layout.standard != old_layout.standard:
        raise InputError(
            f"The cohort was made from {old_layout.standard!r} files, and these look like {new_layout.standard!r}."
        )
    old_tables, new_tables = (
        {SourceFile(use.file, Path()).stem for use in uses}
        for uses in (old_layout.list_files("standard"), new_layout.files)
    )
    if missing_tables := old_tables - new_tables - _OPTIONAL_TABLES:
        raise InputError(
            f"The cohort was made with the tables {', '.join(sorted(missing_tables))} too. Send them again."
        )


def _add_missing_outcome_columns(records: HealthRecords, origin: EventOrigin) -> HealthRecords:
    """Return `records` with empty outcome and end columns where a table of new patients lacks them."""
    table = records.patient_table.table
    headers = set(map(normalize_text, table.cells.columns))
    required_names = (
        origin.design.outcome_column if origin.design.kind == "columns" else None,
        origin.design.end_column,
    )
    missing_columns = {
        name: build_null_texts(len(table.cells))
        for name in required_names
        if name and normalize_text(name) not in headers
    }
    return replace(records, patient_table=replace(records.patient_table, table=table.replace_columns(missing_columns)))
