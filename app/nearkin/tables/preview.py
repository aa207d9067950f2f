"""Preview of an import plan's result, which an admin reviews before a build."""

from contextlib import suppress
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import Table
from nearkin.tables.loading import ImportResult
from nearkin.tables.parsing import identifiers
from nearkin.tables.parsing.type_inference import TextColumn, TypedColumn, parse_column
from nearkin.tables.schema.arrays import to_floats
from nearkin.tables.schema.dates import convert_days_to_date
from nearkin.tables.schema.limits import MAX_OUTCOME_LEVELS
from nearkin.tables.schema.normalization import MISSING_KEYS, UNKNOWN_KEYS, normalize_text, split_label_and_unit
from nearkin.tables.schema.plan import ColumnRole, ImportPlan
from nearkin.tables.schema.schema import Column, ExcludedColumn
from nearkin.tables.screening.data_warnings import DataWarning

_BIN_COUNT = 16  # bars of a histogram
_MAX_LISTED_LEVELS = 6  # most frequent levels whose counts are listed
_EXAMPLE_COUNT = 3  # sample values of a high-cardinality column
_MAX_CHOICES = 60  # levels offered for a filter


class ColumnPreview(BaseModel):
    """The role and distribution of one column."""

    name: str
    role: ColumnRole | Literal["id", "group", "outcome"]
    label: str
    unit: str | None = None
    used: bool = Field(True, description="False if the column is excluded from features and cards.")
    held_out: bool = False
    note: str | None = Field(None, description="The reason for exclusion, or a parsing rule that was applied.")
    problem: str | None = Field(None, description="The error that creating a cohort with this plan would return.")
    missing_share: float = 0
    histogram: list[int] = Field(default_factory=list, description="Counts of equal-width bins or of the top levels.")
    span: tuple[str, str] | None = Field(None, description="The minimum and maximum number or date.")
    levels: dict[str, int] = Field(default_factory=dict, description="Counts of the most frequent levels.")
    level_count: int = 0
    examples: list[str] = Field(default_factory=list)


class FilterPreview(BaseModel):
    """The numbers of rows that one filter excludes and leaves."""

    excluded: int
    left: int
    choices: dict[str, int] = Field(description="Level counts in the unfiltered table; empty above 60 levels.")


class OutcomePreview(BaseModel):
    """Patient counts by outcome level, before and after merging."""

    name: str
    found: dict[str, int] = Field(description="Patients at each level, before merging.")
    levels: dict[str, int]
    unknown: int


class TablePreview(BaseModel):
    """The result of an import plan, without a stored cohort."""

    plan: ImportPlan = Field(description="The plan as applied. Send it to create the cohort.")
    problem: str | None = Field(None, description="Why the workbook could not be read. Only `sheets` is then given.")
    sheet: str | None = None
    sheets: list[str] = Field(default_factory=list)
    has_header: bool = True
    skipped: dict[int, str] = Field(default_factory=dict, description="Titles, units and footers, by line.")
    rows: int = 0
    patients: int = 0
    people: int | None = Field(None, description="With a group column, how many people the patients' rows belong to.")
    filters: list[FilterPreview] = Field(default_factory=list)
    outcomes: list[OutcomePreview] = Field(default_factory=list)
    columns: list[ColumnPreview] = Field(default_factory=list)
    doubts: list[DataWarning] = Field(default_factory=list)


def suggest_plan(table: Table, plan: ImportPlan) -> ImportPlan:
    """Return `plan` with an unset `id_column` and `outcomes` inferred from the headers and values."""
    headers = table.cells.columns

    def is_id(name: str) -> bool:
        texts = table.get_column(name)
        if texts.has_nulls() or texts.n_unique() < len(texts):
            return False
        with suppress(InputError):
            typed_column = parse_column(TextColumn(table, name))
            return isinstance(typed_column, ExcludedColumn) and typed_column.reason not in (
                identifiers.NAME_REASON,
                identifiers.NOTES_REASON,
            )
        return False

    def is_outcome(name: str) -> bool:
        return (
            table.get_column(name).n_unique() <= 50
            and 2 <= len(TextColumn(table, name).count_levels(UNKNOWN_KEYS)[0]) <= 10
        )

    id_candidates = [name for name in headers if identifiers.is_row_id_header(name)]
    strong_candidates = [name for name in headers if normalize_text(name) in ("outcome", "target", "label")]
    weak_candidates = [name for name in headers if normalize_text(name) in ("class", "diagnosis")]
    # Outcomes are most often in the first or last columns.
    outcome_candidates = [
        *strong_candidates,
        *(name for name in weak_candidates if name in headers[:2]),
        headers[-1],
        *weak_candidates,
    ]
    outcomes = plan.outcomes or [*filter(is_outcome, outcome_candidates)][:1]
    id_column = plan.id_column or next((name for name in id_candidates + headers[:10] if is_id(name)), None)
    return plan.model_copy(
        update={"id_column": id_column, "outcomes": [name for name in outcomes if name != id_column]}
    )


def build_preview(result: ImportResult, column_errors: dict[str, str]) -> TablePreview:
    """Return the preview of `result`. `column_errors` is the mapping that `apply_import_plan` filled."""
    table, plan, dataset = result.table, result.plan, result.unscreened_dataset
    filtered_table = table.select_rows(result.rows) if 0 < len(result.rows) < table.cells.height else table
    schema = dataset.schema
    typed_columns = {column.name: (column, values) for column, values in dataset.list_card_columns()}
    exclusions = {column.name: column for column in result.dataset.schema.excluded}
    roles = {plan.id_column: "id", schema.group_column: "group"} | dict.fromkeys(plan.outcomes, "outcome")

    columns = []
    for name in table.cells.columns:
        column_plan = plan.get_column_plan(name)
        if name in typed_columns:
            column_preview = _build_typed_preview(*typed_columns[name])
        else:  # a column excluded only by `known_at_prediction` still shows its inferred type
            infer_type = name not in roles and name not in column_errors and column_plan.role != "ignored"
            column_preview = _build_unused_preview(TextColumn(filtered_table, name), infer_type)
        update: dict[str, object] = {
            "role": roles.get(name) or column_plan.role or column_preview.role,
            "problem": column_errors.get(name),
        }
        if name in exclusions:
            reason = exclusions[name].reason
            update |= {
                "used": False,
                "held_out": exclusions[name].held_out,
                "note": f"{reason[0].upper()}{reason[1:]}.",
            }
        columns.append(column_preview.model_copy(update=update))

    remaining_counts = table.cells.height - np.cumsum(result.excluded_counts, dtype=int)
    return TablePreview(
        plan=plan,
        sheet=table.sheet,
        sheets=table.sheets,
        has_header=table.has_header,
        skipped=table.skipped_lines,
        rows=table.cells.height,
        patients=len(result.rows),
        people=None if dataset.groups is None else int(np.count_nonzero(np.bincount(dataset.groups))),
        filters=[
            FilterPreview(
                excluded=count,
                left=remaining_count,
                choices=TextColumn(table, row_filter.column).count_levels_up_to(_MAX_CHOICES),
            )
            for row_filter, count, remaining_count in zip(
                plan.filters, result.excluded_counts, remaining_counts.tolist(), strict=True
            )
        ],
        outcomes=[_build_outcome_preview(result, TextColumn(filtered_table, name)) for name in plan.outcomes],
        columns=columns,
        doubts=result.warnings,
    )


def _build_outcome_preview(result: ImportResult, column: TextColumn) -> OutcomePreview:
    unmerged_counts, dataset = column.count_levels_up_to(MAX_OUTCOME_LEVELS, UNKNOWN_KEYS), result.unscreened_dataset
    levels = {}
    for outcome, labels in zip(dataset.schema.outcomes, dataset.labels.T, strict=True):
        if outcome.name == column.name:
            levels = dict(zip(outcome.levels, np.bincount(labels[labels >= 0]).tolist(), strict=True))
    return OutcomePreview(
        name=column.name, found=unmerged_counts, levels=levels, unknown=len(column.texts) - sum(levels.values())
    )


def _build_typed_preview(column: Column, values: pl.Series) -> ColumnPreview:
    column_preview = ColumnPreview(
        name=column.name,
        role=column.kind,
        label=column.label,
        unit=column.unit,
        note=column.note,
        missing_share=column.missing_share,
    )
    if column.kind == "category":
        return _add_level_counts(column_preview, values.alias(""))
    assert column.minimum is not None
    assert column.maximum is not None
    numbers, span = to_floats(values), column.maximum - column.minimum
    bin_count = int(span) + 1 if column.whole and span < _BIN_COUNT else _BIN_COUNT
    positions = (numbers[~np.isnan(numbers)] - column.minimum) * (bin_count / (span or 1))
    column_preview.histogram = np.bincount(
        np.minimum(positions.astype(int), bin_count - 1), minlength=bin_count
    ).tolist()
    column_preview.span = _format_number(column, column.minimum), _format_number(column, column.maximum)
    return column_preview


def _format_number(column: Column, number: float) -> str:
    if column.kind == "date":
        return str(convert_days_to_date(number))
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"


def _build_unused_preview(column: TextColumn, infer_type: bool) -> ColumnPreview:
    with suppress(InputError):
        if infer_type and isinstance(typed_column := parse_column(column), TypedColumn):
            return _build_typed_preview(typed_column.description, typed_column.values)
    label, unit = split_label_and_unit(column.name)
    texts = column.texts.filter(~column.texts.str.to_lowercase().is_in(list(MISSING_KEYS | {"."})))
    missing_fraction = 1 - len(texts) / len(column.texts)
    return _add_level_counts(
        ColumnPreview(name=column.name, role="ignored", label=label, unit=unit, missing_share=missing_fraction), texts
    )


def _add_level_counts(column_preview: ColumnPreview, values: pl.Series) -> ColumnPreview:
    values = values.drop_nulls()
    levels, sizes = values.to_frame("level").group_by("level", maintain_order=True).len()
    counts = sizes.to_numpy().astype(np.int64)
    column_preview.level_count = len(levels)
    if len(levels) > max(_BIN_COUNT, len(values) / 2):
        column_preview.examples = [text[:60] for text in levels.head(_EXAMPLE_COUNT)]
        return column_preview
    top_indices = np.argsort(-counts, kind="stable")[:_BIN_COUNT].tolist()
    column_preview.histogram = counts[top_indices].tolist()
    column_preview.levels = {levels[row][:60]: int(counts[row]) for row in top_indices[:_MAX_LISTED_LEVELS]}
    return column_preview
