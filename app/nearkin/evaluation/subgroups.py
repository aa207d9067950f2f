"""Subgroups for stratified evaluation, since an overall metric can hide poor performance in one group."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from nearkin.core.types import Bools
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.schema.schema import Column

MAX_SUBGROUP_COLUMNS = 4  # columns by which metrics are stratified
MAX_SUBGROUP_LEVELS = 12  # a categorical column with more levels is not used
_DEMOGRAPHIC_PATTERN = re.compile(
    r"(?<![a-z])(sex|gender|age|race|ethnic\w*|site|clinic|hospital|cent(er|re))(?![a-z])", re.I
)
_AGE_PATTERN = re.compile(r"(?<![a-z])age(?![a-z])", re.I)


def iter_subgroups(dataset: Dataset) -> Iterator[tuple[str, str, Bools]]:
    """Yield each subgroup's column label, name and mask, shape (n,).

    Demographic columns come first, and age is split at its tertiles.
    """
    candidates = [(column, values) for column, values in dataset.list_card_columns() if _can_stratify(column)]
    for column, values in sorted(candidates, key=lambda pair: not _DEMOGRAPHIC_PATTERN.search(pair[0].label))[
        :MAX_SUBGROUP_COLUMNS
    ]:
        for name, members in _iter_strata(column, values):
            yield column.label, name, members


def _can_stratify(column: Column) -> bool:
    if column.kind == "category":
        return len(column.levels) <= MAX_SUBGROUP_LEVELS
    return (
        not column.code_kind
        and column.kind == "number"
        and bool((_DEMOGRAPHIC_PATTERN if column.binary else _AGE_PATTERN).search(column.label))
    )


def _iter_strata(column: Column, values: pl.Series) -> Iterator[tuple[str, Bools]]:
    if column.kind == "category" or column.binary:
        for level in column.levels or (0, 1):
            yield str(level), (values == level).fill_null(False).to_numpy()
        return
    ages = values.to_numpy()
    cut_points = np.unique(np.nanquantile(ages, [1 / 3, 2 / 3]).round())
    yield f"under {cut_points[0]:g}", ages < cut_points[0]
    for low, high in pairwise(cut_points):
        yield f"{low:g} to under {high:g}", (ages >= low) & (ages < high)
    yield f"{cut_points[-1]:g} and over", ages >= cut_points[-1]
