"""Unsupervised discretization of columns into a small number of levels.

The plug-in estimate of mutual information grows with the level count even for noise, so that count is capped.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.core.types import Bools, Floats

BinCodes = NDArray[np.uint8]

MAX_BINS = 10  # upper bound on the quantile bins of a continuous column
MAX_DISCRETE_VALUES = 12  # a column with more distinct values is binned
PATIENTS_PER_VALUE = 5  # in a small cohort, the patients required per distinct value to avoid binning
MAX_LEVELS = 32  # upper bound on the retained levels of a categorical column
MIN_LEVEL_SIZE = 20  # patients that a level needs to avoid pooling, in a column with many levels
_VALUE_BATCH_SIZE = 250_000  # values discretized per batch, to bound temporary memory


def compute_bin_count(patient_count: int) -> int:
    """Return 1 + ceil(patient_count ** 0.25 / 2), up to `MAX_BINS`.

    The growth is slow because a pair of columns has the square of this many cells, which must not be sparse.
    """
    return min(1 + math.ceil(math.sqrt(math.sqrt(max(patient_count, 1))) / 2), MAX_BINS)


def compute_max_discrete_values(patient_count: int) -> int:
    """Return the maximum number of distinct values that a column may have without being binned."""
    return max(compute_bin_count(patient_count), min(MAX_DISCRETE_VALUES, patient_count // PATIENTS_PER_VALUE))


def discretize_numbers(values: NDArray[Any]) -> BinCodes:
    """Return bin codes for `values`, both of shape (column_count, patient_count). NaN takes a column's last code.

    A column with few distinct values gets one code per value. Others use equal-frequency binning that never splits
    ties. Codes depend only on ranks, so they are invariant to units and robust to outliers.
    """
    codes = np.zeros(values.shape, dtype=np.uint8)
    if not values.size:
        return codes
    batch_size = max(1, _VALUE_BATCH_SIZE // values.shape[1])
    for start in range(0, len(values), batch_size):
        batch, batch_codes = values[start : start + batch_size], codes[start : start + batch_size]
        if len(remaining_columns := np.flatnonzero(~_encode_consecutive_integers(batch, batch_codes))):
            batch_codes[remaining_columns] = _encode_by_rank(
                batch if len(remaining_columns) == len(batch) else batch[remaining_columns]
            )
    return codes


def _encode_consecutive_integers(values: NDArray[Any], codes: BinCodes) -> Bools:
    """Encode, without sorting, the columns of consecutive integers from the global minimum, and return their mask."""
    if values.dtype.kind not in "iu" or int(values.max()) - int(minimum := values.min()) >= compute_max_discrete_values(
        values.shape[1]
    ):
        return np.zeros(len(values), dtype=np.bool_)
    np.subtract(values, minimum, out=codes, casting="unsafe")
    value_bits = np.bitwise_or.reduce(np.left_shift(np.uint16(1), codes), axis=1)
    return np.asarray(value_bits & (value_bits + 1) == 0)


def _encode_by_rank(values: NDArray[Any]) -> BinCodes:
    edges = _compute_bin_edges(np.sort(values, axis=1))
    codes = np.zeros(values.shape, dtype=np.uint8)
    for edge in edges.T:
        codes += (values > edge[:, None]).view(np.uint8)
    if (missing_mask := np.isnan(values)).any():
        codes += missing_mask * (codes.max(axis=1, keepdims=True) + np.uint8(1))
    return codes


def _compute_bin_edges(sorted_values: NDArray[Any]) -> Floats:
    """Return bin edges (column_count, edge_count), padded with infinity. A value's code counts the edges below it."""
    column_count, patient_count = sorted_values.shape
    increase_mask = sorted_values[:, 1:] > sorted_values[:, :-1]
    increase_counts = np.count_nonzero(increase_mask, axis=1)
    discrete_mask = increase_counts < compute_max_discrete_values(patient_count)
    bin_count = compute_bin_count(patient_count)
    edges = np.full(
        (column_count, max(increase_counts[discrete_mask].max(initial=0), 0 if discrete_mask.all() else bin_count - 1)),
        np.inf,
    )

    column, index = np.divmod(np.flatnonzero(increase_mask & discrete_mask[:, None]), max(patient_count - 1, 1))
    edges[column, np.arange(len(column)) - np.searchsorted(column, column)] = sorted_values[column, index]

    if len(continuous_columns := np.flatnonzero(~discrete_mask)):
        non_missing_counts = (patient_count - np.count_nonzero(np.isnan(sorted_values), axis=1))[
            continuous_columns, None
        ]
        # The last quantile is the maximum. It is not an edge, but detects whether that value fills a bin.
        quantiles = sorted_values[
            continuous_columns[:, None], (non_missing_counts * np.arange(1, bin_count + 1) - 1) // bin_count
        ].astype(np.float64)
        cuts = quantiles[:, :-1]
        # A value that fills a bin, such as zero in a sparse count, gets an edge on each side.
        cuts = np.sort(np.where(cuts == quantiles[:, 1:], np.nextafter(cuts, -np.inf), cuts), axis=1)
        valid_mask = (np.diff(cuts, axis=1, prepend=-np.inf) > 0) & (cuts >= sorted_values[continuous_columns, :1])
        edges[continuous_columns, : bin_count - 1] = np.where(valid_mask, cuts, np.inf)
    return edges


def merge_rare_levels(levels: NDArray[np.integer]) -> BinCodes:
    """Return codes (patient_count,) for a categorical column of level indices, where -1 (missing) is its own level.

    If there are many levels, all but the most frequent are pooled into one, so a nearly unique column becomes nearly
    constant.
    """
    shifted_levels = np.add(levels, 1, dtype=np.intp)
    counts = np.bincount(shifted_levels, minlength=1)
    missing_count, sizes = counts[0], counts[1:]
    ranked_levels = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    max_level_count = compute_max_discrete_values(len(levels))
    retained_levels = ranked_levels
    if len(ranked_levels) > max_level_count:
        retained_levels = ranked_levels[: min(max(max_level_count, math.isqrt(len(levels)) // 32), MAX_LEVELS)]
        retained_levels = retained_levels[sizes[retained_levels] >= min(MIN_LEVEL_SIZE, len(levels) / max_level_count)]
    code_by_level = np.full(len(counts), len(retained_levels), dtype=np.uint8)
    code_by_level[retained_levels + 1] = np.arange(len(retained_levels))
    code_by_level[0] = len(retained_levels) + (len(retained_levels) < len(ranked_levels)) if missing_count else 0
    return np.asarray(code_by_level[shifted_levels])
