"""Plug-in estimates of entropy and mutual information from counts, in bits."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from nearkin.core import cluster
from nearkin.core.errors import InputError, LimitError
from nearkin.core.types import Floats, Ints
from nearkin.factors.counting import Counts, Partition, sum_counts

MAX_JOINT_CELLS = 50_000_000  # upper bound on the size of one anchor column's contingency tables
_MAX_LOOKUP_TABLE_SIZE = 1_000_000  # up to this patient count, entropy terms are read from a lookup table


@dataclass(frozen=True)
class PairInformation:
    """Information in bits for each column x, paired with one anchor column s and the outcome y."""

    relevance: Floats  # I(x, s; y)
    entropy: Floats  # H(x, s, y)
    conditional_relevance: Floats  # I(x; y | s)


class InformationEstimator:
    """Entropy and mutual information of a table's columns, from the summed counts of its partitions.

    `entropy` is H(x) and `relevance` is I(x; y), both of shape (column_count,). `partitions` is iterated once per
    anchor column, so it may stream from disk.
    """

    def __init__(self, partitions: Iterable[Partition]) -> None:
        self._partitions = partitions
        self._pairs: dict[int, PairInformation] = {}
        self._pair_entropies: dict[int, Floats] = {}
        self.totals = _sum_partition_counts(partition.totals for partition in partitions)
        class_count, level_count, self.column_count = self.totals.shape
        if (cell_count := class_count * level_count**2 * self.column_count) > MAX_JOINT_CELLS:
            raise LimitError(
                f"{self.column_count:,} columns and {class_count} outcome levels make {cell_count:,} "
                f"counts; the limit is "
                f"{MAX_JOINT_CELLS:,}. Group the outcome's levels, or leave out columns."
            )
        if not self.column_count:
            raise InputError("No column can be a factor. Add findings that differ between patients.")
        self._class_sizes = self.totals[:, :, :1].sum(axis=1)
        self.patient_count = int(self._class_sizes.sum())
        if not self.patient_count:
            raise InputError("No patient has a known outcome. Record some outcomes first.")
        self._level_totals = self.totals.sum(axis=0)
        self.outcome_entropy = float(self._compute_entropy(self._class_sizes)[0])
        self.entropy = self._compute_entropy(self._level_totals)
        self.relevance = _clip_negative(self.entropy + self.outcome_entropy - self._compute_entropy(self.totals))

    @property
    def level_counts(self) -> Ints:
        """The number of observed levels of each column, with shape (column_count,)."""
        return np.asarray(np.count_nonzero(self._level_totals, axis=0))

    @property
    def null_relevance(self) -> Floats:
        """Each column's expected relevance under independence, from the χ² distribution of the G statistic."""
        return (
            (self.level_counts - 1)
            * (np.count_nonzero(self._class_sizes) - 1)
            / (2 * self.patient_count * float(np.log(2)))
        )

    def compute_pair_information(self, anchor: int) -> PairInformation:
        """Return the information of each column paired with `anchor`, cached so that criteria share the counting."""
        if anchor not in self._pairs:
            counts = self._compute_joint_counts(anchor, by_outcome=True)
            pair_entropy, triple_entropy = self._compute_entropy(sum_counts(counts, 1)), self._compute_entropy(counts)
            relevance = _clip_negative(pair_entropy + self.outcome_entropy - triple_entropy)
            self._pair_entropies[anchor] = pair_entropy
            self._pairs[anchor] = PairInformation(
                relevance, triple_entropy, _clip_negative(relevance - self.relevance[anchor])
            )
        return self._pairs[anchor]

    def compute_redundancy(self, anchor: int) -> Floats:
        """Return I(x; s) for each column x and the `anchor` s, with fewer counts than `compute_pair_information`."""
        if anchor not in self._pair_entropies:
            self._pair_entropies[anchor] = self._compute_entropy(self._compute_joint_counts(anchor, by_outcome=False))
        return _clip_negative(self.entropy + self.entropy[anchor] - self._pair_entropies[anchor])

    def _compute_joint_counts(self, anchor: int, by_outcome: bool) -> Counts:
        anchor_level_count = int(np.flatnonzero(self._level_totals[:, anchor])[-1]) + 1
        if isinstance(self._partitions, list) and len(self._partitions) == 1:  # skip the cluster overhead
            partition: Partition = self._partitions[0]
            return partition.compute_joint_counts(anchor, anchor_level_count, by_outcome)
        return _sum_partition_counts(
            cluster.map_distributed(
                Partition.compute_joint_counts, self._partitions, anchor, anchor_level_count, by_outcome
            )
        )

    def _compute_entropy(self, counts: Counts) -> Floats:
        """Return the joint entropy over every axis of `counts` except the last, which indexes columns."""
        cells = counts.reshape(-1, counts.shape[-1])
        use_lookup = self.patient_count <= _MAX_LOOKUP_TABLE_SIZE
        return np.asarray(
            (self._entropy_lookup.take(cells) if use_lookup else self._compute_entropy_terms(cells)).sum(axis=0)
        )

    @cached_property
    def _entropy_lookup(self) -> Floats:
        return self._compute_entropy_terms(np.arange(self.patient_count + 1))

    def _compute_entropy_terms(self, counts: Counts) -> Floats:
        """Return -p log2(p) for each count, where p is its fraction of the patients."""
        return counts / self.patient_count * np.log2(self.patient_count / np.maximum(counts, 1.0))


def _sum_partition_counts(partition_counts: Iterable[Counts]) -> Ints:
    return np.asarray(reduce(np.add, (counts.astype(np.int64) for counts in partition_counts)))


def _clip_negative(bits: Floats) -> Floats:
    """Clip at zero, since rounding error can make a difference of entropies slightly negative."""
    return np.maximum(bits, 0)
