"""The directed k-nearest-neighbor graph of the patients, before any answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from nearkin.core.types import Floats, Ints, ProgressCallback
from nearkin.model.graph.neighbors import find_out_of_group_neighbors
from nearkin.model.graph.set_cover import count_covers
from nearkin.model.graph.weights import solve_unconstrained_weights
from nearkin.model.options import ModelOptions
from nearkin.model.serialization import StorageKey


@dataclass(frozen=True)
class Graph:
    """The neighbors, their unconstrained weights and the set cover counts of every patient."""

    neighbors: Annotated[Ints, StorageKey("neighbors")]  # (n, k), nearest first
    weights: Annotated[Floats, StorageKey("weights")]  # (n, k): the rows of S
    cover_counts: Annotated[Ints, StorageKey("cover_counts")]  # (n,): see `count_covers`

    @cached_property
    def neighborhoods(self) -> Ints:
        """Each patient's row index followed by its neighbors', shape (n, 1 + k)."""
        return np.column_stack([np.arange(len(self.neighbors)), self.neighbors])

    def find_reverse_neighbors(self, patients: Ints) -> Ints:
        """Return the sorted rows that have one of `patients` as a neighbor, even with zero weight."""
        reverse_neighbor_mask = np.zeros(len(self.neighbors), dtype=bool)
        reverse_neighbor_mask[self._reverse_adjacency[patients].indices] = True
        return np.flatnonzero(reverse_neighbor_mask)

    @cached_property
    def _reverse_adjacency(self) -> sparse.csr_array:
        return build_similarity_matrix(self.neighbors, np.ones(self.neighbors.shape, dtype=np.int8)).T.tocsr()


def build_graph(
    points: Floats, options: ModelOptions, on_progress: ProgressCallback, groups: Ints | None = None
) -> Graph:
    """Return the graph of `points`, shape (n, d). Rows with the same value in `groups` are never neighbors."""
    on_progress("Finding neighbours", 0.3)
    neighbors = find_out_of_group_neighbors(points, options.neighbors, groups, on_progress)
    on_progress("Weighing neighbours", 0.6)
    weights = solve_unconstrained_weights(points, points, neighbors)
    on_progress("Counting set covers", 0.7)
    return Graph(neighbors, weights, count_covers(neighbors, np.random.default_rng(options.seed)))


def compute_weighted_means(neighbors: Ints, weights: Floats, values: Floats) -> Floats:
    """Return the product of some rows of S with `values`, shape (n, levels).

    The result has one row for each row of `neighbors`.
    """
    means = [np.vecdot(weights, level_values[neighbors]) for level_values in values.T]
    return np.column_stack(means)


def build_similarity_matrix(neighbors: Ints, weights: ArrayLike) -> sparse.csr_array:
    """Return S as a sparse (n, n) matrix, from `neighbors` and `weights` of shape (n, k)."""
    row_count, neighbor_count = neighbors.shape
    matrix = sparse.csr_array(
        (np.ravel(weights), neighbors.ravel(), np.arange(row_count + 1) * neighbor_count),
        shape=(row_count, row_count),
        copy=True,
    )
    matrix.eliminate_zeros()
    return matrix
