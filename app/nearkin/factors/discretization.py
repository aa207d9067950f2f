"""Conversion of typed dataset columns to the bin codes used for counting."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.core.types import Ints
from nearkin.factors.binning import BinCodes, discretize_numbers, merge_rare_levels
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.schema.arrays import to_array

_MAX_BLOCK_VALUES = 500_000  # values per block of columns, to bound temporary memory


def discretize_dataset(dataset: Dataset, rows: Ints) -> BinCodes:
    """Return bin codes (column_count, len(rows)). Bin edges and pooled levels are fitted to `rows` only."""
    columns = zip(dataset.schema.columns, dataset.values.get_columns(), strict=True)
    blocks = iter_code_blocks((to_array(column, values)[rows] for column, values in columns), len(rows))
    return np.concatenate([np.empty((0, len(rows)), dtype=np.uint8), *blocks])


def iter_code_blocks(columns: Iterable[NDArray[Any]], patient_count: int) -> Iterator[BinCodes]:
    """Yield bin codes (block_size, patient_count) for consecutive blocks of `columns`.

    Float arrays are treated as numeric, and integer arrays as categorical level indices.
    """
    column_iterator = iter(columns)
    while block := list(islice(column_iterator, max(1, _MAX_BLOCK_VALUES // max(patient_count, 1)))):
        codes = np.empty((len(block), patient_count), dtype=np.uint8)
        if numeric_indices := [index for index, values in enumerate(block) if values.dtype.kind == "f"]:
            codes[numeric_indices] = discretize_numbers(
                np.stack([block[i] for i in numeric_indices]) if len(block) > 1 else block[0][None]
            )
        for index, values in enumerate(block):
            if values.dtype.kind != "f":
                codes[index] = merge_rare_levels(values)
        del block, values  # free a large column before reading the next
        yield codes
