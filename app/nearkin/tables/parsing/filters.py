"""Row filters of an import plan."""

from collections.abc import Sequence
from datetime import date

import numpy as np
from numpy.typing import NDArray

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.dataset import apply_recodings
from nearkin.tables.parsing.type_inference import TextColumn, read_dates, read_numbers
from nearkin.tables.schema.arrays import to_floats
from nearkin.tables.schema.dates import to_epoch_days
from nearkin.tables.schema.normalization import DASHES, MISSING_KEYS, format_value, normalize_level
from nearkin.tables.schema.plan import ImportPlan, RowFilter

NO_ROWS_MESSAGE = "The filters exclude every patient. Check their values and bounds."


def filter_rows(table: Table, plan: ImportPlan) -> tuple[NDArray[np.int64], list[int]]:
    """Return the indices of the rows that pass, and how many rows each filter excludes, applied in order."""
    rows, excluded_counts = np.arange(table.cells.height), []
    missing_code_plan = ImportPlan(columns=plan.columns)  # filters refer to outcome levels before merging
    for row_filter in plan.filters:
        input_count = len(rows)
        if input_count and (row_filter.values or row_filter.minimum is not None or row_filter.maximum is not None):
            input_table = table.select_columns([row_filter.column]).select_rows(rows)
            matches = _match_values(
                TextColumn(input_table, row_filter.column),
                row_filter.values,
                plan.get_column_plan(row_filter.column).missing,
            )
            if row_filter.minimum is not None or row_filter.maximum is not None:
                matches = matches | _match_range(
                    TextColumn(apply_recodings(input_table, missing_code_plan), row_filter.column), row_filter
                )
            rows = rows[matches == (row_filter.action == "keep")]
        excluded_counts.append(input_count - len(rows))
    return rows, excluded_counts


def _match_values(column: TextColumn, values: Sequence[str], missing_codes: Sequence[str]) -> NDArray[np.bool_]:
    keys = set(map(normalize_level, values))
    if includes_missing := "" in keys:
        keys |= MISSING_KEYS if "+" in column.counts else MISSING_KEYS | DASHES
        keys.update(map(normalize_level, missing_codes))
    texts = [text for text in column.counts if normalize_level(text) in keys]
    return column.texts.is_in(texts).fill_null(includes_missing).to_numpy()


def _match_range(column: TextColumn, row_filter: RowFilter) -> NDArray[np.bool_]:
    date_flags = {isinstance(bound, date) for bound in (row_filter.minimum, row_filter.maximum) if bound is not None}
    if len(date_flags) > 1:
        raise InputError(
            f"The filter on {format_value(column.name)} has a date and a number as bounds. Give two of a kind."
        )
    numbers = to_floats((read_dates if True in date_flags else read_numbers)(column)[0])
    return (numbers >= _convert_bound(row_filter.minimum, -np.inf)) & (
        numbers <= _convert_bound(row_filter.maximum, np.inf)
    )


def _convert_bound(bound: float | date | None, default: float) -> float:
    if isinstance(bound, date):
        return to_epoch_days(bound)
    return default if bound is None else bound
