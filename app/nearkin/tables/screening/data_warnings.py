"""Data-quality warnings, and exclusion of columns with suspected leakage."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from nearkin.tables.parsing import identifiers
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.schema.arrays import to_floats
from nearkin.tables.schema.normalization import format_value
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Column, ExcludedColumn
from nearkin.tables.screening.leakage import Leak, find_leaks

_MIN_LEVEL_COUNT = 10  # an outcome level with fewer labeled patients gets a warning
_MISSING_VALUE_CODES = {0, -1, -9, -99, -999, -9999, 99, 999, 9999, 99999}  # common sentinel values


class DataWarning(BaseModel):
    """A data-quality warning about one column, for the admin to review."""

    column: str
    about: Literal["held out", "leak", "timing", "missing code", "small level"]
    message: str
    value: str | None = Field(None, description="The level or code that the warning concerns.")


def screen_dataset(dataset: Dataset, plan: ImportPlan) -> tuple[Dataset, list[DataWarning]]:
    """Return `dataset` without the columns with suspected leakage, and all warnings, most severe first."""
    confirmed_names = {name for name, column in plan.columns.items() if column.confirmed}
    leaks = sorted(find_leaks(dataset, confirmed_names), key=lambda leak: not leak.suspected_leakage)
    leakage_reasons = {leak.column: leak.reason for leak in leaks if leak.suspected_leakage}
    warnings = list(map(_build_leakage_warning, leaks))
    skipped_names = confirmed_names | {leak.column for leak in leaks}
    for column, values in zip(dataset.schema.columns, dataset.values, strict=True):
        if column.name not in skipped_names:
            warnings += _iter_column_warnings(column, values)
    warnings += [warning for warning in _iter_outcome_warnings(dataset) if warning.column not in confirmed_names]
    return _exclude_leaking_columns(dataset, leakage_reasons), warnings


def _exclude_leaking_columns(dataset: Dataset, reasons: dict[str, str]) -> Dataset:
    if not reasons:
        return dataset
    schema = dataset.schema
    exclusions = [
        ExcludedColumn(name=name, reason=f"held out, since it {reason}", held_out=True)
        for name, reason in reasons.items()
    ]
    schema_updates = {
        "columns": [column for column in schema.columns if column.name not in reasons],
        "displayed": [column for column in schema.displayed if column.name not in reasons],
        "excluded": schema.excluded + exclusions,
    }
    values, displayed = (
        pl.DataFrame([column for column in frame if column.name not in reasons] or None, height=frame.height)
        for frame in (dataset.values, dataset.displayed)
    )
    return replace(dataset, schema=schema.model_copy(update=schema_updates), values=values, displayed=displayed)


def _build_leakage_warning(leak: Leak) -> DataWarning:
    if leak.suspected_leakage:
        message = (
            f"{format_value(leak.column)} is held out: it {leak.reason}. Confirm it only if it is known beforehand."
        )
        return DataWarning(column=leak.column, about="held out", message=message)
    advice = "Leave it out if it is known only afterwards"
    advice += ", or exclude these patients if they could have had no other outcome." if leak.value else "."
    message = f"{format_value(leak.column)} {leak.reason}. {advice}"
    return DataWarning(column=leak.column, about="leak", message=message, value=leak.value)


def _iter_column_warnings(column: Column, values: pl.Series) -> Iterator[DataWarning]:
    name = format_value(column.name)
    if identifiers.is_post_outcome_column(column.name):
        message = f"{name} sounds like something that is known only at the end of a stay or of follow-up."
        yield DataWarning(column=column.name, about="timing", message=message)
    if column.kind != "number" or column.binary:
        return
    for code in sorted(_MISSING_VALUE_CODES & {column.minimum, column.maximum}, key=str):
        numbers = to_floats(values)
        code_mask = numbers == code
        other_values = np.unique(numbers[~code_mask & ~np.isnan(numbers)])
        if code_mask.sum() < 2 or len(other_values) < 15:
            continue
        gap, span = np.abs(other_values - code).min(), other_values[-1] - other_values[0]
        # A true zero is adjacent to small values. A sentinel zero, as in glucose, is far from every other value.
        is_outlier = (
            gap > 5 * np.median(np.diff(other_values)) and gap > np.median(other_values) / 12
            if code == 0
            else gap > span / 3
        )
        if is_outlier or (code is not None and code < 0 <= other_values[0]):
            message = (
                f"{name} is {code:g} for {code_mask.sum():,} patients, while the others run from {other_values[0]:g} "
                f"to {other_values[-1]:g}. Does {code:g} mean that it was not measured?"
            )
            yield DataWarning(column=column.name, about="missing code", message=message, value=f"{code:g}")


def _iter_outcome_warnings(dataset: Dataset) -> Iterator[DataWarning]:
    for outcome, labels in zip(dataset.schema.outcomes, dataset.labels.T, strict=True):
        counts = np.bincount(labels[labels >= 0], minlength=len(outcome.levels))
        if len(counts) > 2 and counts.min() < _MIN_LEVEL_COUNT <= counts.max() / 2:
            level = outcome.levels[counts.argmin()]
            message = (
                f"{format_value(outcome.name)} is {format_value(level)} for only {counts.min()} of its known patients, "
                "so that risk will be rough. Consider merging the level with another."
            )
            yield DataWarning(column=outcome.name, about="small level", message=message, value=level)
