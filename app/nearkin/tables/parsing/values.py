"""Parsing of input values for an existing column, according to its stored type."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from types import NoneType

import numpy as np
import polars as pl

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.profiles import MAX_ABS_VALUE
from nearkin.tables.schema.dates import DATE_ORDERS, parse_date, parse_date_number
from nearkin.tables.schema.normalization import DASHES, MISSING_KEYS, format_value, normalize_level
from nearkin.tables.schema.numbers import (
    DECIMAL_MARKS,
    build_decimal_mark_pattern,
    get_bound_offset,
    is_not_measured,
    parse_number_by_mark,
    split_unit,
)
from nearkin.tables.schema.schema import Column

_BOOLEAN_LEVELS = {True: ("true", "yes", "1", "y", "t"), False: ("false", "no", "0", "n", "f")}
_SCALARS = (str, int, float, date, NoneType)
_DTYPES = {"number": pl.Float64, "category": pl.String, "date": pl.Date}


class _CellParseError(Exception):
    """A value is invalid for its column. The message completes a sentence that starts with the value."""


def read_column(column: Column, cells: Sequence[object], format_row_label: Callable[[int], str]) -> pl.Series:
    """Parse JSON values or texts as `column.kind`. Raise `InputError`, naming the row by `format_row_label`."""
    if column.missing_values:
        codes = set(map(normalize_level, column.missing_values))
        cells = [None if normalize_level(str(cell)) in codes else cell for cell in cells]
    types = set(map(type, cells))
    is_plain_text = column.decimal_mark == "." and types <= {str, NoneType}
    if column.kind == "number" and (is_plain_text or types <= {float, int, NoneType}):
        numbers = pl.Series(cells, dtype=pl.String if is_plain_text else pl.Float64, strict=False)
        numbers = numbers.cast(pl.Float64, strict=False) if is_plain_text else numbers
        valid_count = np.count_nonzero(np.abs(numbers.to_numpy()) <= MAX_ABS_VALUE)
        if valid_count == len(cells) or valid_count + cells.count(None) == len(cells):
            return numbers

    def build_error(row: int, problem: object) -> InputError:
        return InputError(
            f"{format_row_label(row)}, column {format_value(column.name)}: {format_value(cells[row])} {problem}"
        )

    if not all(issubclass(cell_type, _SCALARS) for cell_type in types):
        row = next(row for row, cell in enumerate(cells) if not isinstance(cell, _SCALARS))
        raise build_error(row, "is not a single value. Send a number, a string or null.")
    parse_cell = _build_cell_parser(column)
    keys = list(zip(map(type, cells), cells, strict=True))  # with the type, since True == 1
    values: dict[tuple[type, object], object] = dict.fromkeys(keys)
    for key in values:
        try:
            values[key] = None if key[1] is None else parse_cell(key[1])
        except _CellParseError as problem:
            raise build_error(keys.index(key), problem) from None
    return pl.Series(list(map(values.__getitem__, keys)), dtype=_DTYPES[column.kind])


def _build_cell_parser(column: Column) -> Callable[[object], object]:
    if column.kind == "number":
        return lambda cell: _read_number(column, cell)
    if column.kind == "date":
        return lambda cell: _read_date(column, str(cell).strip())
    levels = {normalize_level(level): level for level in column.levels}
    return lambda cell: _read_level(levels, cell)


def _read_number(column: Column, cell: object) -> float | None:
    if isinstance(cell, str):
        if is_not_measured(cell):
            return None
        cell = _parse_number_text(column, cell.strip())
    if isinstance(cell, int | float) and abs(cell) <= MAX_ABS_VALUE and (column.binary or not isinstance(cell, bool)):
        return float(cell)
    raise _CellParseError("is not a finite number. Send a number, or null if it is missing.")


def _parse_number_text(column: Column, text: str) -> float | None:
    digits, unit = split_unit(text)
    text = digits if unit == column.unit else text
    numbers_by_mark = parse_number_by_mark(text)
    if not numbers_by_mark:
        return None
    if column.decimal_mark is None and len(set(numbers_by_mark.values())) > 1:
        raise _CellParseError(
            f"could mean {numbers_by_mark['.']} or {numbers_by_mark[',']}. Send a JSON number, or write "
            f"it as 1234 or 1.2340."
        )
    number = numbers_by_mark[
        column.decimal_mark if column.decimal_mark in numbers_by_mark else next(iter(numbers_by_mark))
    ]
    return number + get_bound_offset(text) if column.whole and number.is_integer() else number


def _read_date(column: Column, text: str) -> date | None:
    if is_not_measured(text):
        return None
    dates_by_order = {
        order: day for order in DATE_ORDERS if (day := parse_date(text, order) or parse_date_number(text))
    }
    if column.date_order in dates_by_order:
        return dates_by_order[column.date_order]
    if len(set(dates_by_order.values())) != 1:
        problem = "could be day first or month first" if dates_by_order else "is not a date"
        raise _CellParseError(f"{problem}. Send it year first, as 2024-01-31, or null if it is missing.")
    return next(iter(dates_by_order.values()))


def _read_level(levels: Mapping[str, str], cell: object) -> str | None:
    """Return the level of `cell`, or its text if unseen. `levels` maps normalized keys to the cohort's spellings."""
    if isinstance(cell, bool):
        for true_key, false_key in zip(_BOOLEAN_LEVELS[True], _BOOLEAN_LEVELS[False], strict=True):
            if levels.keys() <= {true_key, false_key} or {true_key, false_key} <= levels.keys():
                return levels.get(true_key if cell else false_key, str(cell).lower())
    text = str(cell).strip().encode(errors="replace").decode()  # JSON can contain a lone surrogate
    key = normalize_level(text)
    return levels.get(key) or (None if key in MISSING_KEYS or key in DASHES else text)


def detect_column_format(table: Table, header: str, column: Column) -> Column:
    """Return `column` with the decimal mark or date order detected in column `header` of another file."""
    texts = table.get_column(header)
    if column.kind == "number":
        marks = [mark for mark in DECIMAL_MARKS if texts.str.contains(build_decimal_mark_pattern(mark)).any()]
        mark = table.decimal_mark if not marks else marks[0] if len(marks) == 1 else None
        return column.model_copy(update={"decimal_mark": mark})
    if column.kind == "date":
        candidate_orders = [
            [order for order in DATE_ORDERS if parse_date(text, order)] for text in texts.drop_nulls().unique()
        ]
        if orders := {text_orders[0] for text_orders in candidate_orders if len(text_orders) == 1}:
            return column.model_copy(update={"date_order": orders.pop() if len(orders) == 1 else None})
    return column
