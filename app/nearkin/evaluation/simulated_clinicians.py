"""Simulated clinicians for experiments. They are not validated models of how real doctors answer."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from nearkin.core.types import Floats, Ints
from nearkin.model.base.annotations import Ordering

CLINICIAN_TYPES = {
    "outcome": "The paper's. Knows every true outcome, so it is an upper bound.",
    "expert": "Knows no patient's outcome, but knows which findings matter.",
    "seer": "An expert who also sees a synthetic finding that the features lack, as a doctor sees more in a scan.",
    "naive": "Weighs every finding alike, and so tells the model nothing new.",
    "careless": "Orders at random.",
    "lazy": "Leaves the cards in the order shown.",
    "backwards": "An expert who puts the least similar first.",
}
NOISE_STD = 0.5  # of the noise in a perceived distance; distances have a standard deviation of 1 within a question
FEATURE_SIMILARITY_WEIGHT = 0.3  # weight of overall feature distance in an expert's perceived distance
HIDDEN_FEATURE_EFFECT_SIZE = 1.0  # of the seer's unobserved feature; alone, it separates two levels with an AUC of 0.84


def build_logistic_regression() -> LogisticRegression:
    """Return the unfitted L2-regularized logistic regression that the simulator and the comparators use."""
    return LogisticRegression(alpha=2, max_iter=1000)


def build_random_forest(tree_count: int = 100) -> RandomForestClassifier:
    """Return the unfitted, seeded random forest that the simulator and the comparators use."""
    return RandomForestClassifier(tree_count, min_samples_leaf=2, random_state=0)


class ClinicianSimulator:
    """Simulates each of CLINICIAN_TYPES on one cohort, given the true level index of every patient."""

    def __init__(self, features: Floats, true_labels: Ints, seed: int) -> None:
        self._features, self._true_labels, self._seed = features, true_labels, seed

    def simulate_answer(
        self, clinician_type: str, patient: int, neighbors: Ints, rng: np.random.Generator, annotator_id: int = 0
    ) -> Ordering:
        """Return the ordering of `neighbors`, displayed in random order, by their perceived distance from `patient`."""
        neighbors = rng.permutation(neighbors)

        def compute_distances(points: Floats) -> Floats:
            norms = np.linalg.norm(points[neighbors] - points[patient], axis=1)
            return np.asarray(norms / (norms.std() or 1))

        def sample_distances(latent_scores: Floats) -> Floats:
            return rng.normal(
                compute_distances(latent_scores) + FEATURE_SIMILARITY_WEIGHT * compute_distances(self._features),
                NOISE_STD,
            )

        simulators: dict[str, Callable[[], Floats]] = {
            "outcome": lambda: (self._true_labels[neighbors] != self._true_labels[patient]).astype(float),
            "expert": lambda: sample_distances(self._latent_scores),
            "seer": lambda: sample_distances(self._latent_scores + self._hidden_evidence),
            "naive": lambda: rng.normal(compute_distances(self._features), NOISE_STD),
            "careless": lambda: rng.random(len(neighbors)),
            "lazy": lambda: np.arange(len(neighbors), dtype=float),
            "backwards": lambda: -sample_distances(self._latent_scores),
        }
        dissimilarity = simulators[clinician_type]()
        tiers = tuple(tuple(neighbors[dissimilarity == value].tolist()) for value in np.unique(dissimilarity))
        return Ordering(annotator_id, patient, tuple(neighbors.tolist()), tiers)

    @cached_property
    def _latent_scores(self) -> Floats:
        """The mean centered logits of a logistic regression and an out-of-bag random forest on all labels, shape (n,
        levels).
        """
        random_forest = build_random_forest(200).set_params(oob_score=True).fit(self._features, self._true_labels)
        regression = build_logistic_regression().fit(self._features, self._true_labels)
        log_risks = np.log(random_forest.oob_decision_function_ + 0.02) + np.log(
            regression.predict_proba(self._features) + 1e-9
        )
        return np.asarray((log_risks - log_risks.mean(axis=1, keepdims=True)) / 2)

    @cached_property
    def _hidden_evidence(self) -> Floats:
        """The centered log likelihoods, shape (n, levels), of an unobserved Gaussian feature whose mean depends on the
        level.
        """
        means = HIDDEN_FEATURE_EFFECT_SIZE * np.eye(self._true_labels.max() + 1)[self._true_labels]
        evidence = HIDDEN_FEATURE_EFFECT_SIZE * np.random.default_rng(self._seed).normal(means)
        return np.asarray(evidence - evidence.mean(axis=1, keepdims=True))
