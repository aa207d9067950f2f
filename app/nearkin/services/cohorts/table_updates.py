"""What a cohort's table would be after a change, and what that change would do. Nothing here is stored."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from nearkin.core.errors import InputError
from nearkin.db.models.cohorts import Cohort
from nearkin.services.state.entries import RecordedOutcomes, TablePayload
from nearkin.services.state.patients import CohortPatients
from nearkin.services.state.source_table import SourceTable
from nearkin.tables.editing.apply_updates import apply_row_updates, reparse_rows, validate_new_rows
from nearkin.tables.editing.row_updates import RowUpdates
from nearkin.tables.loading import apply_import_plan
from nearkin.tables.parsing.dataset import Dataset, read_ids
from nearkin.tables.parsing.filters import filter_rows
from nearkin.tables.schema.normalization import format_value
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Schema
from nearkin.tables.screening.data_warnings import screen_dataset

MAX_NOTICES = 50
MAX_LISTED_CHANGES = 1000


class OutcomeReplacement(BaseModel):
    """A known outcome that an update replaces or clears."""

    patient_id: str
    outcome: str
    old_level: str
    new_level: str | None = Field(description="Null if the outcome becomes unknown.")


class TableUpdateResult(BaseModel):
    """What an update of a cohort's table changed, or would change in a dry run."""

    added: int = Field(0, description="Patients who join the cohort.")
    corrected: int = Field(0, description="Patients with a changed finding.")
    outcomes_recorded: int = Field(0, description="Outcomes whose level changes, including the next two counts.")
    outcomes_replaced: int = Field(0, description="Known outcomes that get another level.")
    outcomes_cleared: int = Field(0, description="Known outcomes that become unknown.")
    unchanged: int = Field(0, description="Rows sent that said nothing new.")
    excluded: int = Field(0, description="Rows that the filters keep out or take out. They stay stored.")
    answers_outdated: int = Field(0, description="Answers that name a patient who is corrected or taken out.")
    patients: int
    added_ids: list[str] = Field(default_factory=list)
    corrected_ids: list[str] = Field(default_factory=list, description=f"The first {MAX_LISTED_CHANGES}.")
    outcome_replacements: list[OutcomeReplacement] = Field(
        default_factory=list, description=f"The first {MAX_LISTED_CHANGES} known outcomes that are replaced or cleared."
    )
    notices: list[str] = Field(default_factory=list, description="Doubtful values, and columns now held out.")
    model_version: int | None = Field(None, description="Null if nothing was stored: a dry run, or no change.")


@dataclass
class TableUpdate:
    """A pending new table, computed without holding the cohort's lock."""

    source_table: SourceTable
    patients: CohortPatients
    result: TableUpdateResult
    changed_keys: list[int]  # keys, for the audit log
    stale_keys: set[int] = field(default_factory=set)  # keys of patients whose answers no longer apply in full
    has_changes: bool = True
    before_commit: Callable[[Session, Cohort], None] | None = None
    # Stored in the fields of `TablePayload` that have these names.
    recorded_outcomes: RecordedOutcomes | None = None
    erased_count: int | None = None
    table_by_build: list[tuple[int, int]] | None = None

    def complete_payload(self, payload: TablePayload) -> TablePayload:
        """Return `payload`, which describes the new table, with the fields that describe this update."""
        return TablePayload(
            schema_document=payload.schema_document,
            source_table=payload.source_table,
            next_key=payload.next_key,
            recorded_outcomes=self.recorded_outcomes,
            erased_count=self.erased_count,
            table_by_build=self.table_by_build,
        )


def prepare_row_update(
    source_table: SourceTable, old_patients: CohortPatients, changes: RowUpdates, corrected_ids: set[str]
) -> TableUpdate:
    """Return the update that applies `changes`. `corrected_ids` count as corrected even if no cell changes."""
    plan, schema = source_table.plan, old_patients.dataset.schema
    cohort_rows = source_table.get_patient_rows(old_patients)
    revision = apply_row_updates(source_table.table, plan, schema, changes, source_table.next_key + 1, cohort_rows)
    extra_corrected_rows = source_table.ids.is_in(list(corrected_ids)).arg_true().to_list()
    revision.corrected_rows.update(extra_corrected_rows)
    revision.modified_rows.update(extra_corrected_rows)
    source_table = source_table.extend_rows(revision.table)
    source_table.correction_sequences[list(revision.corrected_rows)] = (
        old_patients.table_sequence + 1
    )  # later than any table that doctors have seen
    keys = source_table.keys.tolist()
    rows, _ = filter_rows(source_table.table, plan)
    if not len(rows):
        raise InputError("With these changes the filters would exclude every patient.")
    table = source_table.table.select_rows(rows)
    if plan.id_column:
        read_ids(table, plan.id_column)  # a row that was filtered out may share its id
    old_positions = old_patients.position_by_key
    source_rows = np.array(
        [-1 if row in revision.modified_rows else old_positions.get(keys[row], -1) for row in rows.tolist()]
    )
    dataset = reparse_rows(old_patients.dataset, table, plan, source_rows)
    validate_new_rows(dataset, rows >= len(keys) - revision.added_count)
    for outcome, labels in zip(schema.outcomes, dataset.labels.T, strict=True):
        if labels.max() < 0:
            raise InputError(
                f"With these changes no patient's {format_value(outcome.name)} would be known. Record one."
            )
    dataset, warnings = screen_dataset(dataset, plan)

    patients = source_table.build_patients(rows, dataset)
    new_positions = patients.position_by_key
    corrected_keys = {keys[row] for row in revision.corrected_rows}
    added_ids = [patient for key, patient in zip(patients.keys, dataset.ids, strict=True) if key not in old_positions]
    recorded_outcomes = {
        outcome: {str(keys[row]): level for row, level in levels.items() if keys[row] in old_positions}
        for outcome, levels in revision.recorded_outcomes.items()
    }
    notices = [warning.message for warning in warnings if warning.about == "held out"] + revision.flags
    if len(notices) > MAX_NOTICES:
        notices[MAX_NOTICES:] = [f"There are {len(notices) - MAX_NOTICES:,} more doubtful values."]
    cleared_count = sum(new_level is None for *_, new_level in revision.replaced_outcomes)
    row_ids = source_table.ids
    result = TableUpdateResult(
        added=len(added_ids),
        corrected=len(corrected_keys),
        outcomes_recorded=sum(map(len, revision.recorded_outcomes.values())),
        outcomes_replaced=len(revision.replaced_outcomes) - cleared_count,
        outcomes_cleared=cleared_count,
        unchanged=len(changes.ids) - len(revision.modified_rows),
        excluded=sum(keys[row] not in new_positions for row in revision.modified_rows),
        patients=len(rows),
        added_ids=added_ids,
        corrected_ids=[row_ids[row] for row in sorted(revision.corrected_rows)[:MAX_LISTED_CHANGES]],
        outcome_replacements=[
            OutcomeReplacement(patient_id=row_ids[row], outcome=outcome, old_level=old_level, new_level=new_level)
            for row, outcome, old_level, new_level in revision.replaced_outcomes[:MAX_LISTED_CHANGES]
        ],
        notices=notices,
    )
    changed_keys = [keys[row] for row in sorted(revision.modified_rows)]
    stale_keys = corrected_keys | (old_positions.keys() - new_positions)
    return TableUpdate(
        source_table,
        patients,
        result,
        changed_keys,
        stale_keys,
        recorded_outcomes=recorded_outcomes,
        has_changes=bool(changed_keys),
    )


def prepare_plan_update(source_table: SourceTable, old_patients: CohortPatients, plan: ImportPlan) -> TableUpdate:
    """Return the update that imports the stored rows by `plan`, keeping the sheet and header options."""
    new_plan = plan.model_copy(update={"sheet": source_table.plan.sheet, "header": source_table.plan.header})
    import_result = apply_import_plan(source_table.table, new_plan, source_table.keys + 1)
    dataset = _copy_column_metadata(import_result.dataset, old_patients.dataset.schema)
    source_table = replace(source_table, plan=import_result.plan).assign_row_ids()
    patients = source_table.build_patients(import_result.rows, dataset)
    removed_keys = old_patients.position_by_key.keys() - patients.keys
    added_keys = patients.position_by_key.keys() - old_patients.keys
    notices = [warning.message for warning in import_result.warnings if warning.about == "held out"]
    result = TableUpdateResult(
        added=len(added_keys), excluded=len(removed_keys), patients=len(patients.keys), notices=notices
    )
    return TableUpdate(source_table, patients, result, [], removed_keys)


def _copy_column_metadata(dataset: Dataset, old_schema: Schema) -> Dataset:
    """Restore the column metadata from events or scans, which parsing the text cannot recover."""
    schema, old_columns = dataset.schema, {column.name: column for column in old_schema.columns}
    for column in schema.columns:
        if column.name in old_columns:
            column.code_kind, column.optional = old_columns[column.name].code_kind, old_columns[column.name].optional
    names = set(schema.list_column_names())
    schema.excluded += [column for column in old_schema.excluded if column.name not in names]
    return dataset
