"""Type inference and parsing of text columns as numbers, dates or categories."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import Table, iter_column_batches
from nearkin.tables.parsing import identifiers
from nearkin.tables.parsing.profiles import (
    count_texts,
    describe_category,
    describe_numbers,
    get_exclusion_reason,
    sort_non_missing,
)
from nearkin.tables.schema.arrays import get_level_indices, to_array, to_floats
from nearkin.tables.schema.dates import DATE_ORDERS, TIME_OF_DAY_PATTERN, DateOrder, parse_date, parse_date_number
from nearkin.tables.schema.normalization import MISSING_KEYS, format_value, resolve_level_spellings
from nearkin.tables.schema.numbers import (
    DECIMAL_MARKS,
    get_bound_offset,
    is_bound,
    is_not_measured,
    is_number,
    parse_number,
    split_unit,
)
from nearkin.tables.schema.schema import Column, ColumnKind, ExcludedColumn

_COMMON_MISSING = ["NA", "N/A", "n/a", "NaN", "nan", "?", ".", "NULL"]
_CODE_PATTERN = re.compile(r"[A-Za-z]\d[\d.]*|\d[A-Ca-c]\d?")  # V57, E11.9, 3b
_PROBE_ROW_COUNT = 20  # rows checked first for non-numeric cells
_INFERENCE_SAMPLE_SIZE = 2_000  # distinct texts from which a type is inferred
_RECLASSIFY_HINT = "or mark the column as a category, or leave it out."


@dataclass(frozen=True)
class TypedColumn:
    """A column's schema entry and parsed values."""

    description: Column
    values: pl.Series


@dataclass(frozen=True)
class _ParsedNumbers:
    """Parsed numbers, or dates as epoch days, before their statistics are computed."""

    kind: ColumnKind
    numbers: NDArray[np.float64]  # NaN is missing
    sorted_numbers: NDArray[np.float64]
    details: Mapping[str, object]  # `Column` fields that parsing determined


class TextColumn:
    """One column of a table. `plain_numbers` (NaN for missing) is set if every cell was parsed by a vectorized cast."""

    def __init__(self, table: Table, name: str, plain_numbers: NDArray[np.float64] | None = None) -> None:
        self.table, self.name, self.plain_numbers = table, name, plain_numbers
        self.texts = table.get_column(name)

    @cached_property
    def counts(self) -> dict[str, int]:
        """Return the frequency of each text. Parsing in Python runs once for each distinct text."""
        return count_texts(self.texts)

    @cached_property
    def non_missing_texts(self) -> list[str]:
        """Return the sorted distinct texts that do not denote a missing number or date."""
        return sorted(text for text in self.counts if not is_not_measured(text))

    def count_levels(self, missing_keys: frozenset[str] = MISSING_KEYS) -> tuple[dict[str, int], dict[str, str]]:
        """Return the count of each level in canonical order, and a mapping from text to level."""
        levels, level_by_text = resolve_level_spellings(self.counts, missing_keys)
        counts = dict.fromkeys(levels, 0)
        for text, level in level_by_text.items():
            counts[level] += self.counts[text]
        return counts, level_by_text

    def count_levels_up_to(self, max_level_count: int, missing_keys: frozenset[str] = MISSING_KEYS) -> dict[str, int]:
        """Return the count of each level, or an empty dict if there are more than `max_level_count`."""
        levels = self.count_levels(missing_keys)[0] if self.texts.n_unique() <= 10 * max_level_count else {}
        return levels if len(levels) <= max_level_count else {}

    def map_texts(self, values: Mapping[str, object], dtype: type[pl.DataType]) -> pl.Series:
        """Return the column mapped through `values`, with null for texts that are not keys."""
        if (
            dtype is pl.String
            and len(values) == len(self.counts)
            and all(text == value for text, value in values.items())
        ):
            return self.texts
        return pl.Series(list(values.values()), dtype=dtype).gather(get_level_indices(self.texts, list(values)))

    def build_error(self, texts: Sequence[str], problem: str) -> InputError:
        """Return an error that names the first cell whose text is in `texts`."""
        return self.table.build_cell_error(self.name, self.texts.is_in(list(texts)).arg_true()[0], problem)


def iter_text_columns(table: Table, names: Sequence[str]) -> Iterator[TextColumn]:
    """Yield the columns in `names`, with plain numbers, the common case, parsed in vectorized batches."""
    name_iterator, height = iter(names), table.cells.height
    for batch in iter_column_batches([table.cells.get_column(name) for name in names]):
        texts = batch.str.replace(",", ".", literal=True) if table.decimal_mark == "," else batch
        numbers = texts.cast(pl.Float64, strict=False).rechunk().to_numpy().reshape(-1, height)
        unparsed_mask = ~np.isfinite(numbers) & batch.is_not_null().to_numpy().reshape(-1, height)
        non_numeric_mask = _has_non_numeric_cells(batch, unparsed_mask)
        if table.decimal_mark != ".":
            non_numeric_mask |= (
                batch.str.contains(r"\d\.\d").fill_null(False).to_numpy().reshape(-1, height).any(axis=1)
            )
        for column, is_non_numeric in zip(numbers, non_numeric_mask, strict=True):
            yield TextColumn(table, next(name_iterator), None if is_non_numeric else column)


def _has_non_numeric_cells(batch: pl.Series, unparsed_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return, for each column, whether a cell in `unparsed_mask` (columns × rows) is not a common missing token."""
    non_numeric_mask = np.zeros(len(unparsed_mask), dtype=np.bool_)
    for row_count in (_PROBE_ROW_COUNT, None):  # the first rows decide most text columns
        if (unchecked_mask := unparsed_mask[:, :row_count] & ~non_numeric_mask[:, None]).any():
            column, row = np.nonzero(unchecked_mask)
            non_numeric_mask[
                column[~batch.gather(column * unparsed_mask.shape[1] + row).is_in(_COMMON_MISSING).to_numpy()]
            ] = True
    return non_numeric_mask


def parse_column(column: TextColumn, requested_kind: ColumnKind | None = None) -> TypedColumn | ExcludedColumn:
    """Parse `column` as `requested_kind`, or if that is None, infer the type and exclude identifiers.

    Raise `InputError` for a cell that is invalid or ambiguous.
    """
    parsed_column = _parse_values(column, requested_kind)
    typed_column = (
        _build_typed_column(column.name, parsed_column) if isinstance(parsed_column, _ParsedNumbers) else parsed_column
    )
    if isinstance(typed_column, TypedColumn):
        typed_column.description.unit = typed_column.description.unit or column.table.units.get(column.name)
    return typed_column


def read_array(
    column: TextColumn, requested_kind: ColumnKind | None
) -> NDArray[np.float64] | NDArray[np.int32] | ExcludedColumn:
    """Return the result of `parse_column` in the format of `to_array`, without computing numeric statistics."""
    parsed_column = _parse_values(column, requested_kind)
    if isinstance(parsed_column, TypedColumn):
        return to_array(parsed_column.description, parsed_column.values)
    return parsed_column.numbers if isinstance(parsed_column, _ParsedNumbers) else parsed_column


def _parse_values(
    column: TextColumn, requested_kind: ColumnKind | None
) -> _ParsedNumbers | TypedColumn | ExcludedColumn:
    if requested_kind is None and (reason := identifiers.detect_identifier_by_header(column.name, column.texts)):
        return ExcludedColumn(name=column.name, reason=reason)
    kind = requested_kind or infer_column_type(column)
    if kind == "category":
        return _read_category(column, screen_identifiers=requested_kind is None)
    return _parse_numeric_column(column, kind, screen_identifiers=requested_kind is None)


def infer_column_type(column: TextColumn) -> ColumnKind:
    """Return the type of the majority of values, so that the other cells raise errors and do not become levels."""
    if identifiers.is_code_column(column.name, column.texts):
        return "category"
    if (
        identifiers.is_date_header(column.name)
        and column.non_missing_texts
        and all(map(parse_date_number, column.non_missing_texts))
    ):
        return "date"
    if column.plain_numbers is not None:
        return "number"
    # Use a systematic sample of the distinct texts.
    step = len(column.non_missing_texts) // _INFERENCE_SAMPLE_SIZE + 1
    sample = {text: column.counts[text] for text in column.non_missing_texts[::step]}
    numbers = [text for text in sample if is_number(text)]
    words = sample.keys() - numbers
    if sum(bool(_CODE_PATTERN.fullmatch(word)) for word in words) >= max(3, len(words) / 2, min(10, len(sample) / 25)):
        return "category"

    def is_majority(texts: Collection[str]) -> bool:
        is_cell_majority = 2 * sum(sample[text] for text in texts) >= sum(sample.values())
        return bool(texts) and (is_cell_majority or len(texts) >= max(5, 0.75 * len(sample)))

    if (is_majority(numbers) and not all(map(is_bound, numbers))) or _infer_common_unit(sample):
        return "number"
    return (
        "date"
        if is_majority([word for word in words if any(parse_date(word, date_order) for date_order in DATE_ORDERS)])
        else "category"
    )


def _infer_common_unit(texts: Collection[str]) -> str | None:
    """Return the unit of most texts, or None. A few texts such as `2 vessel` and `3 vessel` are levels."""
    units = Counter(unit for text in texts if (unit := split_unit(text)[1]))
    if units.total() <= len(texts) / 2:
        return None
    unit, count = units.most_common(1)[0]
    return unit if count >= 6 or unit == "%" else None


def _read_category(column: TextColumn, screen_identifiers: bool) -> TypedColumn | ExcludedColumn:
    counts, level_by_text = column.count_levels()
    if screen_identifiers and (reason := identifiers.detect_identifier_by_levels(counts, len(column.texts))):
        return ExcludedColumn(name=column.name, reason=reason)
    description = describe_category(column.name, counts, len(column.texts))
    if isinstance(description, ExcludedColumn):
        return description
    return TypedColumn(description, column.map_texts(level_by_text, pl.String).alias(column.name))


def _parse_numeric_column(
    column: TextColumn, kind: ColumnKind, screen_identifiers: bool
) -> _ParsedNumbers | ExcludedColumn:
    details: Mapping[str, object]
    if kind == "number" and column.plain_numbers is not None:
        numbers, details = column.plain_numbers, {"decimal_mark": column.table.decimal_mark}
    else:
        values, details = (read_dates if kind == "date" else read_numbers)(column)
        numbers = to_floats(values)
    sorted_numbers = sort_non_missing(numbers)
    reason = (
        screen_identifiers
        and kind == "number"
        and identifiers.detect_identifier_by_numbers(column.name, sorted_numbers, column.texts)
    )
    if reason := reason or get_exclusion_reason(column.name, sorted_numbers, len(numbers)):
        return ExcludedColumn(name=column.name, reason=reason)
    return _ParsedNumbers(kind, numbers, sorted_numbers, details)


def _build_typed_column(name: str, parsed_numbers: _ParsedNumbers) -> TypedColumn:
    description = describe_numbers(
        name, parsed_numbers.kind, parsed_numbers.sorted_numbers, len(parsed_numbers.numbers)
    )
    assert isinstance(description, Column)
    values = pl.Series(name, parsed_numbers.numbers, nan_to_null=True)
    if parsed_numbers.kind == "date":
        values = values.cast(pl.Int32).cast(pl.Date)
    return TypedColumn(description.model_copy(update=parsed_numbers.details), values)


def read_numbers(column: TextColumn) -> tuple[pl.Series, dict[str, object]]:
    """Return the column as Float64, and the `Column` fields that parsing determined: decimal mark, unit and note."""
    unit = _infer_common_unit(column.non_missing_texts)

    def parse_cell(text: str, mark: str) -> float | None:
        digits, cell_unit = split_unit(text) if unit else (text, None)
        has_same_unit = (cell_unit or "").lower().rstrip("s") == (unit or "").lower().rstrip("s")
        return parse_number(digits, "." if mark == "." else ",") if has_same_unit else None

    numbers, mark = _parse_with_convention(
        column,
        DECIMAL_MARKS,
        parse_cell,
        default=column.table.decimal_mark,
        expected_type=f"a number in {format_value(unit)}" if unit else "a number",
        hint="Write the column with one decimal mark and no thousands marks, as 1234 or 1.2340.",
    )
    details: dict[str, object] = {"decimal_mark": mark}
    if unit:
        details["unit"] = unit
    if bounds := [text for text in numbers if is_bound(text)]:
        if all(number.is_integer() for number in numbers.values()):
            numbers.update({text: numbers[text] + get_bound_offset(text) for text in bounds})
        details["note"] = f"A bound such as {format_value(bounds[0])} is read as {numbers[bounds[0]]:g}."
    return column.map_texts(numbers, pl.Float64), details


def read_dates(column: TextColumn) -> tuple[pl.Series, dict[str, object]]:
    """Return the column as Date, and the `Column` field `date_order`."""

    def parse_cell(text: str, order: DateOrder) -> date | None:
        return parse_date_number(text) if is_numeric else parse_date(text, order)

    # Remove the time of day first, which leaves far fewer distinct texts to parse.
    days = pl.DataFrame({column.name: column.texts.str.replace(TIME_OF_DAY_PATTERN, "${1}")})
    column = TextColumn(replace(column.table, cells=days), column.name)
    is_numeric = all(map(is_number, column.non_missing_texts))
    dates, order = _parse_with_convention(
        column,
        DATE_ORDERS,
        parse_cell,
        default=None,
        expected_type="a date",
        hint="Write the dates year first, as 2024-01-31.",
    )
    return column.map_texts(dates, pl.Date), {"date_order": order}


def _parse_with_convention[Convention: str, Value: (float, date)](
    column: TextColumn,
    conventions: Sequence[Convention],
    parse_cell: Callable[[str, Convention], Value | None],
    default: Convention | None,
    expected_type: str,
    hint: str,
) -> tuple[dict[str, Value], Convention | None]:
    """Return each text's value under the one of two `conventions` that parses the whole column, and that convention.

    If both parse it with different values, use `default`, or raise `InputError` if `default` is None.
    """
    texts = column.non_missing_texts
    values_by_convention: dict[Convention, dict[str, Value]] = {
        convention: {text: value for text in texts if (value := parse_cell(text, convention)) is not None}
        for convention in conventions
    }
    first_values: dict[str, Value] = values_by_convention[conventions[0]]
    second_values: dict[str, Value] = values_by_convention[conventions[1]]
    if invalid_texts := [text for text in texts if text not in first_values and text not in second_values]:
        count = sum(column.counts[text] for text in invalid_texts)
        count_message = f" The column has {count:,} such cells." if count > 1 else ""
        raise column.build_error(
            invalid_texts, f"is not {expected_type}.{count_message} Correct or empty the cell, {_RECLASSIFY_HINT}"
        )
    valid_conventions = [
        convention for convention in conventions if len(values_by_convention[convention]) == len(texts)
    ]
    if not valid_conventions:
        minority_texts, majority_texts = sorted(
            ([*first_values.keys() - second_values.keys()], [*second_values.keys() - first_values.keys()]), key=len
        )
        raise column.build_error(
            minority_texts,
            f"is written differently from {format_value(min(majority_texts))} in the same column. {hint}",
        )
    if len(valid_conventions) == 1:
        return values_by_convention[valid_conventions[0]], valid_conventions[0]
    if default is None and (ambiguous_texts := [text for text in texts if first_values[text] != second_values[text]]):
        text = column.texts.filter(column.texts.is_in(ambiguous_texts))[0]
        raise column.build_error([text], f"could mean {first_values[text]} or {second_values[text]}. {hint}")
    return (first_values if default is None else values_by_convention[default]), default
