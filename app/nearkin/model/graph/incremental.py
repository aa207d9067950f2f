"""Incremental label propagation: after a few rows of S or B change, only the affected rows of R are updated."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.core.types import Floats, Ints
from nearkin.model.graph.graph import Graph, build_similarity_matrix, compute_weighted_means
from nearkin.model.graph.propagation import propagate_labels

RELATIVE_TOLERANCE = 3e-5  # bounds a risk's error; relative to the largest entry in the patient's row of R
MIN_INCREMENTAL_PATIENTS = 10_000  # below this, full propagation costs about as much as a few iterations
_ITERATION_OVERHEAD_ROWS = 500  # the fixed cost of one iteration, in row updates


@dataclass(frozen=True)
class PropagationState:
    """The solution of R = (1 − λ)B + λSR, for one S and one non-negative B."""

    graph: Graph
    propagation_factor: float
    weights: Floats  # S, (n, k)
    initial_scores: Floats  # B, (n, levels)
    label_scores: Floats  # R, (n, levels), not normalized

    @classmethod
    def recompute_scores(cls, graph: Graph, propagation_factor: float, weights: Floats, initial_scores: Floats) -> Self:
        """Return the state that full propagation gives."""
        label_scores = propagate_labels(
            build_similarity_matrix(graph.neighbors, weights), initial_scores, propagation_factor
        )
        return cls(graph, propagation_factor, weights, initial_scores, label_scores)

    def update_scores(self, weights: Floats, initial_scores: Floats) -> Self:
        """Return the state for a new S and B, by Jacobi iteration on a worklist of rows.

        A row is recomputed whenever one of its inputs changes, and is overwritten only if its residual exceeds the
        tolerance. Every row therefore always satisfies its equation within the tolerance, and errors do not accumulate.
        Once the work exceeds the cost of full propagation, this falls back to `recompute_scores`.
        """
        patient_count, factor = len(initial_scores), self.propagation_factor
        if patient_count < MIN_INCREMENTAL_PATIENTS:
            return self.recompute_scores(self.graph, factor, weights, initial_scores)
        dirty_rows = np.union1d(
            _find_changed_rows(weights, self.weights), _find_changed_rows(initial_scores, self.initial_scores)
        )
        label_scores, row_budget = self.label_scores.copy(), patient_count / (1 - factor) ** 0.5
        while len(dirty_rows):
            if (row_budget := row_budget - len(dirty_rows) - _ITERATION_OVERHEAD_ROWS) < 0:
                return self.recompute_scores(self.graph, factor, weights, initial_scores)
            new_scores = (1 - factor) * initial_scores[dirty_rows] + factor * compute_weighted_means(
                self.graph.neighbors[dirty_rows], weights[dirty_rows], label_scores
            )
            changed_mask = np.abs(new_scores - label_scores[dirty_rows]).sum(axis=1) > RELATIVE_TOLERANCE * (
                1 - factor
            ) * new_scores.max(axis=1)
            label_scores[dirty_rows[changed_mask]] = new_scores[changed_mask]
            dirty_rows = self.graph.find_reverse_neighbors(dirty_rows[changed_mask])
        return replace(self, weights=weights, initial_scores=initial_scores, label_scores=label_scores)


def _find_changed_rows(first: Floats, second: Floats) -> Ints:
    if first is second:
        return np.empty(0, dtype=np.int64)
    return np.unique(np.flatnonzero(first != second) // first.shape[1])
