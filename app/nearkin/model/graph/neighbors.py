"""Euclidean nearest neighbor search: brute force, or an approximate faiss index in a large cohort."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from nearkin.core import cluster
from nearkin.core.errors import InputError
from nearkin.core.types import Floats, Ints, ProgressCallback, ignore_progress

MAX_EXACT_SEARCH_PATIENTS = 20_000  # above this, the search is approximate
MIN_RECALL = 0.985  # required on the sample; the margin above 98% allows for sampling error
RECALL_SAMPLE_SIZE = 600  # query points on which recall is measured
# In order of increasing cost: the fraction of IVF cells probed, and the candidates reranked for each neighbor.
SEARCH_PARAMETER_GRID = (
    (0.015, 4),
    (0.03, 5),
    (0.05, 6),
    (0.08, 8),
    (0.12, 10),
    (0.18, 12),
    (0.28, 16),
    (0.5, 32),
    (1, 128),
)
_NEIGHBOR_BATCH_SIZE = 20_000  # bounds memory: each query needs a lookup table of 64 bytes per dimension

NeighborSearch = Callable[[Floats, int], Ints]  # (queries, neighbor_count) to the indices of the nearest points


def build_neighbor_search(points: Floats, neighbor_count: int) -> NeighborSearch:
    """Return a search over `points`, shape (n, d). An approximate one is tuned for `neighbor_count` neighbors."""
    return (
        partial(_search_exact, points)
        if len(points) <= MAX_EXACT_SEARCH_PATIENTS
        else _build_approximate_search(points, neighbor_count)
    )


def find_neighbors(points: Floats, search: NeighborSearch, queries: Floats, neighbor_count: int) -> Ints:
    """Return the rows of `points` nearest to each query, nearest first, shape (query_count, min(neighbor_count, n))."""
    neighbors = search(queries, min(neighbor_count, len(points)))
    if (incomplete_mask := (neighbors < 0).any(axis=1)).any():  # the probed cells held too few points
        neighbors[incomplete_mask] = _search_exact(points, queries[incomplete_mask], neighbor_count)
    return neighbors


def find_out_of_group_neighbors(
    points: Floats, neighbor_count: int, groups: Ints | None, on_progress: ProgressCallback = ignore_progress
) -> Ints:
    """Return each point's nearest points outside its group, shape (n, k). Without `groups`, each row is a group.

    k is `neighbor_count`, or less if too few points lie outside the largest group. Raise InputError if there is only
    one group.
    """
    group_indices = np.arange(len(points)) if groups is None else groups
    _, group_indices, group_sizes = np.unique(group_indices, return_inverse=True, return_counts=True)
    neighbor_count = min(neighbor_count, len(points) - int(group_sizes.max()))
    if neighbor_count == 0:
        raise InputError(
            f"All {len(points)} rows belong to one person, so no row has a neighbour. "
            "Choose a group column with at least 2 distinct values."
        )
    search = build_neighbor_search(points, neighbor_count)
    # Fetch enough to leave `neighbor_count` even if a whole group is nearest. Groups of similar size share a search.
    fetch_counts = neighbor_count + 2 ** np.ceil(np.log2(group_sizes)).astype(np.int64)[group_indices]
    batches = []
    for fetch_count in np.unique(fetch_counts).tolist():
        rows = np.flatnonzero(fetch_counts == fetch_count)
        batches += [
            (batch_rows, fetch_count)
            for batch_rows in np.array_split(rows, -(-len(rows) * fetch_count // _NEIGHBOR_BATCH_SIZE))
        ]
    neighbors = np.empty((len(points), neighbor_count), dtype=np.int64)
    for batch_index, candidates in enumerate(cluster.map_distributed(_search_batch, batches, points, search)):
        on_progress("Finding neighbours", 0.3 + 0.3 * batch_index / len(batches))
        rows = batches[batch_index][0]
        out_of_group_order = np.argsort(group_indices[candidates] == group_indices[rows, None], axis=1, kind="stable")
        neighbors[rows] = np.take_along_axis(candidates, out_of_group_order[:, :neighbor_count], axis=1)
    return neighbors


def _search_batch(batch: tuple[Ints, int], points: Floats, search: NeighborSearch) -> Ints:
    rows, neighbor_count = batch
    return find_neighbors(points, search, points[rows], neighbor_count)


def _search_exact(points: Floats, queries: Floats, neighbor_count: int) -> Ints:
    index = NearestNeighbors(n_neighbors=min(neighbor_count, len(points)), algorithm="brute").fit(points)
    return np.asarray(index.kneighbors(queries, return_distance=False), dtype=np.int64)


def _build_approximate_search(points: Floats, neighbor_count: int) -> NeighborSearch:
    """Return the cheapest IVF-PQ search that reaches MIN_RECALL on a sample, or the exact search if none does."""
    import faiss  # slow to load, and most cohorts never need it

    cell_count = int(np.sqrt(len(points)))
    # Product quantization (4 bits per coordinate) selects candidates, which are reranked by exact distance. A random
    # rotation first equalizes the coordinates' variances, or the largest would dominate the quantization error.
    dimension_count = points.shape[1]
    index = faiss.index_factory(dimension_count, f"RR{dimension_count},IVF{cell_count},PQ{dimension_count}x4fs,RFlat")
    faiss.extract_index_ivf(index).cp.niter = 6
    permutation = np.random.default_rng(0).permutation(len(points))
    index.train(points[permutation[: 40 * cell_count]])
    for batch in np.array_split(points, 1 + len(points) // 10_000):
        index.add(batch)

    sample = points[permutation[-RECALL_SAMPLE_SIZE:]]

    def compute_distances(neighbors: Ints) -> Floats:
        return np.where(neighbors < 0, np.inf, np.linalg.norm(points[neighbors] - sample[:, None], axis=2))

    # Recall is measured by distance, since patients with identical features are interchangeable.
    max_distances = compute_distances(_search_exact(points, sample, neighbor_count + 1))[:, -1:] * (1 + 1e-5)
    for probe_fraction, candidate_factor in SEARCH_PARAMETER_GRID:
        search = partial(_search_index, index, int(np.ceil(probe_fraction * cell_count)), candidate_factor)
        if (compute_distances(search(sample, neighbor_count + 1)) <= max_distances)[:, 1:].mean() >= MIN_RECALL:
            return search
    return partial(_search_exact, points)


def _search_index(index: Any, probe_count: int, candidate_factor: int, queries: Floats, neighbor_count: int) -> Ints:
    import faiss

    faiss.extract_index_ivf(index).nprobe, index.k_factor = probe_count, candidate_factor
    return np.asarray(index.search(queries, neighbor_count)[1], dtype=np.int64)
