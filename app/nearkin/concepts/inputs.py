"""Conversion of a cohort's timelines and attributes to the rule learner's input."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from nearkin.concepts.arrays import Ints
from nearkin.concepts.records import EventArrays
from nearkin.concepts.rules import EventCode
from nearkin.core.types import Floats
from nearkin.events.timelines import Timelines
from nearkin.tables.schema.schema import Column


def build_learner_records(
    timelines: Timelines, gap_days: float, columns: Sequence[Column], values: pl.DataFrame
) -> EventArrays:
    """Return the events at least `gap_days` before the index, and the attributes `columns`, as `EventArrays`.

    Codes are sorted by kind and text, so that the learned rules do not depend on the order of a file's rows.
    """
    rows = timelines.select_window(None, gap_days).rows
    codes = [EventCode(kind, text) for kind, text in timelines.codes.select("kind", "code").rows()]
    parts = [tuple(rows[name].to_numpy() for name in ("patient", "entry", "days_before", "value"))]
    for attribute_codes, patient, code, value in _iter_attribute_codes(columns, values):
        parts.append((patient, code + len(codes), np.full(len(patient), np.nan), value))
        codes += attribute_codes
    patient, code, days, value = map(np.concatenate, zip(*parts, strict=True))
    used_indices = sorted(np.flatnonzero(np.bincount(code, minlength=len(codes))).tolist(), key=codes.__getitem__)
    new_indices = np.zeros(len(codes), dtype=np.int32)
    new_indices[used_indices] = np.arange(len(used_indices))
    return EventArrays(
        timelines.patient_count, [codes[index] for index in used_indices], patient, new_indices[code], days, value
    )


def _iter_attribute_codes(
    columns: Sequence[Column], values: pl.DataFrame
) -> Iterator[tuple[list[EventCode], Ints, Ints, Floats]]:
    """Yield each column's codes with arrays of patient indices, code indices and values. Dates are skipped.

    A numeric column is one code with values. A categorical or binary column has one code per level.
    """
    for column in columns:
        patient = np.flatnonzero(values[column.name].is_not_null().to_numpy())
        non_null_values = values[column.name].drop_nulls()
        if column.kind == "category" or column.binary:
            texts = non_null_values.cast(pl.String).str.strip_suffix(".0") if column.binary else non_null_values
            levels = texts.unique().sort()
            codes = [EventCode(column.name, level, attribute=True) for level in levels]
            yield (
                codes,
                patient,
                texts.cast(pl.Enum(levels)).to_physical().cast(int).to_numpy(),
                np.full(len(patient), np.nan),
            )
        elif column.kind == "number":
            yield (
                [EventCode(column.name, "", attribute=True)],
                patient,
                np.zeros_like(patient),
                non_null_values.to_numpy(),
            )
