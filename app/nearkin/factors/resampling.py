"""Stability selection on subsamples of a cohort. A split never separates the rows of one person."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearkin.core import cluster
from nearkin.core.types import Bools, Floats, Ints
from nearkin.factors.binning import BinCodes
from nearkin.factors.counting import Partition
from nearkin.factors.criteria import Criterion
from nearkin.factors.information import InformationEstimator
from nearkin.factors.selection import select_features


@dataclass(frozen=True)
class LabeledSample:
    """The bin codes, labels and person ids of the rows that have a known outcome."""

    codes: BinCodes  # (column_count, row_count)
    labels: Ints
    class_count: int
    group_ids: Ints  # equal for the rows of one person

    def build_estimator(self, rows: Bools | None = None) -> InformationEstimator:
        """Return an information estimator for the rows in the mask `rows`, or for all rows."""
        partition = self._partition
        return InformationEstimator(
            [partition if rows is None else partition.replace_labels(np.where(rows, self.labels, -1))]
        )

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> Ints:
        """Return each row's fold index for a random stratified group k-fold split, grouped by person."""
        first_rows, group_indices = self._groups
        order = np.lexsort((rng.random(len(first_rows)), self.labels[first_rows]))
        group_folds = np.empty(len(order), dtype=np.int64)
        group_folds[order] = (np.arange(len(order)) + rng.integers(fold_count)) % fold_count
        return group_folds[group_indices]

    @cached_property
    def _partition(self) -> Partition:
        return Partition.from_codes(self.codes, self.labels, self.class_count)

    @cached_property
    def _groups(self) -> tuple[Ints, Ints]:
        _, first_rows, group_indices = np.unique(self.group_ids, return_index=True, return_inverse=True)
        return first_rows, group_indices


def select_on_half_samples(
    sample: LabeledSample, criterion: Criterion, max_count: int, split_count: int, seed: int
) -> Iterator[list[int]]:
    """Yield the selected columns for both halves of `split_count` random splits (complementary pairs).

    `sample` needs at least two people. Halves are drawn without replacement, because a bootstrap's duplicate rows would
    inflate the mutual information.
    """
    rng = np.random.default_rng(seed)
    assignments = (sample.assign_folds(2, rng) for _ in range(split_count))
    return cluster.map_distributed(
        _select_on_rows, (folds == half for folds in assignments for half in (0, 1)), sample, criterion, max_count
    )


def _select_on_rows(rows: Bools, sample: LabeledSample, criterion: Criterion, max_count: int) -> list[int]:
    return select_features(sample.build_estimator(rows), criterion, max_count).columns


def compute_selection_frequencies(columns: list[int], selections: list[list[int]]) -> Floats:
    """Return an array whose entry (i, k) is the fraction of `selections` with `columns[i]` among their first k + 1."""
    selected_columns = np.array(selections)
    return np.asarray((selected_columns[None] == np.array(columns)[:, None, None]).cumsum(axis=2).mean(axis=1))
