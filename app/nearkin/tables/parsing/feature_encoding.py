"""Encoding of typed values as the numeric feature matrix of distances and models."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.tables.schema.arrays import get_level_indices, to_floats
from nearkin.tables.schema.limits import MAX_ENCODED_VALUES, validate_limit
from nearkin.tables.schema.schema import Column, Schema

_VALUE_BATCH_SIZE = 250_000  # values encoded together, to fit in the CPU cache


def encode_features(schema: Schema, values: pl.DataFrame) -> NDArray[np.float64]:
    """Return a C-order matrix with shape (patient_count, feature_count), for cohort members or external samples.

    Numbers and dates are mean-imputed and standardized; a 0/1 column is not standardized. A category is one-hot
    encoded, with its rare levels pooled and an unseen level all zero. A missing-value indicator may follow each
    column's features.
    """
    validate_encoded_size(schema, values.height)
    features = np.empty((values.height, sum(map(_count_features, schema.columns))))
    # Filling whole columns of a C-order array would miss the cache at every value.
    batch_size = max(_VALUE_BATCH_SIZE // max(features.shape[1], 1), 8192)
    sources = [_get_source_values(column, values.get_column(column.name)) for column in schema.columns]
    for start in range(0, values.height, batch_size):
        rows = slice(start, start + batch_size)
        batch = np.zeros(features[rows].shape[::-1])
        offset = 0
        for column, source in zip(schema.columns, sources, strict=True):
            _fill_features(
                batch[offset : offset + _count_features(column)], column, source[rows].astype(np.float64, copy=False)
            )
            offset += _count_features(column)
        features[rows] = batch.T
    return features


def get_feature_column_indices(schema: Schema) -> NDArray[np.int64]:
    """Return each feature's index in `schema.columns`, with shape (feature_count,)."""
    widths = np.array([_count_features(column) for column in schema.columns], dtype=np.int64)
    return np.repeat(np.arange(len(widths), dtype=np.int64), widths)


def validate_encoded_size(schema: Schema, patient_count: int) -> None:
    """Raise `LimitError` if the feature matrix of `patient_count` rows would exceed `MAX_ENCODED_VALUES`."""
    validate_limit(
        MAX_ENCODED_VALUES,
        patient_count * sum(map(_count_features, schema.columns)),
        "values (patients × features)",
        "Leave out columns, starting with categories that have many levels.",
        subject="Once encoded, the table",
    )


def _count_features(column: Column) -> int:
    if column.kind != "category":
        return 1 + column.missing_indicator
    return len(column.levels) - len(column.rare_levels) + bool(column.rare_levels) + column.missing_indicator


def _get_source_values(column: Column, values: pl.Series) -> NDArray[np.floating]:
    """Return the numbers, or a category's one-hot indices with -1 for an unseen level. NaN is missing."""
    if column.kind != "category":
        return values.to_numpy() if values.dtype.is_float() else to_floats(values)
    rare_levels = set(column.rare_levels)
    common_levels = [level for level in column.levels if level not in rare_levels]
    indices = to_floats(get_level_indices(values, common_levels + column.rare_levels))
    unknown_level_mask = np.isnan(indices) & values.alias("").is_not_null().to_numpy()
    return np.where(unknown_level_mask, -1.0, np.minimum(indices, len(common_levels)))


def _fill_features(features: NDArray[np.float64], column: Column, source: NDArray[np.float64]) -> None:
    """Write one column's features into `features`, a zeroed array with shape (feature_count, patient_count)."""
    missing_mask = np.isnan(source)
    if column.kind == "category":
        known_rows = np.flatnonzero(source >= 0)
        features[source[known_rows].astype(np.intp), known_rows] = 1
    elif column.binary:
        features[0] = np.where(missing_mask, column.mean, source)
    else:
        features[0] = np.where(missing_mask, 0, (source - column.mean) / column.scale)
    if column.missing_indicator:
        features[-1] = missing_mask
