"""Contingency tables of the outcome, one anchor column and every other column, computed from bitsets.

Each level of a column, and each group of patients, is a bitset with one bit per patient. The counts are the product of
two bit matrices (AND and population count). Level 0 has no bitset, since its counts follow by subtraction. A rare level
is stored as a list of patient indices instead.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numkong
import numpy as np
from numpy.typing import NDArray

from nearkin.core.types import Ints
from nearkin.factors.binning import BinCodes

if TYPE_CHECKING:
    from scipy.sparse import sparray

Bits = NDArray[np.uint8]  # bitsets: each row packs eight patients per byte
Labels = NDArray[np.integer[Any]]
Counts = NDArray[np.integer[Any]]

# A level with at most this fraction of the patients is an index list: an eighth of a bitset's size, and about as fast.
_MAX_SPARSE_FRACTION = 1 / 1024
_GROUP_BATCH_BYTES = 2**22  # size of the group bitsets that are counted in one batch


@dataclass(frozen=True)
class Partition:
    """The bitset encoding of a subset of patients. A table's counts are the sum of its partitions' counts.

    A cell is an index into a flattened (level_count, column_count) array.
    """

    outcomes: Bits  # one bitset per outcome level; a patient in none of them is not counted
    totals: Counts  # (class_count, level_count, column_count)
    bits: Bits  # one bitset per frequent level; row 0 is all zeros
    rows: Ints  # (level_count - 1, column_count) row indices of `bits`
    sparse_patients: Ints
    sparse_cells: Ints

    @classmethod
    def from_codes(cls, codes: BinCodes, labels: Labels, class_count: int, level_count: int | None = None) -> Self:
        """Encode `codes` (column_count, patient_count). Patients with a negative label are not counted.

        Partitions to be summed need the same `class_count` and `level_count`, which must exceed every label and code.
        """
        codes = np.ascontiguousarray(codes)
        column_count, patient_count = codes.shape
        level_count = level_count or int(codes.max(initial=0)) + 1
        all_bits = np.packbits(np.ones((1, patient_count), dtype=np.bool_), axis=1)
        has_row = np.empty((level_count - 1, column_count), dtype=np.bool_)
        bits, sparse_entries = [np.zeros_like(all_bits)], [np.empty((2, 0), dtype=np.int64)]
        for level in range(1, level_count):
            level_mask = codes == level
            packed_bits = np.packbits(level_mask, axis=1)
            sizes = _count_intersections(packed_bits, all_bits)[:, 0]
            has_row[level - 1] = sizes > _MAX_SPARSE_FRACTION * patient_count
            bits.append(packed_bits.compress(has_row[level - 1], axis=0))
            rare_columns = np.flatnonzero((sizes > 0) & ~has_row[level - 1])
            column, patient = np.divmod(np.flatnonzero(level_mask[rare_columns]), max(patient_count, 1))
            sparse_entries.append(np.stack([patient, level * column_count + rare_columns[column]]))
        rows = has_row * has_row.cumsum().reshape(has_row.shape)
        totals = np.empty((class_count, level_count, column_count), dtype=np.int64)
        return cls(all_bits, totals, np.concatenate(bits), rows, *np.hstack(sparse_entries)).replace_labels(labels)

    @classmethod
    def from_sparse(cls, matrix: sparray, labels: Labels, class_count: int) -> Self:
        """Encode a SciPy sparse `matrix` (column_count, patient_count) as binary columns, where nonzero means present.

        No dense copy is made, so time and memory are proportional to the number of stored values.
        """
        column_count, patient_count = matrix.shape
        column, patient = (indices.astype(np.int64) for indices in (matrix != 0).nonzero())
        return replace(
            cls.from_codes(np.zeros((0, patient_count), dtype=np.uint8), labels, class_count),
            totals=np.zeros((class_count, 2, column_count), dtype=np.int64),
            rows=np.zeros((1, column_count), dtype=np.int64),
            sparse_patients=patient,
            sparse_cells=column_count + column,
        ).replace_labels(labels)

    def replace_labels(self, labels: Labels) -> Self:
        """Return the partition with new `labels`, such as -1 for held-out patients, reusing the column bitsets."""
        outcomes = np.stack([np.packbits(labels == label) for label in range(len(self.totals))])
        totals = np.empty(self.totals.shape, dtype=np.min_scalar_type(len(labels)))
        self._count_groups(outcomes, totals)
        return replace(self, outcomes=outcomes, totals=totals)

    def compute_joint_counts(self, anchor: int, anchor_level_count: int, by_outcome: bool = True) -> Counts:
        """Return counts of shape (anchor_level_count, class_count, level_count, column_count) for column `anchor`.

        Unless `by_outcome`, the class axis has length 1. The dtype is the smallest that holds this partition's size, so
        cast the counts before summing partitions.
        """
        outcomes = self.outcomes if by_outcome else np.bitwise_or.reduce(self.outcomes, keepdims=True)
        counts = np.empty((anchor_level_count, len(outcomes), *self.totals.shape[1:]), dtype=self.totals.dtype)
        levels = self._get_level_bits(anchor)[: anchor_level_count - 1]
        batch_size = 1 + _GROUP_BATCH_BYTES // (1 + outcomes.size)
        for start in range(0, len(levels), batch_size):
            groups = np.concatenate(levels[start : start + batch_size, None] & outcomes)
            self._count_groups(
                groups, counts[1 + start :][:batch_size].reshape(len(groups), *counts.shape[2:], copy=False)
            )
        totals = self.totals if by_outcome else sum_counts(self.totals, 0)
        np.subtract(totals, sum_counts(counts[1:], 0), out=counts[0])
        return counts

    def _get_level_bits(self, column: int) -> Bits:
        """Return the bitset of each level of `column` except level 0."""
        rows = self.bits[self.rows[:, column]]
        if len(self.sparse_cells):
            levels, columns = np.divmod(self.sparse_cells, self.rows.shape[1])
            patients = self.sparse_patients[columns == column]
            np.bitwise_or.at(rows, (levels[columns == column] - 1, patients // 8), _get_bit_masks(patients))
        return np.asarray(rows)

    def _count_groups(self, groups: Bits, counts: Counts) -> None:
        """Fill `counts` (group_count, level_count, column_count) with each group's patient count at each level."""
        counts[:, 1:] = _count_intersections(self.bits, groups).take(self.rows, axis=0).transpose(2, 0, 1)
        if len(self.sparse_cells):
            byte, bit = self.sparse_patients // 8, _get_bit_masks(self.sparse_patients)
            for group, cells in zip(groups, counts.reshape(len(groups), -1, copy=False), strict=True):
                cells += np.bincount(self.sparse_cells[group[byte] & bit > 0], minlength=len(cells)).astype(cells.dtype)
        sizes = np.bitwise_count(groups).sum(axis=1, dtype=counts.dtype)
        np.subtract(sizes[:, None], sum_counts(counts[:, 1:], 1), out=counts[:, 0])


def sum_counts(counts: Counts, axis: int) -> Counts:
    """Sum `counts` over `axis` in the same dtype. Counts of disjoint patients cannot overflow it."""
    return np.asarray(counts.sum(axis=axis, dtype=counts.dtype))


def _count_intersections(left_bits: Bits, right_bits: Bits) -> NDArray[np.uint32]:
    """Return the intersection size of each pair of bitsets, with shape (len(left_bits), len(right_bits))."""
    if not (left_bits.size and right_bits.size):
        return np.zeros((len(left_bits), len(right_bits)), dtype=np.uint32)
    return np.asarray(numkong.dots_packed(left_bits, numkong.dots_pack(right_bits, dtype="uint1")))


def _get_bit_masks(patients: Ints) -> Bits:
    """Return each patient's bit mask within its byte, in the bit order of `np.packbits`."""
    return (128 >> patients % 8).astype(np.uint8)
