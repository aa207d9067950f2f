"""The `X` and `y` of a scikit-learn call as a `Dataset`, parsed by the same code as an uploaded table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from nearkin.core.errors import InputError
from nearkin.core.types import UNKNOWN_LABEL, Ints
from nearkin.pipeline import frames
from nearkin.tables.io.reader import Table, read_table
from nearkin.tables.parsing.dataset import Dataset, parse_dataset
from nearkin.tables.schema.limits import MAX_OUTCOME_LEVELS
from nearkin.tables.schema.normalization import (
    UNKNOWN_KEYS,
    format_value_list,
    normalize_level,
    resolve_level_spellings,
)
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Column, ColumnKind, Outcome, Schema
from nearkin.tables.screening.data_warnings import screen_dataset
from nearkin.tables.screening.leakage import find_leaks

# Strings that are partly numbers, such as the grades 1, 2 and X, are a category up to this many levels. With more,
# they are likelier to be measurements with a typing error, and are rejected.
_MAX_FALLBACK_LEVELS = 20
_OVERRIDE_HINT = "Set its type in column_types to override this."


@dataclass(frozen=True)
class ParsedFeatures:
    """The columns of `X` after type inference and identifier screening."""

    dataset: Dataset  # has no outcome, and its ids are row numbers from 0
    column_names: list[str]  # of every column of X, as the dataset spells them
    excluded_columns: dict[str, str]  # the reason for each column that is not a feature
    warnings: list[str]


@dataclass(frozen=True)
class ParsedOutcome:
    """The classes of `y`. Levels are the classes as text, in the order that an uploaded table would have."""

    outcome: Outcome
    labels: Ints  # (n_samples,): an index into the levels, or UNKNOWN_LABEL
    classes: NDArray[Any]  # sorted, in the labels' own type
    level_indices: Ints  # (n_classes,): the level of each class
    warnings: list[str]


@contextmanager
def convert_input_errors() -> Iterator[None]:
    """Raise an `InputError` as the `ValueError` that scikit-learn's conventions require."""
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from None


def validate_features(estimator: BaseEstimator, features: Any, *, reset: bool) -> pl.DataFrame:
    """Return `features` as polars, and record (`reset`) or check its column names and count on `estimator`.

    Columns without string names are called x0, x1 and so on.
    """
    if not frames.is_frame(features):
        mask = np.ma.getmask(features)
        if isinstance(features, list | tuple):  # NumPy would convert rows of mixed types to strings
            features = np.array(features, dtype=object)
        array = check_array(features, dtype=None, ensure_all_finite=False, estimator=estimator, input_name="X")
        validate_data(estimator, features, reset=reset, skip_check_array=True)
        array = np.ma.masked_array(array, mask) if mask.any() else array
        return pl.DataFrame([frames.convert_column(column, f"x{index}") for index, column in enumerate(array.T)])
    if 0 in features.shape:
        raise ValueError(f"X has shape {features.shape}, but at least one row and one column are required.")
    frame = frames.convert_frame(features)
    validate_data(estimator, features, reset=reset, skip_check_array=True)
    has_names = all(isinstance(name, str) for name in features.columns)
    return pl.DataFrame(
        [
            column if has_names and column.name.strip() else column.alias(f"x{index}")
            for index, column in enumerate(frame)
        ]
    )


def build_table(frame: pl.DataFrame, patient_ids: pl.Series) -> Table:
    """Return the table that uploading `frame` as Parquet would give. Its errors name rows by `patient_ids`."""
    return replace(read_table(frames.serialize_frame(frame)), row_ids=frames.format_cells(patient_ids))


def align_boolean_columns(frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Return `frame` with booleans as 0 and 1 where the cohort has numbers, and the reverse where it has booleans."""
    column_by_name = {column.name: column for column in schema.columns}

    def align_column(values: pl.Series, column: Column | None) -> pl.Series:
        if column is None or not (values.dtype == pl.Boolean or values.dtype.is_numeric()):
            return values
        if column.kind == "category" and {*map(normalize_level, column.levels)} <= {"true", "false"}:
            return frames.format_cells(values).replace({"0": "false", "1": "true"})
        expects_numbers = column.kind == "number" or {*column.levels} <= {"0", "1"}
        return values.cast(pl.Int8) if values.dtype == pl.Boolean and expects_numbers else values

    return pl.DataFrame(
        [align_column(values.alias(""), column_by_name.get(values.name)).alias(values.name) for values in frame]
    )


def parse_features(
    frame: pl.DataFrame, patient_ids: pl.Series, column_types: Mapping[str, ColumnKind] | None, *, has_names: bool
) -> ParsedFeatures:
    """Infer each column's type, exclude identifiers and constants, and describe every departure from `frame`.

    Unless `has_names`, a numeric column is always a number, since nothing but its values could identify it.
    """
    table = build_table(frame, patient_ids)
    column_types = dict(column_types or {})
    if invalid_types := [kind for kind in column_types.values() if kind not in ("number", "category", "date")]:
        raise ValueError(f"column_types takes 'number', 'category' or 'date', not {invalid_types[0]!r}.")
    declared_types = frames.get_declared_column_types(frame)
    if not has_names:
        declared_types |= {column.name: "number" for column in frame if column.dtype.is_numeric()}
    plan = ImportPlan()
    for kind in {*declared_types.values(), *column_types.values()}:
        names = [name for name, column_type in (declared_types | column_types).items() if column_type == kind]
        plan = plan.update_columns(names, role=kind)
    plan = plan.resolve_column_names(table.cells.columns)
    input_columns = dict(zip(table.cells.columns, frame, strict=True))
    column_errors: dict[str, str] = {}
    dataset = parse_dataset(table, plan, np.arange(frame.height), column_errors)
    for name, message in column_errors.items():
        input_values = input_columns[name].alias("")
        has_few_strings = input_values.dtype == pl.String and input_values.n_unique() <= _MAX_FALLBACK_LEVELS
        if not has_few_strings or plan.get_column_plan(name).role is not None:
            raise ValueError(message)
    if column_errors:
        dataset = parse_dataset(table, plan.update_columns(column_errors, role="category"), np.arange(frame.height))

    excluded_columns = {column.name: column.reason for column in dataset.schema.excluded}
    if dataset.schema.group_column:
        excluded_columns[dataset.schema.group_column] = "identifies the rows of one person"
    messages = [
        f"Column {name!r} is not used: {reason}." + ("" if reason in ("constant", "empty") else f" {_OVERRIDE_HINT}")
        for name, reason in excluded_columns.items()
    ]
    for column, values in zip(dataset.schema.columns, dataset.values, strict=True):
        input_values = input_columns[column.name]
        if plan.get_column_plan(column.name).role is None and column.kind != _get_dtype_kind(input_values.dtype):
            messages.append(
                f"Column {column.name!r} has the type {input_values.dtype}, but is read as a {column.kind}. "
                f"{_OVERRIDE_HINT}"
            )
        messages += _iter_value_warnings(column, table.get_column(column.name), values.alias(""))
    return ParsedFeatures(dataset, table.cells.columns, excluded_columns, messages)


def _get_dtype_kind(dtype: pl.DataType) -> ColumnKind:
    if dtype.is_numeric() or dtype == pl.Duration:
        return "number"
    return "date" if dtype in (pl.Date, pl.Datetime) else "category"


def _iter_value_warnings(column: Column, texts: pl.Series, values: pl.Series) -> Iterator[str]:
    if values.null_count() > texts.null_count():
        missing_texts = texts.filter(values.is_null()).drop_nulls().unique().sort().to_list()
        yield f"Column {column.name!r}: {format_value_list(missing_texts)} is read as missing."
    if column.kind == "category" and (is_merged := texts != values).any():
        merged_texts = texts.filter(is_merged).unique().sort().to_list()
        yield f"Column {column.name!r}: {format_value_list(merged_texts)} is read as another spelling of a level."


def convert_labels(y: Any, row_count: int) -> pl.Series:
    """Return `y` as a series with null for unknown outcomes. Raise ValueError unless it has `row_count` values."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if frames.is_frame(y) and y.shape[1] == 1:
        y = y.to_series() if isinstance(y, pl.DataFrame) else y.iloc[:, 0]
    name = getattr(y, "name", None)
    if not (isinstance(y, pl.Series) or frames.is_pandas(y, "Series") or np.ma.isMaskedArray(y)):
        y = column_or_1d(np.array(y, dtype=object) if isinstance(y, list | tuple) else y, warn=True)
    labels = frames.convert_column(y, "y", keep_categorical=False)
    if labels.dtype == pl.String and not isinstance(y, pl.Series):
        known_labels = np.asarray(y, dtype=object)[labels.is_not_null().to_numpy()]
        if label_types := {type(label).__name__ for label in known_labels if not isinstance(label, str)}:
            raise ValueError(f"y must be all strings, all numbers or all booleans, but has {min(label_types)} labels.")
    if len(labels) != row_count:
        raise ValueError(f"X and y have inconsistent numbers of samples: {row_count} and {len(labels)}.")
    if isinstance(labels.dtype, pl.Categorical | pl.Enum):
        labels = labels.cast(pl.String)
    return labels.alias(name if isinstance(name, str) and name else "outcome")


def parse_outcome(y: Any, row_count: int) -> ParsedOutcome:
    """Return the classes and labels of `y`. Only a null is unknown: every other value is a class of its own."""
    series = convert_labels(y, row_count)
    known_labels = series.alias("").drop_nulls()
    known_array = known_labels.to_numpy()
    if known_labels.n_unique() < 2:
        raise ValueError(
            f"y has {'one class' if len(known_labels) else 'no class'} among its known outcomes, "
            "but at least two classes are required."
        )
    check_classification_targets(known_array)
    classes, class_indices = np.unique(known_array, return_inverse=True)
    if len(classes) > MAX_OUTCOME_LEVELS:
        raise ValueError(f"y has {len(classes)} classes, but the limit is {MAX_OUTCOME_LEVELS}.")
    if isinstance(y, np.ndarray) and y.dtype.kind == "U":
        classes = classes.astype(y.dtype)

    texts = frames.format_cells(known_labels.unique().sort()).to_list()
    upload_levels, level_by_text = resolve_level_spellings(dict.fromkeys(texts, 1), frozenset())
    levels = sorted(texts, key=lambda text: upload_levels.index(level_by_text[text]) if text in level_by_text else -1)
    level_indices = np.array([levels.index(text) for text in texts])
    labels = np.full(row_count, UNKNOWN_LABEL)
    labels[series.alias("").is_not_null().to_numpy()] = level_indices[class_indices]
    messages = [
        f"The label {text!r} in y is treated as a class. Replace it with None if the outcome is unknown."
        for text in texts
        if normalize_level(text) in UNKNOWN_KEYS
    ]
    return ParsedOutcome(Outcome(name=series.name, levels=levels), labels, classes, level_indices, messages)


def list_screening_warnings(dataset: Dataset) -> list[str]:
    """Return the warnings of an upload's leakage and data screening. Unlike an upload, it excludes no column."""
    screened_dataset, data_warnings = screen_dataset(dataset, ImportPlan())
    leaks = find_leaks(dataset) if len(screened_dataset.schema.columns) < len(dataset.schema.columns) else []
    return [
        f"Column {leak.column!r} may leak the outcome: it {leak.reason}. It is used, so drop it from X unless it is "
        "known at the time of prediction."
        for leak in leaks
        if leak.suspected_leakage
    ] + [warning.message for warning in data_warnings if warning.about != "held out"]


def get_patient_ids(features: Any, row_count: int, patient_ids: Any = None) -> tuple[pl.Series, list[str]]:
    """Return `patient_ids`, else the pandas index of `features`, else row numbers from 0; and any warning.

    Raise ValueError unless `patient_ids` has a distinct, non-null value for each row.
    """
    row_numbers = pl.Series(np.arange(row_count))
    if patient_ids is not None:
        ids = frames.convert_column(patient_ids, "patient_ids", keep_categorical=False)
        if not len(ids) == ids.drop_nulls().n_unique() == row_count:
            raise ValueError(f"patient_ids must have {row_count} distinct non-null values, one for each row of X.")
        return ids, []
    if not frames.is_pandas(features):
        return row_numbers, []
    if features.index.nlevels == 1:
        ids = frames.convert_column(features.index, "index", keep_categorical=False)
        if ids.drop_nulls().n_unique() == row_count:
            return ids, []
    return row_numbers, ["The index of X has several levels, duplicates or nulls, so patient ids are row numbers."]


def encode_groups(groups: Any, row_count: int) -> Ints:
    """Return a group number for each row. A row whose group is null is a group of its own."""
    values = frames.convert_column(groups, "groups")
    if len(values) != row_count:
        raise ValueError(f"X and groups have inconsistent numbers of samples: {row_count} and {len(values)}.")
    ranks = frames.format_cells(values).rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    return np.where(ranks > 0, ranks, ranks.max() + 1 + np.arange(row_count)) - 1
