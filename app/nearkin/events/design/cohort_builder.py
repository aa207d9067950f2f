"""Application of a study design to health records, giving a patient table and pre-index events."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import BaseModel

from nearkin.core.errors import InputError
from nearkin.events.design import attributes
from nearkin.events.design.design import NO, YES, EventSelection, StudyDesign
from nearkin.events.design.indexing import assign_index_times, estimate_cumulative_incidence, extract_pre_index_events
from nearkin.events.design.matching import find_unmatched_controls
from nearkin.events.readers import eicu
from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.files import prefix_errors_with_file, read_head
from nearkin.events.readers.layout import FileMapping, RecordLayout
from nearkin.events.readers.layout_detection import (
    find_birth_death_columns,
    find_patient_column,
    infer_event_mapping,
    infer_time_unit,
)
from nearkin.events.readers.records import HealthRecords, read_records
from nearkin.events.timelines import EventBatch, Timelines
from nearkin.tables.io.reader import Table
from nearkin.tables.loading import ImportResult, apply_import_plan
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.parsing.type_inference import TextColumn
from nearkin.tables.schema.normalization import (
    UNKNOWN_KEYS,
    ColumnNameResolver,
    format_value,
    format_value_list,
    normalize_level,
    normalize_text,
)
from nearkin.tables.schema.plan import ColumnPlan, ImportPlan
from nearkin.tables.schema.schema import ExcludedColumn


class AttritionStep(BaseModel):
    """One row of the attrition table: an exclusion criterion, and the patient counts excluded and remaining."""

    reason: str
    excluded: int
    left: int


@dataclass(frozen=True)
class StudyCohort:
    """The patients that a study design includes, with their outcomes and pre-index events."""

    table: Table  # the included patients, with all their columns, their age and the outcome
    id_column: str
    outcome: str
    baseline_columns: list[str]
    batch: EventBatch  # `patient` is a row index of `table`
    steps: list[AttritionStep]
    level_counts: dict[str, int]  # patient count by outcome level
    adverse: str | None
    prevalence: dict[str, float] | None  # population fraction by level, if matching or censoring biases the sample

    @property
    def timelines(self) -> Timelines:
        """The pre-index events of `batch`, with the spellings of each code merged."""
        return Timelines.from_batches([self.batch], len(self.table.cells))


class _AttritionTracker:
    """The row indices of the remaining patients, and the exclusion steps applied so far."""

    def __init__(self, patient_count: int) -> None:
        self.rows = np.arange(patient_count, dtype=np.int64)
        self.steps = [AttritionStep(reason="Patients in the records", excluded=0, left=patient_count)]

    def exclude_patients(self, reason: str, exclusion_mask: pl.Series, always_record: bool = True) -> None:
        """Drop the patients in `exclusion_mask`, which has one value for each remaining patient, and record
        the step.
        """
        input_count, self.rows = len(self.rows), self.rows[~exclusion_mask.fill_null(False).to_numpy()]
        if always_record or input_count > len(self.rows):
            self.steps.append(AttritionStep(reason=reason, excluded=input_count - len(self.rows), left=len(self.rows)))


def build_study_cohort(
    records: HealthRecords, design: StudyDesign, window: EventSelection, member_ids: Sequence[str] = ()
) -> StudyCohort:
    """Return the cohort that results from applying `design` to `records`.

    `window` is used only if `design.keep_empty` is false. `member_ids` are the patients already in the cohort, who are
    exempt from matching. Raise `InputError` if the design is incomplete.
    """
    if missing_setting := design.get_missing_setting():
        raise InputError(f"Choose {missing_setting}.")
    indexed_patients, patient_table = assign_index_times(records, design), records.patient_table
    index = indexed_patients.frame["index"]
    table = replace(patient_table.table, cells=attributes.add_age_column(records, index))
    baseline_columns = attributes.list_baseline_columns(records, design, table.cells.columns)
    if design.kind == "columns":
        outcome = ColumnNameResolver(table.cells.columns).resolve_name(design.outcome_column or "")
    else:
        outcome = " ".join(design.outcome_name.split())
        if normalize_text(outcome) in map(normalize_text, table.cells.columns):
            raise InputError(
                f"The patients already have a column {format_value(outcome)}. Give the outcome another name."
            )
        table = table.replace_columns({outcome: indexed_patients.frame["outcome"]})

    attrition = _AttritionTracker(len(index))
    for reason, condition in indexed_patients.exclusions.items():
        attrition.exclude_patients(
            reason, indexed_patients.frame[attrition.rows].select(condition).to_series(), always_record=False
        )
    if not design.keep_empty:
        all_timelines = Timelines.from_batches(
            [extract_pre_index_events(records, index, pl.int_range(len(index), eager=True))], len(index)
        )
        patients_with_events = (
            all_timelines.select_window(window.from_days, window.until_days).rows["patient"].unique().to_numpy()
        )
        attrition.exclude_patients("No event in the window", pl.Series(~np.isin(attrition.rows, patients_with_events)))

    level_counts, patient_levels = _count_outcome_levels(table.select_rows(attrition.rows), outcome)
    adverse = _resolve_adverse_level(design, level_counts)
    fractions = {level: count / sum(level_counts.values()) for level, count in level_counts.items()}
    prevalence = None
    if design.kind == "exposure" and len(level_counts) == 2 and patient_levels.has_nulls():
        incidence_rate = estimate_cumulative_incidence(indexed_patients.frame[attrition.rows])
        prevalence = {NO: 1 - incidence_rate, YES: incidence_rate}
    if design.matching:
        ids = patient_table.ids.gather(attrition.rows)
        is_case = (patient_levels == adverse).set(ids.is_in(list(member_ids)), None)
        unmatched_mask = find_unmatched_controls(table.select_rows(attrition.rows), ids, is_case, design.matching)
        attrition.exclude_patients("Controls that no case was matched to", unmatched_mask)
        prevalence = prevalence or (fractions if unmatched_mask.any() else None)
        level_counts, _ = _count_outcome_levels(table.select_rows(attrition.rows), outcome)

    patient_indices = pl.repeat(None, len(index), dtype=pl.UInt32, eager=True).scatter(
        attrition.rows, np.arange(len(attrition.rows))
    )
    batch = extract_pre_index_events(records, index, patient_indices)
    table = table.select_rows(attrition.rows)
    return StudyCohort(
        table,
        patient_table.id_column,
        outcome,
        baseline_columns,
        batch,
        attrition.steps,
        level_counts,
        adverse,
        prevalence,
    )


def _count_outcome_levels(table: Table, outcome: str) -> tuple[dict[str, int], pl.Series]:
    column = TextColumn(table, outcome)
    counts, level_by_text = column.count_levels(missing_keys=UNKNOWN_KEYS)
    return counts, column.map_texts(level_by_text, pl.String)


def _resolve_adverse_level(design: StudyDesign, levels: dict[str, int]) -> str | None:
    if design.kind != "columns":
        return YES
    requested_level = design.adverse
    return requested_level and next(
        (level for level in levels if normalize_level(level) == normalize_level(requested_level)), requested_level
    )


def build_cohort_table(records: HealthRecords, study: StudyCohort) -> Table:
    """Return only the id, outcome, person and baseline columns of `study`, so that no post-index column leaks."""
    column_names = {study.id_column, study.outcome, records.patient_table.mapping.person, *study.baseline_columns}
    return replace(
        study.table, cells=pl.DataFrame([column for column in study.table.cells if column.name in column_names])
    )


def import_study_cohort(records: HealthRecords, design: StudyDesign, study: StudyCohort) -> ImportResult:
    """Import the cohort table with the usual type inference and leakage screening, listing unused columns as excluded.

    Raise `InputError` if no patient remains, or if cases, controls or the adverse level are absent.
    """
    if not len(study.table.cells):
        raise InputError(f"No patient is left. The last were excluded as: {study.steps[-1].reason.lower()}.")
    if design.kind != "columns" and len(study.level_counts) < 2:
        missing_group = "control" if YES in study.level_counts else "case"
        raise InputError(
            f"The design finds no {missing_group}, and a model needs both. Check the codes and the follow-up."
        )
    if study.adverse is not None and study.level_counts and study.adverse not in study.level_counts:
        raise InputError(
            f"No patient's outcome is {format_value(study.adverse)}. Choose from "
            f"{format_value_list([*study.level_counts])}."
        )
    confirmed_names = set(map(ColumnNameResolver(study.table.cells.columns).resolve_name, design.confirmed))
    labels = eicu.ADMISSION_COLUMNS if records.standard == "eicu" else {}
    columns = {
        name: ColumnPlan(label=labels.get(normalize_text(name)), confirmed=name in confirmed_names)
        for name in study.baseline_columns
    }
    if attributes.AGE_COLUMN in columns:
        columns[attributes.AGE_COLUMN] = ColumnPlan(
            label="age", unit="years", confirmed=attributes.AGE_COLUMN in confirmed_names
        )
    person = records.patient_table.mapping.person
    table = build_cohort_table(records, study)
    with prefix_errors_with_file(records.patient_table.mapping.file):
        result = apply_import_plan(
            table, ImportPlan(id_column=study.id_column, group_column=person, outcomes=[study.outcome], columns=columns)
        )
    reasons = attributes.get_reserved_columns(records, design)
    result.dataset.schema.excluded += [
        ExcludedColumn(name=name, reason=reasons.get(name, "not marked as known at the index time"))
        for name in study.table.cells.columns
        if name not in table.cells.columns
    ]
    return result


def read_study(
    patients: Path,
    events: Path,
    id_column: str,
    outcome: str,
    index_column: str,
    baseline_columns: Sequence[str] | None = None,
    person: str | None = None,
) -> tuple[Dataset, Timelines]:
    """Return the dataset and timelines from one patient file and one event file.

    Raise `InputError` if any patient would be excluded, for example for a missing index time.
    """
    sources = [SourceFile(str(patients), patients), SourceFile(str(events), events)]
    heads = {}
    for source in sources:
        with prefix_errors_with_file(source.name):
            heads[source.name] = read_head(source)
    patient_headers, headers = (heads[source.name].cells.columns for source in sources)
    id_matches = [header for header in headers if normalize_text(header) == normalize_text(id_column)]
    patient = id_matches[0] if id_matches else find_patient_column(headers)
    if patient is None or (event_mapping := infer_event_mapping(sources[1], headers, patient)) is None:
        raise InputError(
            f"{events} needs the columns patient_id, date, kind, code and value; it has {', '.join(headers)}."
        )
    birth = find_birth_death_columns(patient_headers)["birth"]
    mappings = [
        FileMapping(file=str(patients), role="patients", patient=id_column, birth=birth, person=person),
        event_mapping,
    ]
    records = read_records(sources, RecordLayout(clock=infer_time_unit(mappings, heads), files=mappings))
    design = StudyDesign(
        index_column=index_column,
        outcome_column=outcome,
        known=None if baseline_columns is None else list(baseline_columns),
    )
    study = build_study_cohort(records, design, EventSelection())
    if len(study.steps) > 1:
        step = study.steps[1]
        first_excluded_id = records.patient_table.ids.filter(
            ~records.patient_table.ids.is_in(study.table.get_column(study.id_column).implode())
        )[0]
        raise InputError(
            f"{patients}: {step.reason.lower()} for {step.excluded:,} patients. Correct "
            f"{format_value(first_excluded_id)} first."
        )
    return import_study_cohort(records, design, study).dataset, study.timelines
