"""Parsing and validation of external samples, from JSON records or a file, against a cohort's schema."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.dataset import read_ids
from nearkin.tables.parsing.feature_encoding import validate_encoded_size
from nearkin.tables.parsing.values import detect_column_format, read_column
from nearkin.tables.schema.arrays import to_floats
from nearkin.tables.schema.dates import convert_days_to_date
from nearkin.tables.schema.normalization import ColumnNameResolver, format_value, format_value_list
from nearkin.tables.schema.schema import Column, Schema


class Flag(BaseModel):
    """A warning that a patient's risks may be unreliable. `column` is null if it concerns the whole record."""

    column: str | None
    problem: Literal["out of range", "unseen level", "mostly missing", "unlike the cohort"]
    message: str


def read_patients(schema: Schema, records: Sequence[Mapping[str, object]]) -> tuple[pl.DataFrame, list[list[Flag]]]:
    """Return typed values shaped like `Dataset.values`, and each record's flags. An unseen level is kept as sent.

    Raise `InputError` for an unknown or absent column, or for a value that does not parse.
    """
    validate_encoded_size(schema, len(records))
    columns = zip(schema.columns, _group_cells_by_column(schema, records), strict=True)
    return _build_flagged_values(
        schema, [read_column(column, cells, format_patient_label) for column, cells in columns], len(records)
    )


def read_external_samples(schema: Schema, table: Table) -> tuple[list[str], pl.DataFrame, list[list[Flag]]]:
    """Return the ids of `table`, then the results of `read_patients`. Without an id column, ids count from 1."""
    patient_count, headers = table.cells.height, table.cells.columns
    validate_encoded_size(schema, patient_count)
    names = ColumnNameResolver(schema.list_column_names())
    values = [
        read_column(detect_column_format(table, key, column), table.get_column(key).to_list(), table.format_row_label)
        if key in table.cells
        else read_column(column, [None] * patient_count, table.format_row_label)
        for column, key in zip(schema.columns, _match_keys(schema, names, headers), strict=True)
    ]
    id_column = next((header for header in headers if names.resolve_name(header) == schema.id_column), None)
    ids = read_ids(table, id_column) if id_column else [str(row + 1) for row in range(patient_count)]
    return ids, *_build_flagged_values(schema, values, patient_count)


def format_patient_label(row: int) -> str:
    """Return the one-based label of a record for error messages."""
    return f"Patient {row + 1}"


def iter_value_flags(column: Column, values: pl.Series) -> Iterator[tuple[int, Flag]]:
    """Yield the row index and flag of each unseen level or implausible value."""
    return (_iter_unknown_level_flags if column.kind == "category" else _iter_range_flags)(column, values)


def _build_flagged_values(
    schema: Schema, columns: Sequence[pl.Series], patient_count: int
) -> tuple[pl.DataFrame, list[list[Flag]]]:
    flags: list[list[Flag]] = [[] for _ in range(patient_count)]
    values = {}
    for column, series in zip(schema.columns, columns, strict=True):
        values[column.name] = series
        for row, flag in iter_value_flags(column, series):
            flags[row].append(flag)

    # Columns that are missing for most of the cohort do not count toward a record's completeness.
    expected_columns = [values[column.name] for column in schema.columns if column.missing_share < 0.5]
    missing_counts = np.zeros(patient_count, dtype=np.int64)
    for series in filter(pl.Series.has_nulls, expected_columns):
        missing_counts += series.is_null().to_numpy() if series.dtype == pl.String else np.isnan(to_floats(series))
    for row in np.flatnonzero(missing_counts > len(expected_columns) / 2).tolist():
        message = f"{missing_counts[row]} of the {len(expected_columns)} values that patients usually have are missing."
        flags[row].append(Flag(column=None, problem="mostly missing", message=message))
    return pl.DataFrame(values or None, height=patient_count), flags


def _group_cells_by_column(schema: Schema, records: Sequence[Mapping[str, object]]) -> list[Sequence[object]]:
    names = ColumnNameResolver(schema.list_column_names())
    key_cache: dict[tuple[str, ...], tuple[str, ...]] = {}  # records nearly always share their keys
    cells: list[object] = []
    for number, record in enumerate(records, start=1):
        record_keys = tuple(record)
        if (keys := key_cache.get(record_keys)) is None:
            try:
                keys = key_cache[record_keys] = _match_keys(schema, names, record_keys)
            except InputError as error:
                raise InputError(f"Patient {number}: {error}") from None
        cells.extend(record.values() if keys == record_keys else map(record.get, keys))
    return [cells[index :: len(schema.columns)] for index in range(len(schema.columns))]


def _match_keys(schema: Schema, names: ColumnNameResolver, input_keys: Sequence[str]) -> tuple[str, ...]:
    """Return the input key for each of `schema.columns`. Raise `InputError` if a required column is absent."""
    key_by_name = names.match_keys(input_keys)
    if missing_names := [
        column.name for column in schema.columns if column.name not in key_by_name and not column.optional
    ]:
        raise InputError(
            f"Absent columns: {format_value_list(missing_names)}. Send each, with null for a missing value."
        )
    return tuple(key_by_name.get(column.name, column.name) for column in schema.columns)


def _iter_unknown_level_flags(column: Column, values: pl.Series) -> Iterator[tuple[int, Flag]]:
    rows = (~values.is_in(column.levels)).arg_true()
    level_list = format_value_list(column.levels)
    for row, level in zip(rows.to_list(), values.gather(rows).to_list(), strict=True):
        message = f"{column.name}: no patient in the cohort has {format_value(level)}. Its levels are {level_list}."
        yield row, Flag(column=column.name, problem="unseen level", message=message)


def _iter_range_flags(column: Column, values: pl.Series) -> Iterator[tuple[int, Flag]]:
    lower_bound, upper_bound = column.plausible_minimum, column.plausible_maximum
    if lower_bound is None or upper_bound is None:
        return
    numbers = to_floats(values)
    out_of_range_mask = (numbers < lower_bound) | (numbers > upper_bound)
    if column.binary:
        out_of_range_mask |= (numbers > 0) & (numbers < 1)
    elif column.has_zeros:
        out_of_range_mask &= numbers != 0
    if not out_of_range_mask.any():
        return

    def format_number(number: float) -> str:
        if column.kind == "date":
            return str(convert_days_to_date(number))
        return f"{number:.4g}" if abs(number) < 1000 else f"{number:.7g}"

    expected = (
        "0 or 1"
        if column.binary
        else f"{format_number(lower_bound)} to {format_number(upper_bound)} {column.unit or ''}".rstrip()
    )
    advice = "Check the date." if column.kind == "date" else "Check the value and its unit."
    for row in np.flatnonzero(out_of_range_mask).tolist():
        message = f"{column.name}: {format_number(numbers[row])} is out of range for this cohort ({expected}). {advice}"
        yield row, Flag(column=column.name, problem="out of range", message=message)
