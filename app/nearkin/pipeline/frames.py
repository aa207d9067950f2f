"""Conversion between the caller's data frames or arrays and polars. Neither pandas nor pyarrow is required."""

import contextlib
import io
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.identifiers import detect_identifier_by_header
from nearkin.tables.parsing.type_inference import TextColumn, infer_column_type
from nearkin.tables.schema.schema import ColumnKind

type FrameLibrary = Literal["pandas", "polars"]
type DataFrame = Any  # a pandas or polars data frame; pandas is optional, so its type cannot be named

# Stack frames in these paths are never the origin of a warning. contextlib runs the methods' decorators.
_INTERNAL_PATH_PREFIXES = (str(Path(__file__).parents[1]), contextlib.__file__.removesuffix(".py"))


class DataQualityWarning(UserWarning):
    """A column was excluded, was read differently from its data type, or may leak the outcome."""


def emit_warnings(messages: Sequence[str]) -> None:
    """Emit a `DataQualityWarning` for each message, attributed to the caller's code."""
    for message in messages:
        warnings.warn(message, DataQualityWarning, skip_file_prefixes=_INTERNAL_PATH_PREFIXES, stacklevel=2)


def is_pandas(data: object, class_name: str = "DataFrame") -> bool:
    """Return whether `data` is an instance of the pandas class `class_name`, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, getattr(pandas, class_name))


def is_frame(data: object) -> bool:
    """Return whether `data` is a pandas or polars data frame."""
    return isinstance(data, pl.DataFrame) or is_pandas(data)


def get_frame_library(data: object = None) -> FrameLibrary:
    """Return the library of the data frame `data`. For anything else, return pandas if it is installed."""
    return "polars" if isinstance(data, pl.DataFrame) or find_spec("pandas") is None else "pandas"


def convert_frame(frame: DataFrame) -> pl.DataFrame:
    """Return a pandas or polars data frame as polars, with string column names and null for every missing value."""
    if not is_frame(frame):
        raise TypeError(f"Expected a pandas or polars DataFrame, got {type(frame).__name__}.")
    names = list(map(str, frame.columns))
    if duplicate_names := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The data frame has duplicate column names: {duplicate_names}.")
    columns = frame.get_columns() if isinstance(frame, pl.DataFrame) else [column for _, column in frame.items()]
    return pl.DataFrame([convert_column(column, name) for name, column in zip(names, columns, strict=True)])


def convert_column(values: Any, name: str, *, keep_categorical: bool = True) -> pl.Series:
    """Return a series, index, list or one-dimensional array as a polars series with null for every missing value.

    A pandas categorical becomes `pl.Categorical`, whose levels are text, unless `keep_categorical` is false.
    Raise TypeError if a value is not a scalar.
    """
    if isinstance(values, pl.Series):
        series = values.alias("")
        if series.dtype.is_nested() or series.dtype == pl.Object:
            series = _convert_objects(series.to_list(), name)
    elif is_pandas(values, "Series") or is_pandas(values, "Index"):
        series = _convert_pandas_column(values, name, keep_categorical)
    elif isinstance(values, np.ndarray) and not np.ma.isMaskedArray(values):
        series = _convert_array(values, name)
    else:
        series = _convert_objects(values.tolist() if isinstance(values, np.ndarray) else list(values), name)
    return (series.fill_nan(None) if series.dtype.is_float() else series).alias(name)


def _convert_pandas_column(values: Any, name: str, keep_categorical: bool) -> pl.Series:
    if is_pandas(values.dtype, "CategoricalDtype"):
        levels = convert_column(values.array.categories, name).alias("")
        levels = format_cells(levels).cast(pl.Categorical) if keep_categorical else levels
        return levels.gather(pl.Series(values.array.codes.astype(np.int64)).replace(-1, None))
    if is_pandas(values.dtype, "DatetimeTZDtype"):
        return _convert_array(values.array.tz_localize(None).to_numpy(), name)
    return _convert_array(values.to_numpy(None if isinstance(values.dtype, np.dtype) else object), name)


def _convert_array(array: NDArray[Any], name: str) -> pl.Series:
    match array.dtype.kind:
        case "b" | "i" | "u" | "f":
            return pl.Series(np.array(array, dtype=array.dtype.newbyteorder("=")))
        case "M" | "m":
            return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    return _convert_objects(array.tolist(), name)


def _convert_objects(objects: list[Any], name: str) -> pl.Series:
    """Return the narrowest of boolean, integer, float, temporal and string that holds all of `objects`."""
    pandas_missing = getattr(sys.modules.get("pandas"), "NA", None)
    for object_type in set(map(type, objects)):
        if issubclass(object_type, list | tuple | set | dict | np.ndarray | complex | bytes):
            raise TypeError(
                f"Each value of the {name!r} argument must be a string, a real number, a boolean or a date, "
                f"not {object_type.__name__}."
            )
    scalars = (value.item() if isinstance(value, np.number | np.bool_) else value for value in objects)
    values = [None if value is pandas_missing or value != value else value for value in scalars]  # NaN and NaT
    value_types = {type(value) for value in values if value is not None}

    def has_only(base_type: Any) -> bool:
        return all(issubclass(value_type, base_type) for value_type in value_types)

    if value_types and (has_only(int) or has_only(timedelta)):
        return pl.Series(values, strict=False)
    if has_only(Real | Decimal):
        return pl.Series([None if value is None else float(value) for value in values], dtype=pl.Float64)
    if has_only(datetime):
        return pl.Series([value and value.replace(tzinfo=None) for value in values], dtype=pl.Datetime)
    if has_only(date):
        return pl.Series([value and date(value.year, value.month, value.day) for value in values], dtype=pl.Date)
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def format_cells(values: pl.Series) -> pl.Series:
    """Return `values` as text. A whole float loses its `.0`, since pandas stores integers with gaps as floats."""
    texts = values.alias("").cast(pl.String)
    return texts.str.strip_suffix(".0") if values.dtype.is_float() else texts


def get_declared_column_types(frame: pl.DataFrame) -> dict[str, ColumnKind]:
    """Return `category` for each categorical column whose levels type inference would read as numbers or dates.

    No other column is declared, because a declared column is exempt from identifier screening.
    """
    column_types: dict[str, ColumnKind] = {}
    for values in frame:
        if isinstance(values.dtype, pl.Categorical | pl.Enum):
            column = TextColumn(Table.from_cells(format_cells(values).alias(values.name).to_frame()), values.name)
            if infer_column_type(column) != "category" and not detect_identifier_by_header(values.name, column.texts):
                column_types[values.name] = "category"
    return column_types


def serialize_frame(frame: pl.DataFrame) -> bytes:
    """Return `frame` as a Parquet file."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="lz4", statistics=False)
    return buffer.getvalue()


def export_frame(frame: pl.DataFrame, library: FrameLibrary) -> DataFrame:
    """Return `frame` as a data frame of `library`. In pandas, a boolean column has the nullable boolean type."""
    if library == "polars":
        return frame
    import pandas as pd

    def export_column(values: pl.Series) -> Any:
        if values.dtype == pl.Boolean or values.dtype == pl.String:
            return pd.array(values.to_list(), dtype="boolean" if values.dtype == pl.Boolean else "str")
        return values.to_numpy(writable=True)

    return pd.DataFrame({values.name: export_column(values) for values in frame})
