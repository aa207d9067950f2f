"""Conversion of a text table to a typed `Dataset`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.core.errors import InputError, LineError
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.feature_encoding import validate_encoded_size
from nearkin.tables.parsing.identifiers import is_person_id_column, is_person_id_header
from nearkin.tables.parsing.outcomes import read_outcome
from nearkin.tables.parsing.profiles import describe_numbers, sort_non_missing
from nearkin.tables.parsing.type_inference import TextColumn, TypedColumn, iter_text_columns, parse_column
from nearkin.tables.schema.arrays import to_floats
from nearkin.tables.schema.normalization import (
    DASHES,
    MISSING_KEYS,
    UNKNOWN_KEYS,
    format_value,
    normalize_level,
    normalize_text,
    split_label_and_unit,
)
from nearkin.tables.schema.plan import ColumnPlan, ImportPlan
from nearkin.tables.schema.schema import Column, ExcludedColumn, Schema


@dataclass(frozen=True)
class Dataset:
    """A parsed cohort, with one row for each patient."""

    schema: Schema
    ids: list[str]
    values: pl.DataFrame  # a Float64, String or Date column for each of `schema.columns`; null is missing
    labels: NDArray[np.int64]  # level indices with shape (patient_count, outcome_count); -1 is unknown
    displayed: pl.DataFrame = field(default_factory=pl.DataFrame)  # like `values`, for `schema.displayed`
    groups: NDArray[np.int64] | None = None  # each row's person index; None without a group column

    def list_card_columns(self) -> list[tuple[Column, pl.Series]]:
        """Return each feature or display column with its values."""
        return list(zip(self.schema.columns + self.schema.displayed, [*self.values, *self.displayed], strict=True))


def prepare_dataset(table: Table, id_column: str | None, outcomes: Sequence[str]) -> Dataset:
    """Parse `table` with inferred types and no leakage screening. Users' tables go through `apply_import_plan`."""
    plan = ImportPlan(id_column=id_column, outcomes=list(outcomes)).resolve_column_names(table.cells.columns)
    return parse_dataset(table, plan, np.arange(table.cells.height) + 1)


def parse_dataset(
    table: Table, plan: ImportPlan, row_numbers: NDArray[np.int64], column_errors: dict[str, str] | None = None
) -> Dataset:
    """Parse every row of `table`.

    `plan` must have resolved names; the other parameters are as in `apply_import_plan`.
    """

    @contextmanager
    def collect_errors(name: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if column_errors is None:
                raise
            column_errors[name] = str(error)

    headers = table.cells.columns
    table = apply_recodings(table, plan)
    ids: list[str] = []
    if plan.id_column is not None:
        with collect_errors(plan.id_column):
            ids = read_ids(table, plan.id_column)
    ids = ids or list(map(str, row_numbers.tolist()))
    parsed_outcomes = []
    for name in plan.outcomes:
        with collect_errors(name):
            parsed_outcomes.append(read_outcome(TextColumn(table, name), plan.get_column_plan(name).role == "category"))
    other_names = [name for name in headers if name != plan.id_column and name not in plan.outcomes]
    group = plan.group_column or find_group_column(table.get_column, plan, other_names)

    results = {name: _get_plan_exclusion(name, plan.get_column_plan(name)) for name in other_names if name != group}
    for column in iter_text_columns(table, [name for name, result in results.items() if result is None]):
        with collect_errors(column.name):
            results[column.name] = _parse_planned_column(column, plan.get_column_plan(column.name))
    typed_columns = [result for result in results.values() if isinstance(result, TypedColumn)]
    display_columns = [
        column for column in typed_columns if plan.get_column_plan(column.description.name).role == "display"
    ]
    feature_columns = [
        column for column in typed_columns if plan.get_column_plan(column.description.name).role != "display"
    ]
    schema = Schema(
        id_column=plan.id_column or _generate_id_column_name(headers),
        numbered=plan.id_column is None,
        group_column=group,
        columns=[column.description for column in feature_columns],
        displayed=[column.description for column in display_columns],
        outcomes=[outcome for outcome, _ in parsed_outcomes],
        excluded=[result for result in results.values() if isinstance(result, ExcludedColumn)],
    )
    validate_encoded_size(schema, len(ids))
    return Dataset(
        schema,
        ids,
        values=pl.DataFrame(
            {column.description.name: column.values for column in feature_columns} or None, height=len(ids)
        ),
        labels=np.array([labels for _, labels in parsed_outcomes], dtype=np.int64)
        .reshape(len(parsed_outcomes), len(ids))
        .T.copy(),
        displayed=pl.DataFrame({column.description.name: column.values for column in display_columns}),
        groups=read_groups(table, group) if group else None,
    )


def apply_recodings(table: Table, plan: ImportPlan) -> Table:
    """Return `table` with the plan's missing-value codes set to null and its outcome levels merged."""
    codes = {name: dict.fromkeys(column.missing) for name, column in plan.columns.items() if column.missing}
    columns = {}
    for name in (codes.keys() | plan.merged.keys()) & set(table.cells.columns):
        recodings = codes.get(name, {}) | plan.merged.get(name, {})
        replacement_by_key = {normalize_level(old_text): new_text or None for old_text, new_text in recodings.items()}
        column = TextColumn(table, name)
        columns[name] = column.map_texts(
            {text: replacement_by_key.get(normalize_level(text), text) for text in column.counts}, pl.String
        )
    return table.replace_columns(columns)


def _get_plan_exclusion(name: str, column_plan: ColumnPlan) -> TypedColumn | ExcludedColumn | None:
    if column_plan.role == "ignored":
        return ExcludedColumn(name=name, reason="left out by the admin")
    return (
        None
        if column_plan.known_at_prediction
        else ExcludedColumn(name=name, reason="not known at the moment of prediction")
    )


def _parse_planned_column(column: TextColumn, column_plan: ColumnPlan) -> TypedColumn | ExcludedColumn:
    assert column_plan.role != "ignored"
    typed_column = (
        _parse_display_column(column) if column_plan.role == "display" else parse_column(column, column_plan.role)
    )
    if isinstance(typed_column, TypedColumn):
        description = typed_column.description
        description.label = column_plan.label or description.label
        description.unit = description.unit if column_plan.unit is None else column_plan.unit or None
        description.missing_values = column_plan.missing
    return typed_column


def _parse_display_column(column: TextColumn) -> TypedColumn:
    """Parse `column` as numbers or dates if possible, and otherwise as free text: a category with no levels."""
    with suppress(InputError):
        if (
            isinstance(typed_column := parse_column(column), TypedColumn)
            and typed_column.description.kind != "category"
        ):
            return typed_column
    texts = column.map_texts(
        {text: text for text in column.counts if normalize_level(text) not in MISSING_KEYS}, pl.String
    )
    label, unit = split_label_and_unit(column.name)
    missing_fraction = texts.null_count() / len(texts)
    description = Column(name=column.name, kind="category", label=label, unit=unit, missing_share=missing_fraction)
    return TypedColumn(description, texts.alias(column.name))


def _generate_id_column_name(headers: Sequence[str]) -> str:
    used_names = set(map(normalize_text, headers))
    return next(name for name in chain(["row"], map("row {}".format, count(2))) if name not in used_names)


def find_group_column(get_texts: Callable[[str], pl.Series], plan: ImportPlan, names: Sequence[str]) -> str | None:
    """Return the first of `names` that has no role in `plan` and holds repeating person ids, or None."""
    candidates = (name for name in names if plan.get_column_plan(name).role is None and is_person_id_header(name))
    return next((name for name in candidates if is_person_id_column(name, get_texts(name))), None)


def read_groups(table: Table, name: str) -> NDArray[np.int64]:
    """Return each row's person index. A row with a missing value gets an index of its own."""
    texts = table.get_column(name).str.to_lowercase()
    group_ranks = texts.replace(list(UNKNOWN_KEYS | DASHES), None).rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    return np.where(group_ranks > 0, group_ranks, group_ranks.max() + 1 + np.arange(len(group_ranks))) - 1


def read_ids(table: Table, name: str) -> list[str]:
    """Return the texts of column `name`. Raise `LineError` for an empty or duplicate id."""
    ids = table.get_column(name)
    if ids.has_nulls():
        line = table.lines[ids.is_null().arg_true()[0]]
        raise LineError(
            line, f", column {format_value(name)}: the id is empty. Give the patient an id, or delete the row."
        )
    if ids.n_unique() < len(ids):
        duplicate_id = ids.filter(~ids.is_first_distinct())[0]
        first_line, second_line = table.lines[(ids == duplicate_id).arg_true().to_numpy()[:2]]
        raise LineError(
            second_line,
            f", column {format_value(name)}: the id {format_value(duplicate_id)} is a duplicate of line {first_line}. "
            "Keep one row for each patient, or choose another id column and make this one the group column.",
        )
    return ids.to_list()


def append_numeric_columns(dataset: Dataset, numbers: pl.DataFrame) -> Dataset:
    """Return `dataset` with the columns of `numbers`, which has one row for each patient. Null and NaN are missing."""
    if numbers.width and numbers.height != len(dataset.ids):
        raise ValueError(f"`numbers` has {numbers.height} rows, but `dataset` has {len(dataset.ids)} patients.")
    schema = dataset.schema.model_copy(deep=True)
    used_names = set(map(normalize_text, schema.list_column_names()))
    values = dataset.values.to_dict()
    for column in numbers.get_columns():
        if normalize_text(column.name) in used_names:
            raise InputError(f"The table already has a column {format_value(column.name)}. Rename it.")
        floats = to_floats(column)
        description = describe_numbers(column.name, "number", sort_non_missing(floats), len(floats))
        if isinstance(description, Column):
            schema.columns.append(description)
            values[column.name] = pl.Series(floats, nan_to_null=True)
        else:
            schema.excluded.append(description)
    validate_encoded_size(schema, len(dataset.ids))
    return replace(dataset, schema=schema, values=pl.DataFrame(values or None, height=len(dataset.ids)))
