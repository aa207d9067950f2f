"""Compressed sparse row (CSR) helpers and this package's integer array type."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]  # any width, unlike `core.types.Ints`: large index arrays here are 32-bit


def compute_offsets(row_indices: Ints, row_count: int) -> Ints:
    """Return CSR row offsets of shape (row_count + 1,), given each item's row index."""
    return np.concatenate([[0], np.cumsum(np.bincount(row_indices, minlength=row_count))])


def expand_offsets(offsets: Ints, row_indices: Ints) -> tuple[Ints, Ints]:
    """Return the concatenated item indices of the CSR rows `row_indices`, and each row's length."""
    row_starts = offsets[row_indices]
    lengths = offsets[row_indices + 1] - row_starts
    return np.repeat(row_starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum()), lengths


@dataclass(frozen=True)
class IncidenceMatrix:
    """A binary patient × item matrix in CSR format: patient i has `items[offsets[i]:offsets[i + 1]]`."""

    offsets: Ints
    items: Ints
    item_count: int

    @classmethod
    def from_pairs(cls, patient: Ints, item: Ints, patient_count: int, item_count: int) -> Self:
        """Build the matrix from (patient, item) pairs in sorted order, ignoring duplicates."""
        unique_mask = np.ones(len(patient), dtype=bool)
        unique_mask[1:] = (patient[1:] != patient[:-1]) | (item[1:] != item[:-1])
        return cls(compute_offsets(patient[unique_mask], patient_count), item[unique_mask].astype(np.int32), item_count)

    def count_by_cell(self, rows: Ints, cell_indices: Ints, cell_count: int) -> Ints:
        """Return how many patients in `rows` have each item, by cell, with shape (cell_count, item_count).

        `cell_indices` assigns every patient to a cell of a contingency table.
        """
        indices, lengths = expand_offsets(self.offsets, rows)
        flat_indices = np.repeat(cell_indices[rows] * self.item_count, lengths) + self.items[indices]
        return np.bincount(flat_indices, minlength=cell_count * self.item_count).reshape(cell_count, self.item_count)
