"""The acquisition function of active learning, which scores each neighborhood as the next question.

For an annotator who observes outcomes, it is the expected number of corrected misclassifications. For one who ranks by
the relevant features, it is the information gain about the latent score. The score is a weighted geometric mean of the
two.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearkin.core.types import UNKNOWN_LABEL, Floats, Ints
from nearkin.model.base.annotations import Ordering
from nearkin.model.base.predictions import ALL_ROWS
from nearkin.model.graph.graph import Graph
from nearkin.model.methods.bayesian.basis import FeatureBasis
from nearkin.model.methods.bayesian.belief_propagation import clamp_known_labels
from nearkin.model.methods.bayesian.ensemble import EnsembleParameters, compute_in_batches, convert_logits_to_risks
from nearkin.model.methods.bayesian.fitting import TargetFit
from nearkin.model.methods.bayesian.likelihood import compute_concordance
from nearkin.model.methods.bayesian.ordering_batch import LatentSimilarity, OrderingBatch
from nearkin.model.methods.bayesian.reliability import AnnotatorParameters
from nearkin.model.methods.bayesian.sampler import DISTANCE_SMOOTHING

LABELED_WEIGHT = 0.1  # gain from displaying a labeled patient, who still tests the annotator
REPEAT_WEIGHT = 0.5  # discount on a patient's gain for each fitted answer that displayed the patient
PENDING_WEIGHT = 0.2  # the same, for each answer that is not fitted yet
LABELED_QUERY_WEIGHT = 1.5  # favors a labeled query patient, whose answer both tests and applies an outcome effect
MIN_GAIN = 0.005  # added to every gain, so that no score is zero
TEST_WEIGHT = 1.2  # score of the best test question for an untested annotator, relative to the best other question
TESTS_BETWEEN_FITS = 3  # test questions for one annotator between two fits, at most
MIN_TEST_SCORE = 0.25  # if the best test score is below this, TEST_WEIGHT is reduced in proportion
UNTESTED_PROBABILITY_RANGE = (0.005, 0.9)  # an annotator is untested while the partitioner probability is in this range
MAX_CANDIDATES = 2000  # neighborhoods, by cover count, whose information gain is computed
# Exponents that temper the cover count. Outcome uncertainty is local, whereas learning feature effects needs coverage.
OUTCOME_COVER_EXPONENT, FEATURE_COVER_EXPONENT = 0.05, 0.3
_NEIGHBORHOOD_BATCH_SIZE = 200


@dataclass(frozen=True)
class AcquisitionScores:
    """The inputs of the acquisition function that are constant between two fits."""

    graph: Graph
    member_scores: Floats  # (n, 1 + k): the expected gain about the outcome of each member of each neighborhood
    information: Floats  # (n,): see `compute_feature_information`
    display_counts: Ints  # (n,): the number of fitted answers that displayed each patient
    outcome_weight: float  # from 0 to 1: the exponent of the outcome gain in the geometric mean

    @cached_property
    def cover_counts(self) -> Floats:
        """The tempered cover counts, shape (n,)."""
        exponent = np.interp(self.outcome_weight, [0, 1], [FEATURE_COVER_EXPONENT, OUTCOME_COVER_EXPONENT])
        return np.asarray((self.graph.cover_counts + 1) ** exponent)

    def add_test_scores(self, test_scores: Floats) -> AcquisitionScores:
        """Return a copy for an untested annotator.

        `test_scores` is scaled so that, in any cohort, the best test competes with the best question.
        """
        max_question_score, max_test_score = (
            np.einsum("nk->n", scores).max() for scores in (self.member_scores, test_scores)
        )
        scale = TEST_WEIGHT * max_question_score / max(max_test_score, MIN_TEST_SCORE)
        return replace(self, member_scores=self.member_scores + scale * test_scores)

    def compute_weights(self, pending_counts: Ints) -> Floats:
        """Return each neighborhood's score, shape (n,).

        `pending_counts`, shape (n,), counts each patient's displays since the fit.
        """
        displayed_patients = np.flatnonzero(pending_counts)
        affected_rows = np.union1d(displayed_patients, self.graph.find_reverse_neighbors(displayed_patients))
        members, weights = self.graph.neighborhoods[affected_rows], self._fitted_weights.copy()
        weights[affected_rows] = self._score_neighborhoods(
            affected_rows, self._repeat_discounts[members] * PENDING_WEIGHT ** pending_counts[members]
        )
        return weights

    @cached_property
    def _repeat_discounts(self) -> Floats:
        return np.asarray((REPEAT_WEIGHT ** np.arange(self.display_counts.max() + 1))[self.display_counts])

    @cached_property
    def _fitted_weights(self) -> Floats:
        return self._score_neighborhoods(ALL_ROWS, self._repeat_discounts[self.graph.neighborhoods])

    def _score_neighborhoods(self, neighborhoods: Ints | slice, discounts: Floats) -> Floats:
        outcome_scores = np.einsum("nk,nk->n", self.member_scores[neighborhoods], discounts)
        feature_scores = self.information[neighborhoods] * np.einsum("nk->n", discounts)
        return np.asarray(outcome_scores**self.outcome_weight * feature_scores ** (1 - self.outcome_weight))


def compute_outcome_weight(annotators: list[AnnotatorParameters], batch: OrderingBatch) -> float:
    """Return the weight of the outcome gain, from 0 to 1. It rises with the partitioner probability, or with the
    fraction of answers that have at most two tiers.

    Two-tier answers do not raise reliability, but they indicate a partitioner earlier, and a wrong indication costs
    little.
    """
    if not len(batch):
        return 1.0
    partitioner_probability, ranker_probability = np.concatenate(
        [(parameters.partitioner_probability, parameters.ranker_probability) for parameters in annotators], axis=1
    )
    two_tier_mask = ((batch.tiers * batch.ranked_mask).max(axis=1) <= 1) & (batch.ranked_counts > 3)
    partitioner_weight = (
        2 * partitioner_probability.sum() / (partitioner_probability.sum() + ranker_probability.sum() + 1e-300)
    )
    return float(min(1, max(partitioner_weight, two_tier_mask.mean() * (1 - ranker_probability.max() ** 4))))


def compute_expected_corrections(fit: TargetFit, labels: Ints, neighborhoods: Ints) -> Floats:
    """Return each member's expected reduction in misclassification probability from an error-free partition, shape (n,
    1 + k).
    """
    risks = convert_logits_to_risks(fit.parameters.logits + fit.evidence)
    beliefs = clamp_known_labels(risks, labels)
    sorted_beliefs = np.sort(np.pad(beliefs, ((0, 0), (0, 1))), axis=1)[:, ::-1]
    # An answer reveals whether a neighbor has the query patient's level. If not, the most probable other is predicted.
    max_other_belief = np.where(beliefs < sorted_beliefs[:, :1], sorted_beliefs[:, :1], sorted_beliefs[:, 1:2])
    level_gains = beliefs + max_other_belief - sorted_beliefs[:, :1]
    corrections = np.einsum("nl,nkl->nk", beliefs, level_gains.take(neighborhoods, axis=0))
    corrections[:, 0] = 1 - sorted_beliefs[:, 0]
    test_scores = (
        np.where(labels == UNKNOWN_LABEL, 0, LABELED_WEIGHT * (1 - np.maximum.reduce(list(risks.T)))) + MIN_GAIN
    )
    return np.asarray(np.maximum(corrections, 0) + test_scores.take(neighborhoods))


def compute_test_scores(fit: TargetFit, labels: Ints, neighborhoods: Ints) -> Floats:
    """Return each neighbor's squared, centered change in concordance due to the known outcomes, shape (n, 1 + k).

    A high score marks a test (gold standard) question. Answers cannot be validated where outcomes are most uncertain,
    and a large cohort has more such neighborhoods than anyone can answer, so without tests no annotator would become
    reliable.
    """
    risks = convert_logits_to_risks(fit.parameters.logits)
    beliefs = clamp_known_labels(risks, labels)
    concordance_residuals = compute_concordance(beliefs.take(neighborhoods, axis=0)) - compute_concordance(
        risks.take(neighborhoods, axis=0)
    )
    return np.pad((concordance_residuals - concordance_residuals.mean(axis=1, keepdims=True)) ** 2, ((0, 0), (1, 0)))


def is_untested(
    annotators: list[AnnotatorParameters], annotator_id: int, pending_orderings: Sequence[Ordering]
) -> bool:
    """Return whether it is undecided if the annotator is a partitioner, and fewer than TESTS_BETWEEN_FITS of their
    answers await a fit.
    """
    if sum(ordering.annotator_id == annotator_id for ordering in pending_orderings) >= TESTS_BETWEEN_FITS:
        return False
    probabilities = np.concatenate(
        [parameters.partitioner_probability[parameters.annotator_ids == annotator_id] for parameters in annotators]
    )
    return not len(probabilities) or bool(
        UNTESTED_PROBABILITY_RANGE[0] < probabilities.max() < UNTESTED_PROBABILITY_RANGE[1]
    )


def compute_feature_information(
    basis: FeatureBasis, parameters: EnsembleParameters, features: Floats, graph: Graph
) -> Floats:
    """Return each neighborhood's approximate information gain about the latent score, shape (n,).

    It is the Bayesian D-optimality criterion log det(I + Σ), where Σ is the posterior covariance of the latent
    similarities. It is weighted up where the latent differences have a high posterior variance, since an annotator
    perceives large differences more reliably. Outside the MAX_CANDIDATES with the highest cover counts, the minimum is
    used.
    """
    neighborhoods = graph.neighborhoods
    candidates = np.argsort(-graph.cover_counts, kind="stable")[:MAX_CANDIDATES]
    displayed_patients, indices = np.unique(neighborhoods[candidates], return_inverse=True)
    draws = parameters.coefficients[:, :, None] + parameters.deviations
    latent_scores = compute_in_batches(
        lambda rows: np.tensordot(basis.compute_terms(features[displayed_patients[rows]]), draws, 1),
        len(displayed_patients),
    )
    sample_scores = latent_scores[indices[:: 1 + len(indices) // _NEIGHBORHOOD_BATCH_SIZE]]
    distance_epsilon = (
        DISTANCE_SMOOTHING**2 * ((sample_scores[:, 1:] - sample_scores[:, :1]) ** 2).sum(axis=2).mean() + 1e-12
    )
    values = []
    for batch in np.array_split(indices, 1 + len(indices) // _NEIGHBORHOOD_BATCH_SIZE):
        differences = latent_scores[batch[:, 1:]] - latent_scores[batch[:, :1]]
        similarity = LatentSimilarity.from_differences(
            differences, np.ones(differences.shape[:2], dtype=bool), distance_epsilon
        ).values
        similarity -= similarity.mean(axis=2, keepdims=True)
        covariances = similarity @ similarity.swapaxes(1, 2) / similarity.shape[2]
        information = np.linalg.slogdet(np.eye(differences.shape[1]) + covariances)[1]
        values.append(information * differences.var(axis=3).sum(axis=(1, 2)) ** 0.25)
    candidate_scores = np.concatenate(values) + MIN_GAIN
    scores = np.full(len(neighborhoods), candidate_scores.min())
    scores[candidates] = candidate_scores
    return scores
