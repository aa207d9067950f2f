"""Column statistics for the schema: ranges, levels and encoding parameters."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.core.errors import InputError
from nearkin.tables.schema.arrays import to_floats
from nearkin.tables.schema.limits import MAX_CATEGORY_LEVELS, validate_limit
from nearkin.tables.schema.normalization import format_value, resolve_level_spellings, split_label_and_unit
from nearkin.tables.schema.schema import Column, ColumnKind, ExcludedColumn

MAX_ABS_VALUE = 1e100  # squares of differences must stay finite
MIN_INDICATOR_MISSING_FRACTION = 0.05  # from this fraction, a numeric column gets a missing-value indicator
MAX_ONE_HOT_LEVELS = 50  # less frequent levels are pooled into one feature
_TAIL_FRACTION = 0.005  # trimmed from each tail for the plausible range
_DAYS_PER_YEAR = 365  # minimum margin of a date's plausible range
_PRESERVED_FIELDS = ("label", "unit", "code_kind", "decimal_mark", "date_order", "missing_values", "optional", "note")


def sort_non_missing(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the non-NaN numbers sorted, so that floating-point sums do not depend on row order."""
    sorted_numbers = np.sort(numbers)
    return sorted_numbers[: sorted_numbers.searchsorted(np.nan)]


def get_exclusion_reason(name: str, sorted_numbers: NDArray[np.float64], patient_count: int) -> str | None:
    """Return "empty", "constant" or None for the output of `sort_non_missing`.

    Raise `InputError` if a magnitude exceeds `MAX_ABS_VALUE`.
    """
    if not len(sorted_numbers):
        return "empty"
    if abs(extreme_value := max(sorted_numbers[0], sorted_numbers[-1], key=abs)) > MAX_ABS_VALUE:
        raise InputError(
            f"Column {format_value(name)} holds {extreme_value:g}, too large for a measurement. Correct or empty it."
        )
    # A single value with enough missing values is informative through its indicator.
    has_blanks = (patient_count - len(sorted_numbers)) / patient_count >= MIN_INDICATOR_MISSING_FRACTION
    return "constant" if sorted_numbers[0] == sorted_numbers[-1] and not has_blanks else None


def describe_numbers(
    name: str, kind: ColumnKind, sorted_numbers: NDArray[np.float64], patient_count: int
) -> Column | ExcludedColumn:
    """Return the profile of a number or date column, or its exclusion. `sorted_numbers` is from `sort_non_missing`."""
    if reason := get_exclusion_reason(name, sorted_numbers, patient_count):
        return ExcludedColumn(name=name, reason=reason)
    minimum, maximum = float(sorted_numbers[0]), float(sorted_numbers[-1])
    missing_fraction = (patient_count - len(sorted_numbers)) / patient_count
    is_integer = bool((np.floor(sorted_numbers) == sorted_numbers).all())
    is_binary = kind == "number" and is_integer and minimum >= 0 and maximum <= 1
    low, high = (0.0, 1.0) if is_binary else _compute_plausible_range(sorted_numbers, kind)
    label, unit = split_label_and_unit(name)
    return Column(
        name=name,
        kind=kind,
        label=label,
        unit=unit,
        minimum=minimum,
        maximum=maximum,
        plausible_minimum=low,
        plausible_maximum=high,
        has_zeros=bool((sorted_numbers == 0).any()),
        missing_share=missing_fraction,
        mean=float(sorted_numbers.mean()),
        scale=(float(sorted_numbers.std()) if minimum < maximum else 0.0) or 1.0,
        whole=is_integer,
        binary=is_binary,
        missing_indicator=missing_fraction >= MIN_INDICATOR_MISSING_FRACTION,
    )


def _compute_plausible_range(sorted_numbers: NDArray[np.float64], kind: ColumnKind) -> tuple[float, float]:
    """Return the bounds outside which a value is probably a unit error or a data entry error.

    They extend the central 99% of values, so the cohort's own errors do not widen them. Zeros are ignored, because they
    often mean missing. Unit errors are multiplicative, so the margins of a positive quantity are ratios.
    """
    values = sorted_numbers[sorted_numbers != 0] if sorted_numbers[0] or sorted_numbers[-1] else sorted_numbers
    tail_count = round(_TAIL_FRACTION * len(values))
    low, median, high = float(values[tail_count]), float(values[len(values) // 2]), float(values[-1 - tail_count])
    if kind == "date" or low <= 0:
        margin = max(high - low, _DAYS_PER_YEAR) if kind == "date" else max(high, 0) - low
        return low - margin, high + margin
    reaches_zero = low < median / 8 or np.count_nonzero(sorted_numbers == 0) > len(sorted_numbers) / 2
    return 0.0 if reaches_zero else low / 2, high * 2


def count_texts(texts: pl.Series) -> dict[str, int]:
    """Return the frequency of each non-null text."""
    return dict(texts.alias("").drop_nulls().value_counts().iter_rows())


def describe_category(name: str, counts: Mapping[str, int], patient_count: int) -> Column | ExcludedColumn:
    """Return the profile of a categorical column, or its exclusion. `counts` has the levels in canonical order."""
    if not counts:
        return ExcludedColumn(name=name, reason="empty")
    missing_fraction = (patient_count - sum(counts.values())) / patient_count
    if len(counts) == 1 and missing_fraction < MIN_INDICATOR_MISSING_FRACTION:
        return ExcludedColumn(name=name, reason="constant")
    validate_limit(
        MAX_CATEGORY_LEVELS, len(counts), "levels", "Group them or leave it out.", f"Column {format_value(name)}"
    )
    rare_levels = set(sorted(counts, key=lambda level: -counts[level])[MAX_ONE_HOT_LEVELS:])
    label, unit = split_label_and_unit(name)
    return Column(
        name=name,
        kind="category",
        label=label,
        unit=unit,
        levels=list(counts),
        rare_levels=[level for level in counts if level in rare_levels],
        missing_share=missing_fraction,
        missing_indicator=missing_fraction > 0,
    )


def recompute_column_profile(column: Column, values: pl.Series, keep_levels: bool) -> Column:
    """Return `column` with statistics recomputed from `values`. It keeps its type, even if it is now constant."""
    patient_count = len(values)
    if column.kind == "category":
        counts = dict.fromkeys(column.levels if keep_levels else [], 0) | count_texts(values)
        counts = {level: counts[level] for level in resolve_level_spellings(counts, frozenset())[0]}
        profile = describe_category(column.name, counts, patient_count)
        fallback_fields: dict[str, object] = {"levels": list(counts)}
    else:
        sorted_numbers = sort_non_missing(to_floats(values))
        profile = describe_numbers(column.name, column.kind, sorted_numbers, patient_count)
        fallback_fields = {"mean": float(sorted_numbers[0]) if len(sorted_numbers) else 0.0}
    if isinstance(profile, ExcludedColumn):
        profile = Column(
            name=column.name, kind=column.kind, label="", missing_share=values.null_count() / patient_count
        )
        profile = profile.model_copy(update=fallback_fields)
    return profile.model_copy(update={name: getattr(column, name) for name in _PRESERVED_FIELDS})
