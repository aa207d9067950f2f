"""Conversion of typed columns to NumPy arrays.

Each series is renamed to "" first, because Polars interprets a name such as `*` or `^a$` as a column selector.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.tables.schema.schema import Column


def to_floats(values: pl.Series) -> NDArray[np.float64]:
    """Return numbers, or dates as days since 1970-01-01, with NaN for null."""
    return (values if values.dtype == pl.Float64 else values.alias("").to_physical().cast(pl.Float64)).to_numpy()


def get_level_indices(texts: pl.Series, levels: Sequence[str] | pl.Series) -> pl.Series:
    """Return each text's index in the distinct `levels`, or null if the text is null or not in them."""
    return texts.alias("").cast(pl.Enum(levels), strict=False).to_physical().cast(pl.UInt32)


def to_array(column: Column, values: pl.Series) -> NDArray[np.float64] | NDArray[np.int32]:
    """Return numbers or epoch days with NaN for missing, or a category's level indices with -1 for missing."""
    if column.kind != "category":
        return to_floats(values)
    return get_level_indices(values, column.levels).cast(pl.Int32).fill_null(-1).to_numpy()
