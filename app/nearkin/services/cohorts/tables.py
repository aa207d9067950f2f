"""Import previews, creation of a cohort from a file, and views of single rows."""

from datetime import date

import polars as pl
from pydantic import BaseModel, Field

from nearkin.core.errors import NotFoundError
from nearkin.db.models.accounts import Account
from nearkin.pipeline.settings import CohortSettings
from nearkin.services import audit
from nearkin.services.cohorts import cohorts, editing
from nearkin.services.cohorts.cohorts import CohortSummary
from nearkin.services.context import AppContext
from nearkin.services.state.source_table import SourceTable
from nearkin.tables.io.reader import SheetError, read_table
from nearkin.tables.loading import apply_import_plan
from nearkin.tables.parsing.dataset import read_groups
from nearkin.tables.preview import TablePreview, build_preview, suggest_plan
from nearkin.tables.schema.normalization import format_value
from nearkin.tables.schema.plan import ImportPlan


class CreatedCohort(CohortSummary):
    """A new cohort, with the notices of its import."""

    notices: list[str] = Field(description="Inferences, skipped data, suspected leakage and warnings. Read them.")


class PatientCell(BaseModel):
    """One cell of a stored row, as text and as parsed."""

    column: str
    role: str = "ignored"
    text: str | None = None
    value: float | str | None = Field(None, description="The parsed value, or the text if the cell is not used.")
    unit: str | None = None
    levels: list[str] = Field(default_factory=list)


class PatientRow(BaseModel):
    """One stored row of a cohort's table."""

    patient_id: str | None
    alias: str | None = None
    id_column: str
    in_cohort: bool = Field(False, description="False if a filter keeps the row out.")
    same_person: list[str] = Field(default_factory=list, description="The ids of this person's other rows.")
    cells: list[PatientCell]


def preview_file(data: bytes, plan: ImportPlan, guess: bool) -> TablePreview:
    """Return the preview of importing `data` by `plan`, which `suggest_plan` completes if `guess` is set."""
    try:
        table = read_table(data, plan.sheet, plan.header)
    except SheetError as error:
        return TablePreview(plan=plan, problem=str(error), sheet=plan.sheet, sheets=error.sheets)
    problems: dict[str, str] = {}
    return build_preview(
        apply_import_plan(table, suggest_plan(table, plan) if guess else plan, column_errors=problems), problems
    )


def preview_stored_table(context: AppContext, cohort_id: str, plan: ImportPlan | None) -> TablePreview:
    """Return the preview of importing the cohort's stored rows by `plan`, or by the current plan."""
    source_table, _ = editing.load_latest_table(context, cohort_id)
    problems: dict[str, str] = {}
    return build_preview(
        apply_import_plan(source_table.table, plan or source_table.plan, source_table.keys + 1, problems), problems
    )


def create_cohort_from_file(
    context: AppContext, admin: Account, name: str, data: bytes, plan: ImportPlan, settings: CohortSettings
) -> CreatedCohort:
    """Import `data` by `plan`, store it as a new cohort, queue its build, and return its summary."""
    import_result = apply_import_plan(read_table(data, plan.sheet, plan.header), plan)
    source_table = SourceTable.from_upload(import_result.table, import_result.plan)
    summary = cohorts.create_cohort(
        context,
        admin,
        name,
        source_table.build_patients(import_result.rows, import_result.dataset),
        settings,
        source_table,
    )
    return CreatedCohort(**dict(summary), notices=import_result.list_notices())


def get_plan(context: AppContext, cohort_id: str) -> ImportPlan:
    """Return the import plan of the cohort's latest table."""
    return editing.load_latest_table(context, cohort_id)[0].plan


def get_patient_row(context: AppContext, cohort_id: str, patient_id: str | None) -> PatientRow:
    """Return the stored row of `patient_id`, or an empty row for None. Raise `NotFoundError` if it is unknown."""
    source_table, patients = editing.load_latest_table(context, cohort_id)
    dataset, schema = patients.dataset, patients.dataset.schema
    cells = {name: PatientCell(column=name) for name in source_table.table.cells.columns}
    for column, _ in dataset.list_card_columns():
        cells[column.name] = PatientCell(column=column.name, role=column.kind, unit=column.unit, levels=column.levels)
    for outcome in schema.outcomes:
        cells[outcome.name] = PatientCell(column=outcome.name, role="outcome", levels=outcome.levels)
    for name, role in ((source_table.plan.id_column, "id"), (schema.group_column, "group")):
        if name:
            cells[name].role = role
    row = PatientRow(patient_id=patient_id, id_column=schema.id_column, cells=list(cells.values()))
    if patient_id is None:
        return row

    position = patients.position_by_id.get(patient_id)
    matches = (
        source_table.ids == patient_id if position is None else pl.Series(source_table.keys == patients.keys[position])
    )
    if not matches.any():
        raise NotFoundError(f"The cohort has no patient {format_value(patient_id)}.")
    index = matches.arg_true()[0]
    row.alias, row.in_cohort = source_table.aliases[index], position is not None
    row.cells = [cell for cell in row.cells if cell.role != "id"]
    for name, text in source_table.table.cells.row(index, named=True).items():
        cells[name].text = cells[name].value = text
    if position is not None:
        for column, values in dataset.list_card_columns():
            value = values[position]
            cells[column.name].value = value.isoformat() if isinstance(value, date) else value
        for outcome, label in zip(schema.outcomes, dataset.labels[position], strict=True):
            cells[outcome.name].value = outcome.levels[label] if label >= 0 else None
    if schema.group_column:
        groups = read_groups(source_table.table, schema.group_column)
        same_person_ids = source_table.ids.filter(groups == groups[index]).drop_nulls()
        row.same_person = [other_id for other_id in same_person_ids if other_id != patient_id]
    audit.update_audit_record(aliases=[row.alias])
    return row
