"""Creating a cohort from uploaded records: summarizing them, previewing a study design, and storing the result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from nearkin.core.errors import InputError
from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import Cohort
from nearkin.events.design import attributes, code_search
from nearkin.events.design.code_search import CodeMatch
from nearkin.events.design.cohort_builder import AttritionStep, StudyCohort, build_study_cohort, import_study_cohort
from nearkin.events.design.defaults import suggest_design
from nearkin.events.design.design import EventSelection, StudyDesign
from nearkin.events.features import encoding
from nearkin.events.features.encoding import CandidateFeatures, EventWindowSummary
from nearkin.events.readers.layout import RecordLayout
from nearkin.events.readers.records import HealthRecords
from nearkin.model.registry import get_capabilities
from nearkin.pipeline.settings import parse_settings
from nearkin.services.cohorts import cohorts
from nearkin.services.cohorts.cohorts import CohortSummary
from nearkin.services.context import AppContext
from nearkin.services.events import repository, uploads
from nearkin.services.events.uploads import EventUpload, FileSample
from nearkin.services.state.entries import EventOrigin
from nearkin.services.state.patients import CohortPatients
from nearkin.services.state.source_table import SourceTable
from nearkin.tables.parsing.type_inference import TextColumn
from nearkin.tables.schema.normalization import UNKNOWN_KEYS
from nearkin.tables.screening.data_warnings import DataWarning

_MAX_LEVELS = 20  # a column with more distinct values has none listed
_MAX_EXAMPLE_FEATURES = 12  # listed per event kind for the example patient


class PatientColumnView(BaseModel):
    """A column of the patient table."""

    name: str
    examples: list[str]
    levels: list[str] | None = Field(description="Null if there are over 20.")
    known: bool = Field(description="Whether it counts as known at the index time, unless the design says.")
    reserved: str | None = Field(description="Its role, if that role excludes it from the features.")


class UploadContents(BaseModel):
    """A summary of parsed records, with a suggested design."""

    patients: int
    events: int
    codes: int
    columns: list[PatientColumnView]
    notes: list[str] = Field(description="The rows that were skipped, with the reasons.")
    design: StudyDesign = Field(description="A suggestion, which may lack its codes or columns.")
    events_settings: EventSelection = Field(description="Suggested for the cohort's `settings.events`.")


class EventUploadView(BaseModel):
    """A pending upload: its files, their layout and, if they can be parsed, their contents."""

    id: str
    files: list[FileSample]
    layout: RecordLayout
    problem: str | None = Field(description="Why the files cannot be read by this layout. Correct it.")
    contents: UploadContents | None


class ExampleFeatures(BaseModel):
    """The example patient's features of one event kind. `more` counts those that are not listed."""

    kind: str
    findings: list[str]
    more: int


class DesignPreview(BaseModel):
    """The cohort that a study design would produce."""

    steps: list[AttritionStep]
    outcome: str
    levels: dict[str, int] = Field(description="How many patients have each level of the outcome.")
    adverse: str | None
    unknown: int = Field(description="Patients whose outcome is unknown, as after too little follow-up.")
    prevalence: dict[str, float] | None = Field(
        description="Before matching, and allowing for short follow-up. Risks are corrected to it."
    )
    known: list[str] = Field(description="The patients' columns that become features.")
    unused: dict[str, str] = Field(description="The columns marked as known that are excluded, with the reasons.")
    doubts: list[DataWarning]
    window: EventWindowSummary
    example: list[ExampleFeatures] = Field(description="The window of a typical patient.")
    problem: str | None = Field(description="Why this cohort cannot be built.")


def build_upload_view(upload: EventUpload) -> EventUploadView:
    """Return the view of `upload`, whose `contents` is None if its layout has a problem."""
    manifest = upload.manifest
    contents = _summarize_records(upload.load_records()) if manifest.reading else None
    return EventUploadView(
        id=upload.id, files=manifest.files, layout=manifest.layout, problem=manifest.problem, contents=contents
    )


def _summarize_records(records: HealthRecords) -> UploadContents:
    design, selection = suggest_design(records)
    patient_table = records.patient_table
    cells = attributes.add_age_column(records, pl.repeat(None, len(patient_table.ids), dtype=pl.Float64, eager=True))
    known_names, reserved_roles = (
        attributes.list_baseline_columns(records, design, cells.columns),
        attributes.get_reserved_columns(records, StudyDesign()),
    )
    table = replace(patient_table.table, cells=cells)
    columns = [
        PatientColumnView(
            name=name,
            examples=examples,
            levels=list(TextColumn(table, name).count_levels_up_to(_MAX_LEVELS, UNKNOWN_KEYS)) or None,
            known=name in known_names,
            reserved=reserved_roles.get(name),
        )
        for name, examples in uploads.list_example_values(cells).items()
    ]
    return UploadContents(
        patients=len(cells),
        events=len(records.rows),
        codes=len(records.spellings.select("kind", "code").drop_nulls().unique()),
        columns=columns,
        notes=records.notes,
        design=design,
        events_settings=selection,
    )


def update_layout(context: AppContext, upload_id: str, layout: RecordLayout) -> EventUploadView:
    """Parse the upload again with `layout`, and return its view."""
    with uploads.open_upload(context, upload_id) as upload:
        upload.parse_records(layout)
        return build_upload_view(upload)


def find_codes(context: AppContext, upload_id: str, query: str) -> list[CodeMatch]:
    """Return the codes of the upload that match `query`."""
    with uploads.open_upload(context, upload_id) as upload:
        return code_search.search_codes(upload.load_records(), query)


def preview_design(
    context: AppContext, upload_id: str, design: StudyDesign | None, selection: EventSelection | None
) -> DesignPreview:
    """Return the preview of `design` and `selection`. Either defaults to the suggested one if None."""
    with uploads.open_upload(context, upload_id) as upload:
        records = upload.load_records()
        suggested_design, suggested_selection = suggest_design(records)
        design, selection = design or suggested_design, selection or suggested_selection
        code_search.validate_codes(records, design.list_codes())
        study = build_study_cohort(records, design, selection)
        known_names, problem = study.baseline_columns, None
        unused_reasons: dict[str, str] = {}
        warnings: list[DataWarning] = []
        try:
            import_result = import_study_cohort(records, design, study)
            schema, warnings = import_result.dataset.schema, import_result.warnings
            known_names = [column.name for column in schema.columns]
            unused_reasons = {
                column.name: column.reason for column in schema.excluded if column.name in study.baseline_columns
            }
        except InputError as error:
            problem = str(error)
        window = study.timelines.select_window(selection.from_days, selection.until_days)
        candidates = CandidateFeatures.from_timelines(window, selection.use_groups)
        code_decisions = encoding.select_features(candidates, selection)
    return DesignPreview(
        steps=study.steps,
        outcome=study.outcome,
        levels=study.level_counts if len(study.level_counts) <= _MAX_LEVELS else {},
        adverse=study.adverse,
        unknown=len(study.table.cells) - sum(study.level_counts.values()),
        prevalence=study.prevalence,
        known=known_names,
        unused=unused_reasons,
        doubts=warnings,
        window=encoding.summarize_window(window, code_decisions),
        example=_build_example(candidates, code_decisions.filter(pl.col("reason").is_null())),
        problem=problem,
    )


def _build_example(candidates: CandidateFeatures, selected_codes: pl.DataFrame) -> list[ExampleFeatures]:
    cells = candidates.cells.join(selected_codes.select("column"), on="column", how="semi")
    if cells.is_empty():
        return []
    sizes = cells.group_by("patient").len().sort("len", "patient")
    patient_cells = (
        cells.filter(patient=sizes["patient"][len(sizes) // 2]).join(selected_codes, on="column").sort("kind", "key")
    )
    texts_by_kind: dict[str, list[str]] = {}
    for row in patient_cells.iter_rows(named=True):
        text = f"{row['label']}: {row['value']:g} {row['unit'] or ''}".strip() if row["measured"] else row["label"]
        texts_by_kind.setdefault(row["kind"], []).append(text)
    return [
        ExampleFeatures(kind=kind, findings=texts[:_MAX_EXAMPLE_FEATURES], more=len(texts[_MAX_EXAMPLE_FEATURES:]))
        for kind, texts in texts_by_kind.items()
    ]


def create_cohort(
    context: AppContext,
    admin: Account,
    upload_id: str,
    name: str,
    design: StudyDesign | None,
    settings: Mapping[str, Any],
) -> CohortSummary:
    """Create a cohort from the upload, without events at or after the index times, and delete the upload."""
    with uploads.open_upload(context, upload_id) as upload:
        records = upload.load_records()
        suggested_design, selection = suggest_design(records)
        design = design or suggested_design
        input_settings = parse_settings(settings)
        events = selection.model_dump() | input_settings.events.model_dump(exclude_unset=True)
        code_search.validate_codes(records, design.list_codes())
        study = build_study_cohort(records, design, parse_settings({"events": events}).events)
        import_result = import_study_cohort(records, design, study)
        defaults = _build_outcome_defaults(design, study, input_settings.method)
        outcomes = {
            outcome: defaults | overrides.model_dump(exclude_unset=True)
            for outcome, overrides in input_settings.outcomes.items()
        }
        cohort_settings = parse_settings(
            {**settings, "events": events, "outcomes": outcomes or {study.outcome: defaults}}
        )
        resolved_design = design.model_copy(update={"known": study.baseline_columns})
        names = code_search.get_code_names(records, design.list_codes())
        origin = EventOrigin(
            layout=upload.manifest.layout, design=resolved_design, names=names, steps=study.steps, notes=records.notes
        )

        def append_event_entry(session: Session, cohort: Cohort, patients: CohortPatients) -> None:
            repository.append_events(session, cohort, admin, origin, study.batch, patients.keys, records.dictionary)

        source_table = SourceTable.from_upload(import_result.table, import_result.plan)
        patients = source_table.build_patients(import_result.rows, import_result.dataset)
        summary = cohorts.create_cohort(
            context, admin, name, patients, cohort_settings, source_table, append_event_entry
        )
        upload.delete_files()
    return summary


def _build_outcome_defaults(design: StudyDesign, study: StudyCohort, method: str) -> dict[str, Any]:
    """Return default outcome settings. `prevalence` corrects for matching and short follow-up."""
    return {
        "adverse": study.adverse,
        "horizon": f"{design.horizon_days:g} days" if design.kind == "exposure" else None,
        "prevalence": study.prevalence if get_capabilities(method).corrects_prevalence else None,
    }
