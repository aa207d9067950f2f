"""Conversion between data frames and the JSON of the REST API."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from nearkin.pipeline import frames
from nearkin.pipeline.frames import DataFrame

# A scoring request stays well below the server's limits of 50,000 patients, 10 million values and 128 MiB.
MAX_BATCH_PATIENTS = 10_000
MAX_BATCH_VALUES = 1_000_000
MAX_BATCH_BYTES = 32 * 2**20

_RISK_SCHEMA = pl.Schema(
    {
        "patient_id": pl.String,
        "outcome": pl.String,
        "level": pl.String,
        "risk": pl.Float64,
        "basis": pl.String,
        "adverse": pl.Boolean,
        "meaning": pl.String,
        "lower": pl.Float64,
        "upper": pl.Float64,
        "evidence": pl.Float64,
        "unusual": pl.Boolean,
    }
)


def convert_patients(frame: DataFrame, id_column: str | None) -> tuple[pl.DataFrame, str | None]:
    """Return `frame` as polars, and the name of its pandas index if that was added as the id column.

    A named index is the id column unless `id_column` names another.
    """
    patients = frames.convert_frame(frame)
    index_name = frame.index.name if frames.is_pandas(frame) else None
    if not isinstance(index_name, str) or index_name in patients.columns or id_column not in (None, index_name):
        return patients, None
    return patients.insert_column(0, frames.convert_column(frame.index, index_name)), index_name


def iter_scoring_bodies(patients: pl.DataFrame, row_count: int) -> Iterator[tuple[int, bytes]]:
    """Yield the first row index and the body of each `POST /score`. Raise ValueError for an infinite value."""
    columns = {column.name: _convert_to_json_type(column) for column in patients}
    start, batch_size = 0, max(1, min(MAX_BATCH_PATIENTS, MAX_BATCH_VALUES // max(len(columns), 1)))
    while start < row_count:
        cells = {name: column.slice(start, batch_size).to_list() for name, column in columns.items()}
        rows = range(min(batch_size, row_count - start))
        body = json.dumps({"patients": [{name: values[row] for name, values in cells.items()} for row in rows]})
        if len(body) > MAX_BATCH_BYTES and batch_size > 1:
            batch_size //= 2
            continue
        yield start, body.encode()
        start += batch_size


def _convert_to_json_type(column: pl.Series) -> pl.Series:
    """Return numbers, booleans or text with the values that a Parquet upload of `column` would give."""
    values = column.alias("")
    if values.dtype == pl.Duration:
        return values.dt.total_days(fractional=True)
    if values.dtype.is_float() and values.is_infinite().any():
        raise ValueError(f"Column {column.name!r} has an infinite value. Use null for a missing value.")
    if values.dtype.is_integer() or values.dtype in (pl.Boolean, pl.Float64):
        return values
    texts = frames.format_cells(values)
    return texts.cast(pl.Float64) if values.dtype.is_numeric() else texts


def build_risk_frame(patient_ids: Sequence[str], results: Sequence[Mapping[str, Any]], has_flags: bool) -> pl.DataFrame:
    """Return the columns of the risks CSV from each patient's JSON result."""
    rows = []
    for patient_id, result in zip(patient_ids, results, strict=True):
        flags = " ".join(flag["message"] for flag in result.get("flags", ())) or None
        rows += [risk | {"patient_id": patient_id, "flags": flags} for risk in result["risks"]]
    return pl.DataFrame(rows, schema=dict(_RISK_SCHEMA) | ({"flags": pl.String()} if has_flags else {}))


def build_card_frame(question: Mapping[str, Any]) -> pl.DataFrame:
    """Return a row for the query patient and then each neighbor, with a column for each field and code on the cards."""
    cards = [question["patient"], *question["neighbors"]]
    columns = {"patient_id": pl.Series([card["id"] for card in cards])}

    def add_column(label: str, values: pl.Series) -> None:
        while label in columns:  # Labels need not be unique.
            label += "_"
        columns[label] = values

    for index, field in enumerate(question["findings"]):
        dtype = pl.Float64 if field["kind"] == "number" else pl.String
        values = pl.Series([card["values"][index] for card in cards], dtype=dtype)
        label = f"{field['label']} ({field['unit']})" if field["unit"] else field["label"]
        add_column(label, values.str.to_date() if field["kind"] == "date" else values)
    for index, code in enumerate(question["codes"]):
        is_present = [
            None if index in card["codes"]["missing"] else index in card["codes"]["present"] for card in cards
        ]
        add_column(code["label"], pl.Series(is_present, dtype=pl.Boolean))
    return pl.DataFrame(columns)
