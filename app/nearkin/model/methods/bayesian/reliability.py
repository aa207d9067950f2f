"""A latent class model of annotator reliability, evaluated on out-of-fold predictions of each annotator's answers.

There are three classes. An *uninformative* annotator ranks by overall feature similarity, or at random. A *ranker*
ranks by the latent score, by an outcome effect that the features do not explain, or by both. A *partitioner* separates
the neighbors who share the query patient's outcome from those who do not. Reliability is based on the posterior
probability of the last two. The parameters of each class are integrated over a grid.
"""

from dataclasses import dataclass, fields
from itertools import product
from typing import Annotated

import numpy as np
from scipy.special import expit, log_ndtr, logit, logsumexp, softmax

from nearkin.core.types import Floats, Ints
from nearkin.model.methods.bayesian.likelihood import (
    compute_concordance,
    compute_concordant_count_pmf,
    compute_partition_evidence,
)
from nearkin.model.methods.bayesian.ordering_batch import OrderingBatch
from nearkin.model.serialization import StorageKey

ANNOTATOR_TYPE_PRIOR = np.array([0.8, 0.16, 0.04])  # uninformative, ranker, partitioner
SINGLE_FEATURE_PRIOR = 0.5  # prior probability that a ranker uses only one feature
RELIABILITY_THRESHOLD = 0.2  # a class probability below this has no effect on any risk

# For each slope of a ranker's scores on latent similarity: its prior probability, and the conditional probability of a
# nonzero outcome effect. The less the features explain of an informative annotator's answers, the more probable it is
# that the annotator observes something that they lack.
SLOPE_PRIOR = {
    0.0: (0.05, 1.0),
    0.1: (0.1, 0.9),
    0.2: (0.15, 0.8),
    0.35: (0.2, 0.6),
    0.5: (0.2, 0.3),
    0.65: (0.2, 0.1),
    0.8: (0.1, 0.05),
}
# The prior on a nonzero outcome effect: the increase in normal score of a neighbor who shares the outcome.
OUTCOME_EFFECT_PRIOR = {0.35: 0.45, 0.7: 0.35, 1.2: 0.15, 1.8: 0.05}
ERROR_RATES = (0.005, 0.04, 0.1, 0.2)  # a partitioner's equally probable misclassification rates
SPLIT_WEIGHTS = (0.01, 1.0)  # equally probable weights of separating neighbors who are all judged the same
ALL_TIED_RATE_PRIOR = {0.002: 0.9, 0.2: 0.04, 0.5: 0.03, 0.9: 0.03}  # on the rate of tying all, whatever the outcomes
SIMILARITY_RIDGE = 4.0  # ridge penalty in the regression of scores on feature similarity
# A ranker's signal must exceed MIN_SIGNAL_RATIO times the effect of feature similarity. The signal includes the outcome
# effect times SLOPE_PER_OUTCOME_EFFECT, and the condition is a probit with the scale SLOPE_RESOLUTION.
MIN_SIGNAL_RATIO, SLOPE_PER_OUTCOME_EFFECT, SLOPE_RESOLUTION = 0.8, 0.2, 0.07
MIN_NOISE_VARIANCE = 0.35  # keeps the Gaussian likelihood from overstating the information in a ranking
# Tempers out-of-fold log likelihood ratios. Each fold is predicted from the other folds' answers, so a chance agreement
# between two folds is counted twice.
HELD_OUT_DISCOUNT = 0.7

_VALUE_BATCH_SIZE = 2_000_000
_RANKER_GRID = np.array(list(product(SLOPE_PRIOR, [0, *OUTCOME_EFFECT_PRIOR])))[1:]
_RANKER_PRIOR = np.concatenate(
    [
        probability
        * np.array([1 - effect_probability, *(effect_probability * np.array(list(OUTCOME_EFFECT_PRIOR.values())))])
        for probability, effect_probability in SLOPE_PRIOR.values()
    ]
)[1:]
_PARTITIONER_GRID = np.array(list(product(ERROR_RATES, SPLIT_WEIGHTS)))


@dataclass(frozen=True)
class AnnotatorParameters:
    """Posterior summaries with one row for each annotator.

    A parameter is its posterior mean, conditional on its class.
    """

    annotator_ids: Annotated[Ints, StorageKey("authors")]  # ascending
    ranker_probability: Annotated[Floats, StorageKey("graded")]
    partitioner_probability: Annotated[Floats, StorageKey("cutting")]
    # the probability that a ranker uses only one feature, which requires no clinical judgment
    single_feature_probability: Annotated[Floats, StorageKey("narrow")]
    slopes: Annotated[Floats, StorageKey("slopes")]  # of normal scores on latent similarity
    # (annotators, 2): on the two measures in `OrderingBatch.feature_similarity`
    feature_similarity_slopes: Annotated[Floats, StorageKey("looks")]
    outcome_effects: Annotated[Floats, StorageKey("hunches")]
    # the residual variance of a ranker's scores
    noise_variances: Annotated[Floats, StorageKey("noises")]
    error_rates: Annotated[Floats, StorageKey("slips")]
    split_weights: Annotated[Floats, StorageKey("splitting")]
    all_tied_rates: Annotated[Floats, StorageKey("idleness")]

    def __getitem__(self, rows: Ints) -> AnnotatorParameters:
        return AnnotatorParameters(*(getattr(self, field.name)[rows] for field in fields(self)))

    def gather_by_answer(self, batch: OrderingBatch) -> AnnotatorParameters:
        """Return the parameters with one row for each answer in `batch`.

        All of its annotators must be in `annotator_ids`.
        """
        return self[np.searchsorted(self.annotator_ids, batch.annotator_ids)]

    def compute_residual_scores(self, batch: OrderingBatch) -> Floats:
        """Return the normal scores less the part that feature similarity explains, shape (q, k)."""
        return np.asarray(
            batch.scores
            - np.einsum("qkl,ql->qk", batch.feature_similarity, self.gather_by_answer(batch).feature_similarity_slopes)
        )


def threshold_reliability(probabilities: Floats) -> Floats:
    """Return weights that are 0 up to RELIABILITY_THRESHOLD, and rise linearly to 1 at a probability of 1."""
    return np.maximum(probabilities - RELIABILITY_THRESHOLD, 0) / (1 - RELIABILITY_THRESHOLD)


class ReliabilityEstimator:
    """Estimates `AnnotatorParameters`.

    It caches the statistics that do not depend on the latent score, which changes several times in a fit.
    """

    def __init__(self, batch: OrderingBatch, features: Floats, risks: Floats, beliefs: Floats) -> None:
        """Take out-of-fold `risks`, and `beliefs` in which the known outcomes are clamped, both of shape
        (n, levels).
        """
        self._batch = batch
        self.annotator_ids, self._annotator_indices = np.unique(batch.annotator_ids, return_inverse=True)
        displayed_beliefs = beliefs[batch.patients]
        self._concordance_residuals = batch.center_values(
            compute_concordance(displayed_beliefs) - compute_concordance(risks[batch.patients])
        )
        self._partition_evidence = self._sum_by_annotator(
            np.column_stack(
                [compute_partition_evidence(batch, displayed_beliefs, *grid_point) for grid_point in _PARTITIONER_GRID]
            )
        )
        self._all_tied_rates = self._estimate_all_tied_rates(
            compute_concordant_count_pmf(batch, displayed_beliefs, ERROR_RATES[0])
        )
        self._degrees_of_freedom = self._sum_by_annotator(batch.resolution * (batch.ranked_counts - 1))[:, None]
        self._similarity_gram = self._sum_cross_products(
            batch.feature_similarity, batch.feature_similarity
        ) + SIMILARITY_RIDGE * np.eye(2)
        feature_batches = np.array_split(
            features, 1 + features.shape[1] * batch.ranked_mask.size // _VALUE_BATCH_SIZE, axis=1
        )
        gains = np.hstack(
            [
                self._compute_single_feature_gains(batch.compute_per_feature_similarity(feature_batch))
                for feature_batch in feature_batches
            ]
        )
        self._single_feature_gain = gains.max(axis=1)

    def estimate_parameters(self, similarity: Floats) -> AnnotatorParameters:
        """Return each annotator's posterior, given the out-of-fold expected latent `similarity`, shape (q, k).

        A ranker's likelihood is that of a linear regression of the normal scores on `similarity` and on the residual
        outcome concordance, with feature similarity partialled out.
        """
        batch = self._batch
        columns = np.dstack([batch.scores, similarity, self._concordance_residuals, batch.feature_similarity])
        gram = self._sum_cross_products(columns, columns)
        coefficients = np.linalg.solve(self._similarity_gram, gram[:, 3:, :3])
        residual_gram = gram[:, :3, :3] - gram[:, :3, 3:] @ coefficients

        def compute_noise_fraction(grid_values: Floats) -> Floats:
            """Return the unexplained fraction of each annotator's variance at each (slope, outcome effect)."""
            contrasts = np.column_stack([np.ones(len(grid_values)), -grid_values])
            residual_squares = np.einsum("gi,aij,gj->ag", contrasts, residual_gram, contrasts)
            return np.asarray((residual_squares + 1e-9) / (gram[:, :1, 0] + 1e-9))

        null_noise, ranker_noise = compute_noise_fraction(np.zeros((1, 2))), compute_noise_fraction(_RANKER_GRID)
        null_evidence = -self._degrees_of_freedom * np.log(np.maximum(null_noise, MIN_NOISE_VARIANCE)) / 2
        null_evidence -= np.linalg.slogdet(self._similarity_gram / SIMILARITY_RIDGE)[1][:, None] / 2
        gains = self._compute_log_likelihood_ratio(null_noise, ranker_noise) + np.log(_RANKER_PRIOR)
        # Penalize negative correlation with feature similarity, since ranking by any feature correlates positively with
        # it. Otherwise a reversed expert would appear to rank by the irrelevant features, which at a given total
        # distance are closer when the relevant ones differ.
        agreement = gram[:, 0, 3:].mean(axis=1, keepdims=True) / (gram[:, :1, 0] + 1e-9)
        ranker_evidence = (
            null_evidence + gains + np.minimum(log_ndtr(agreement * np.sqrt(self._degrees_of_freedom)) + np.log(2), 0)
        )
        # The two measures only approximate an annotator's own feature similarity, so a small further signal is not
        # evidence of a ranker. The slope is scaled by the spread of `similarity`, which is small if the posterior is
        # diffuse.
        similarity_effect = (
            coefficients[:, :, :1].sum(axis=1) - coefficients[:, :, 1:2].sum(axis=1) * _RANKER_GRID[:, 0]
        )
        similarity_std = np.sqrt(gram[:, 1:2, 1] / (gram[:, :1, 0] + 1e-9))
        ranker_evidence += log_ndtr(
            (
                similarity_std * _RANKER_GRID[:, 0]
                + SLOPE_PER_OUTCOME_EFFECT * _RANKER_GRID[:, 1]
                - MIN_SIGNAL_RATIO * similarity_effect
            )
            / SLOPE_RESOLUTION
        )
        partitioner_evidence = self._partition_evidence - np.log(len(_PARTITIONER_GRID))
        evidence = [
            np.logaddexp(null_evidence[:, 0], 0) - np.log(2),
            logsumexp(ranker_evidence, axis=1),
            logsumexp(partitioner_evidence, axis=1),
        ]
        type_posterior = softmax(np.column_stack(evidence) + np.log(ANNOTATOR_TYPE_PRIOR), axis=1)

        grid_posterior = softmax(ranker_evidence, axis=1)
        slopes, outcome_effects = (grid_posterior @ _RANKER_GRID).T
        effect_probability = grid_posterior @ (_RANKER_GRID[:, 1] > 0)
        error_rates, split_weights = (softmax(partitioner_evidence, axis=1) @ _PARTITIONER_GRID).T
        return AnnotatorParameters(
            self.annotator_ids,
            type_posterior[:, 1],
            type_posterior[:, 2],
            expit(self._single_feature_gain - logsumexp(gains, axis=1) + logit(SINGLE_FEATURE_PRIOR)),
            slopes,
            coefficients[:, :, 0] - coefficients[:, :, 1] * slopes[:, None],
            outcome_effects * (effect_probability > RELIABILITY_THRESHOLD),
            np.maximum((grid_posterior * ranker_noise).sum(axis=1), MIN_NOISE_VARIANCE),
            error_rates,
            split_weights,
            self._all_tied_rates,
        )

    def _compute_log_likelihood_ratio(self, noise_before: Floats, noise_after: Floats) -> Floats:
        """Return the tempered Gaussian log likelihood ratio of a reduction in each annotator's residual variance."""
        ratio = (noise_before + MIN_NOISE_VARIANCE / 4) / (noise_after + MIN_NOISE_VARIANCE / 4)
        return np.asarray(HELD_OUT_DISCOUNT * self._degrees_of_freedom / 2 * np.log(ratio))

    def _compute_single_feature_gains(self, similarity: Floats) -> Floats:
        """Return the log likelihood ratio, shape (annotators, d), of adding each feature's `similarity`, shape (q, k,
        d), to the regression.
        """
        batch = self._batch
        columns = np.dstack([batch.scores, similarity])
        cross_products = self._sum_cross_products(batch.feature_similarity, columns)
        coefficients = np.linalg.solve(self._similarity_gram, cross_products)
        squares = self._sum_by_annotator(batch.resolution[:, None] * (columns**2).sum(axis=1)) + 1e-9
        residual_squares = squares - (cross_products * coefficients).sum(axis=1)
        score_products = self._sum_cross_products(columns[:, :, :1], columns)[:, 0] - (
            cross_products[:, :, :1] * coefficients
        ).sum(axis=1)
        explained_squares = np.maximum(score_products[:, 1:], 0) ** 2 / (residual_squares[:, 1:] + SIMILARITY_RIDGE)
        return self._compute_log_likelihood_ratio(
            residual_squares[:, :1] / squares[:, :1], (residual_squares[:, :1] - explained_squares) / squares[:, :1]
        )

    def _sum_cross_products(self, left: Floats, right: Floats) -> Floats:
        """Return each annotator's weighted cross-product matrix of `left` and `right`, each of shape (q,
        k, columns).
        """
        return self._sum_by_annotator(self._batch.resolution[:, None, None] * (left.swapaxes(1, 2) @ right))

    def _estimate_all_tied_rates(self, count_pmf: Floats) -> Floats:
        """Return the posterior mean rate at which each annotator ties all neighbors, beyond what their outcomes
        explain.
        """
        uniform_probability = (count_pmf[:, 0] + count_pmf[np.arange(len(count_pmf)), self._batch.ranked_counts])[
            :, None
        ]
        rate_grid = np.array(list(ALL_TIED_RATE_PRIOR))
        tied_probability = rate_grid + (1 - rate_grid) * uniform_probability
        log_likelihoods = self._sum_by_annotator(
            np.log(np.where(self._batch.resolution[:, None] == 0, tied_probability, 1 - tied_probability))
        )
        return np.asarray(softmax(log_likelihoods + np.log(list(ALL_TIED_RATE_PRIOR.values())), axis=1) @ rate_grid)

    def _sum_by_annotator(self, answer_values: Floats) -> Floats:
        totals = np.zeros((len(self.annotator_ids), *answer_values.shape[1:]))
        np.add.at(totals, self._annotator_indices, answer_values)
        return totals
