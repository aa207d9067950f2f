"""Parsing of row additions and corrections, from JSON records or a file, into the cohort's text format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

import polars as pl

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.scoring_input import format_patient_label
from nearkin.tables.parsing.values import detect_column_format, read_column
from nearkin.tables.schema.normalization import (
    DASHES,
    MISSING_KEYS,
    UNKNOWN_KEYS,
    ColumnNameResolver,
    format_value,
    normalize_level,
)
from nearkin.tables.schema.numbers import is_number, split_unit
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Column, Outcome, Schema

RowLabelFormatter = Callable[[int], str]  # formats a row index for an error message


@dataclass(frozen=True)
class RowUpdates:
    """Input rows to add or correct. `cells[name]` maps row index to value, and omits rows that lack the column."""

    ids: list[str | None]
    cells: dict[str, dict[int, object]]  # keyed by the schema's column name
    format_row_label: RowLabelFormatter
    headers: dict[str, str]  # the file's header for each of the schema's column names
    file: Table | None = None
    clear_on_missing: bool = True  # whether a missing value overwrites a stored value

    @classmethod
    def from_records(cls, schema: Schema, records: Sequence[Mapping[str, object]]) -> Self:
        """Return the updates in JSON `records`. Raise `InputError` for a key that matches no column."""
        names = ColumnNameResolver(schema.list_column_names())
        cells: dict[str, dict[int, object]] = {}
        for row, record in enumerate(records):
            try:
                for name, key in names.match_keys(record).items():
                    cells.setdefault(name, {})[row] = record[key]
            except InputError as error:
                raise InputError(f"{format_patient_label(row)}: {error}") from None
        id_cells = cells.pop(schema.id_column, {})
        ids = convert_to_texts(
            schema.id_column, [id_cells.get(row) for row in range(len(records))], format_patient_label
        )
        return cls(ids, cells, format_patient_label, {})

    @classmethod
    def from_file(cls, schema: Schema, file: Table, clear_on_missing: bool) -> Self:
        """Return the updates in the table `file`. Raise `InputError` for a header that matches no column."""
        headers = ColumnNameResolver(schema.list_column_names()).match_keys(file.cells.columns)
        id_header = headers.pop(schema.id_column, None)
        ids = file.get_column(id_header).to_list() if id_header else [None] * file.cells.height
        cells = {name: dict(enumerate(file.get_column(header).to_list())) for name, header in headers.items()}
        return cls(ids, cells, file.format_row_label, headers, file, clear_on_missing)

    def get_parsing_column(self, column: Column) -> Column:
        """Return `column` with the input file's decimal mark and date order, or unchanged for records."""
        return detect_column_format(self.file, self.headers[column.name], column) if self.file else column


def convert_to_texts(name: str, cells: Sequence[object], format_row_label: RowLabelFormatter) -> list[str | None]:
    """Return the cells of an untyped column, such as ids, as trimmed text or None."""
    texts = []
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict):
            raise InputError(f"{format_row_label(row)}, column {format_value(name)}: send a number, a string or null.")
        text = "" if cell is None else str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
        texts.append(text.encode(errors="replace").decode().replace("\0", "").strip() or None)
    return texts


def read_values(column: Column, cells: Sequence[object], format_row_label: RowLabelFormatter) -> pl.Series:
    """Parse `cells` as `read_column` does, but with one spelling for each new level and display text unchanged."""
    if column.kind != "category":
        return read_column(column, cells, format_row_label)
    if not column.levels:
        missing_keys = MISSING_KEYS | set(map(normalize_level, column.missing_values))
        texts = convert_to_texts(column.name, cells, format_row_label)
        return pl.Series(
            [text if text and normalize_level(text) not in missing_keys else None for text in texts], dtype=pl.String
        )
    levels = read_column(column, cells, format_row_label)
    spelling_by_key: dict[str, str] = {}
    canonical_spellings = {
        text: spelling_by_key.setdefault(normalize_level(text), text)
        for text in levels.drop_nulls().unique(maintain_order=True)
    }
    return levels.replace(canonical_spellings)


def read_labels(
    outcome: Outcome, plan: ImportPlan, cells: Sequence[object], format_row_label: RowLabelFormatter
) -> tuple[list[int], list[str | None]]:
    """Return each cell's level index (-1 for unknown), and its text before levels are merged.

    Raise `InputError` for a cell that is not a level of `outcome`.
    """
    merged_levels = dict.fromkeys(plan.get_column_plan(outcome.name).missing) | plan.merged.get(outcome.name, {})
    index_by_key = {normalize_level(level): level_index for level_index, level in enumerate(outcome.levels)}
    label_by_key = dict.fromkeys(UNKNOWN_KEYS | DASHES, -1) | index_by_key
    label_by_key |= {
        normalize_level(old_level): index_by_key.get(normalize_level(new_level or ""), -1)
        for old_level, new_level in merged_levels.items()
    }
    category_column = Column(name=outcome.name, kind="category", label="", levels=[*outcome.levels, *merged_levels])
    texts: list[str | None] = read_column(category_column, cells, format_row_label).to_list()
    labels = {text: label_by_key.get(normalize_level(text or "")) for text in set(texts)}
    for row, text in enumerate(texts):
        if labels[text] is None:
            raise InputError(
                f"{format_row_label(row)}, column {format_value(outcome.name)}: {format_value(text)} is "
                f"not a level of this outcome. "
                f"Use one of {', '.join(map(format_value, outcome.levels))}, or leave it empty if it is unknown."
            )
    return [label for text in texts if (label := labels[text]) is not None], texts


def format_cells(stored_texts: pl.Series, column: Column, values: pl.Series) -> list[str | None]:
    """Return `values` as text in the format of `stored_texts`, so that the column still parses as a whole."""
    if column.kind == "category":
        return values.to_list()
    example = next((text for text in stored_texts.drop_nulls().head(200) if any(map(str.isdigit, text))), "")
    digits, unit = split_unit(example)

    def format_cell(value: float | date) -> str:
        if isinstance(value, date):
            return value.isoformat().replace("-", "") if is_number(example) else value.isoformat()
        text = repr(value).removesuffix(".0")
        if "e" not in text and len(text.partition(".")[2]) == 3:
            text += "0"  # 1.234 is ambiguous with a thousands separator
        text = text.replace(".", column.decimal_mark or ".")
        return example.replace(digits, text, 1) if unit else text

    return [None if value is None else format_cell(value) for value in values]
