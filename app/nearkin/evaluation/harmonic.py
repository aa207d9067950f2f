"""Active learning with Gaussian fields and harmonic functions (Zhu, Lafferty and Ghahramani, 2003)."""

import numpy as np
from sklearn.neighbors import kneighbors_graph

from nearkin.core.types import UNKNOWN_LABEL, Floats, Ints
from nearkin.model.graph.propagation import compute_base_rates, encode_one_hot

NEIGHBOR_COUNT = 10  # of the k-nearest-neighbor graph, before it is symmetrized
BANDWIDTHS = (0.3, 0.6, 1.0, 2.0)  # candidates for the kernel's σ, in median neighbor distances
REGULARIZATION = (
    1e-6  # weight of an edge from each patient to the base rates, so that unlabeled components are solvable
)


class HarmonicField:
    """The harmonic solution: each unlabeled patient's risks are the affinity-weighted mean of its neighbors'."""

    def __init__(self, affinities: Floats, labels: Ints, level_count: int) -> None:
        self.risks = encode_one_hot(labels, level_count)
        self.unlabeled_rows = np.flatnonzero(labels == UNKNOWN_LABEL)
        laplacian = np.diag(affinities.sum(axis=1) + REGULARIZATION) - affinities
        self._inverse = np.linalg.inv(laplacian[np.ix_(self.unlabeled_rows, self.unlabeled_rows)])
        boundary_terms = affinities[self.unlabeled_rows] @ self.risks + REGULARIZATION * compute_base_rates(
            labels, level_count
        )
        self.risks[self.unlabeled_rows] = self._inverse @ boundary_terms

    def select_query(self) -> int:
        """Return the unlabeled patient whose label minimizes the expected number of errors, computed by rank-one
        updates.
        """
        risks = self.risks[self.unlabeled_rows]
        influence = self._inverse / np.diag(self._inverse)  # [i, k]: the change at i for a unit change at k
        expected_correct = np.zeros(len(risks))
        for level, one_hot_label in enumerate(np.eye(risks.shape[1])):
            updated_risks = [
                level_risks[:, None] + influence * change
                for level_risks, change in zip(risks.T, (one_hot_label - risks).T, strict=True)
            ]
            expected_correct += risks[:, level] * np.maximum.reduce(updated_risks).sum(axis=0)
        return int(self.unlabeled_rows[expected_correct.argmax()])

    def add_label(self, patient: int, level: int) -> None:
        """Set the label of `patient` to `level`, and update the risks and the inverse Laplacian in place."""
        index = int(np.searchsorted(self.unlabeled_rows, patient))
        influence = self._inverse[:, index] / self._inverse[index, index]
        self.risks[self.unlabeled_rows] += np.outer(influence, np.eye(self.risks.shape[1])[level] - self.risks[patient])
        remaining_mask = self.unlabeled_rows != patient
        self._inverse = (self._inverse - np.outer(influence, self._inverse[index]))[
            np.ix_(remaining_mask, remaining_mask)
        ]
        self.unlabeled_rows = self.unlabeled_rows[remaining_mask]


def compute_gaussian_affinities(features: Floats, bandwidth: float) -> Floats:
    """Return the symmetric Gaussian kernel weights of the k-nearest-neighbor graph, shape (n, n)."""
    graph = kneighbors_graph(features, min(NEIGHBOR_COUNT, len(features) - 1), mode="distance")
    graph.data = np.exp(-((graph.data / (bandwidth * (np.median(graph.data) or 1))) ** 2))
    return np.asarray(graph.maximum(graph.T).toarray())


def fit_harmonic_field(features: Floats, labels: Ints, level_count: int) -> HarmonicField:
    """Return the field with the bandwidth that has the lowest Brier score on a holdout of every third label."""
    validation_rows = np.flatnonzero(labels != UNKNOWN_LABEL)[::3]
    training_labels = labels.copy()
    training_labels[validation_rows] = UNKNOWN_LABEL

    def compute_brier_score(affinities: Floats) -> float:
        risks = HarmonicField(affinities, training_labels, level_count).risks[validation_rows]
        return float(((risks - encode_one_hot(labels[validation_rows], level_count)) ** 2).sum())

    return HarmonicField(
        min((compute_gaussian_affinities(features, bandwidth) for bandwidth in BANDWIDTHS), key=compute_brier_score),
        labels,
        level_count,
    )
