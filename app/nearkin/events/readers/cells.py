"""Parsing of times, values and ids. Regular cells are vectorized, and each distinct irregular text is parsed once."""

import re
from typing import Literal

import numpy as np
import polars as pl

from nearkin.core.errors import InputError
from nearkin.events.readers.files import build_null_texts, trim_texts
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.profiles import MAX_ABS_VALUE
from nearkin.tables.parsing.type_inference import TextColumn, read_dates
from nearkin.tables.schema.arrays import get_level_indices
from nearkin.tables.schema.normalization import format_value, normalize_level
from nearkin.tables.schema.numbers import (
    DECIMAL_MARKS,
    build_decimal_mark_pattern,
    is_not_measured,
    parse_number_by_mark,
    split_unit,
)

TimeUnit = Literal["dates", "seconds", "minutes", "hours", "days"]
_UNITS_PER_DAY = {"seconds": 86_400, "minutes": 1_440, "hours": 24, "days": 1}

_TIME_PATTERN = r"(?i)\d(?:,? |t|:)(\d{1,2}):(\d{2})(?::(\d{2}))?(?:[.,]\d+)? ?([ap])?"
_MAX_RESULT_LENGTH = 40  # characters; a longer text is discarded as a free-text note


def read_times(table: Table, name: str, time_unit: TimeUnit) -> pl.Series:
    """Return column `name` in fractional days: since 1970 for dates, otherwise since offset 0.

    Time zones are dropped. Raise `InputError` if a cell is not a time in `time_unit`.
    """
    column = table.get_column(name)
    if column.dtype.is_temporal() and column.dtype != pl.Time:
        if (time_unit == "dates") == (column.dtype == pl.Duration):
            raise InputError(f"Column {format_value(name)} does not hold {time_unit}. Say how the times are written.")
        if column.dtype == pl.Duration:
            return column.dt.total_seconds() / _UNITS_PER_DAY["seconds"]
        return _convert_to_epoch_days(column.dt.replace_time_zone(None) if column.dtype == pl.Datetime else column)
    if time_unit != "dates":
        parsed_values = read_values(table, name)
        if (non_numeric_rows := parsed_values["result"].is_not_null().arg_true()).len():
            raise table.build_cell_error(
                name, non_numeric_rows[0], f"is not a number of {time_unit}. Correct it, or choose dates as times."
            )
        return parsed_values["value"] / _UNITS_PER_DAY[time_unit]
    texts, indices = factorize_column(column)
    return _read_dates_and_times(_build_distinct_table(table, name, trim_texts(texts), indices), name).gather(indices)


def _convert_to_epoch_days(timestamps: pl.Series) -> pl.Series:
    return timestamps.cast(pl.Datetime("ms")).dt.epoch("s") / _UNITS_PER_DAY["seconds"]


def _read_dates_and_times(table: Table, name: str) -> pl.Series:
    texts = table.get_column(name)
    for time_format in ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f"):
        timestamps = texts.str.to_datetime(time_format, strict=False, time_unit="ms")
        if timestamps.null_count() == texts.null_count() and texts.str.contains(r"^\d{4}-").all():
            return _convert_to_epoch_days(timestamps)
    try:
        days, _ = read_dates(TextColumn(table, name))
    except InputError as error:  # remove the advice to change the column type, which does not apply to a time column
        raise InputError(re.sub(r", or mark the column .*", ".", str(error))) from None
    hour, minute, second, meridiem = (pl.col(group) for group in "1234")
    hours = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * meridiem.is_in(["p", "P"]))
    parts = texts.str.extract_groups(_TIME_PATTERN).struct.unnest().cast(dict.fromkeys("123", pl.Int64))
    seconds = parts.select((3600 * hours + 60 * minute + second.fill_null(0)).fill_null(0)).to_series()
    return (days.to_physical().cast(pl.Int64) * _UNITS_PER_DAY["seconds"] + seconds) / _UNITS_PER_DAY["seconds"]


def read_values(table: Table, name: str) -> pl.DataFrame:
    """Parse column `name` into a numeric `value` with its `unit`, or else a non-numeric `result`, for each cell.

    Raise `InputError` if a number's decimal mark is ambiguous.
    """
    column = table.get_column(name)
    if column.dtype.is_numeric():
        texts, floats = build_null_texts(len(column)), column.cast(pl.Float64)
        if column.dtype == pl.Float32:  # otherwise 0.6 would become 0.60000002
            floats = floats.round_sig_figs(7)
        return pl.DataFrame({"value": _mask_non_finite(floats), "unit": texts, "result": texts})
    texts, indices = factorize_column(column)
    texts = trim_texts(texts)
    detected_marks = [mark for mark in DECIMAL_MARKS if texts.str.contains(build_decimal_mark_pattern(mark)).any()]
    mark = detected_marks[0] if len(detected_marks) == 1 else table.decimal_mark
    is_plain = texts.str.contains(rf"^-?\d+(?:[{mark}]\d+)?$" if mark else r"^-?\d+$")
    plain_numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).set(~is_plain, None)
    irregular_indices = (~is_plain).arg_true()
    numbers, units, results = [], [], []
    for index, text in zip(irregular_indices.to_list(), texts.gather(irregular_indices).to_list(), strict=True):
        digits, unit = split_unit(text)
        numbers_by_mark = parse_number_by_mark(digits)
        if mark is None and len(set(numbers_by_mark.values())) > 1:
            problem = (
                f"could mean {numbers_by_mark['.']} or {numbers_by_mark[',']}. Write one decimal mark and no "
                f"thousands marks."
            )
            raise table.build_cell_error(name, (indices == index).arg_true()[0], problem)
        # A trailing plus, as in 2+, marks an ordinal grade rather than a lower bound.
        number = (
            None if text.endswith("+") else numbers_by_mark.get(mark or ".", next(iter(numbers_by_mark.values()), None))
        )
        numbers.append(number)
        units.append(None if number is None else unit)
        results.append(text if number is None and _is_result(text) else None)
    return pl.DataFrame(
        {
            "value": _mask_non_finite(plain_numbers.scatter(irregular_indices, pl.Series(numbers, dtype=pl.Float64))),
            "unit": build_null_texts(len(texts)).scatter(irregular_indices, pl.Series(units, dtype=pl.String)),
            "result": build_null_texts(len(texts)).scatter(irregular_indices, pl.Series(results, dtype=pl.String)),
        }
    ).select(pl.all().gather(indices))


def _is_result(text: str) -> bool:
    """Return whether `text` is a categorical result. Long texts are free-text notes, which may identify people."""
    return len(text) <= _MAX_RESULT_LENGTH and not is_not_measured(text) and re.search(r"[^\W_]|\+", text) is not None


def _mask_non_finite(numbers: pl.Series) -> pl.Series:
    return numbers.set(~(numbers.abs() <= MAX_ABS_VALUE), None)


def factorize_column(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct values as text, and each cell's index in them (null for a null cell)."""
    values = column.drop_nulls().unique(maintain_order=True)
    if column.dtype == pl.String:
        return values, get_level_indices(column, values)
    indexed_values = values.to_frame("cell").with_row_index("position")
    indices = column.to_frame("cell").join(indexed_values, on="cell", how="left", maintain_order="left")["position"]
    return values.cast(pl.String), indices


def match_id_indices(column: pl.Series, ids: pl.Series) -> pl.Series:
    """Return each cell's index in `ids`, or null if it has no match.

    Normalized matches are accepted if unambiguous: `p1` matches `P1`, and `7.0` or `7` matches `007`.
    """
    texts, indices = factorize_column(column)
    texts = trim_texts(texts)
    id_indices = get_level_indices(texts, ids)
    if (unmatched_indices := (id_indices.is_null() & texts.is_not_null()).arg_true()).len():
        index_by_key: dict[str, int | None] = {}
        for index, key in enumerate(map(_normalize_id, ids.to_list())):
            index_by_key[key] = None if key in index_by_key else index
        for index in id_indices.drop_nulls().to_list():  # if the events have both 007 and 7, these are different ids
            index_by_key[_normalize_id(ids[index])] = (
                None if _normalize_id(ids[index]) != normalize_level(ids[index]) else index
            )
        normalized_matches = [
            index_by_key.get(_normalize_id(text)) for text in texts.gather(unmatched_indices).to_list()
        ]
        id_indices = id_indices.scatter(unmatched_indices, pl.Series(normalized_matches, dtype=pl.UInt32))
    return id_indices.gather(indices)


def _normalize_id(text: str) -> str:
    return normalize_level(text).lstrip("0")


def _build_distinct_table(table: Table, name: str, texts: pl.Series, indices: pl.Series) -> Table:
    """Return the distinct `texts` as a table, each with the line number of its first occurrence."""
    first_rows = (indices.is_first_distinct() & indices.is_not_null()).arg_true().to_numpy()
    return Table(pl.DataFrame({name: texts}), np.asarray(table.lines[first_rows]), table.decimal_mark)
