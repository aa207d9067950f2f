"""The likelihood of an ordering, given which neighbors are concordant: those that share the query patient's outcome.

It is a finite mixture, with components such as "the first three are concordant and the rest are not". Given the
component and the query patient's outcome, the neighbors are conditionally independent, so one question's exact
posterior costs O(k²) and not O(2ᵏ).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import comb

from nearkin.core.types import Floats
from nearkin.model.methods.bayesian.ordering_batch import OrderingBatch

_EPSILON = 1e-300


@dataclass(frozen=True)
class LikelihoodMixture:
    """Each answer's likelihood, as a weighted sum of components that factorize over the neighbors."""

    weights: Floats  # (q, components)
    concordant_likelihoods: Floats  # (q, components, k): a neighbor's factor if it is concordant
    discordant_likelihoods: Floats  # (q, components, k): its factor otherwise

    def compute_likelihood(self, beliefs: Floats) -> Floats:
        """Return each answer's marginal likelihood, shape (q,), under the prior `beliefs`, shape (q, 1 + k, levels)."""
        return np.asarray(self._compute_joint(beliefs)[0].sum(axis=(1, 2)))

    def compute_posterior(self, beliefs: Floats) -> Floats:
        """Return the posterior marginals, shape (q, 1 + k, levels), of `beliefs` updated by each answer separately."""
        joint, factors = self._compute_joint(beliefs)
        joint /= joint.sum(axis=(1, 2), keepdims=True)
        cavity_weights = joint[:, :, None] / factors
        discordant_terms = np.einsum("qrkl,qrk->qk", cavity_weights, self.discordant_likelihoods)[:, :, None]
        concordant_terms = np.einsum(
            "qrkl,qrk->qkl", cavity_weights, self.concordant_likelihoods - self.discordant_likelihoods
        )
        neighbor_beliefs = beliefs[:, 1:] * np.maximum(discordant_terms + concordant_terms, 0)
        return np.concatenate([joint.sum(axis=1)[:, None], neighbor_beliefs], axis=1)

    def _compute_joint(self, beliefs: Floats) -> tuple[Floats, Floats]:
        """Return the joint weight of each component and query outcome, shape (q, components, levels), and the
        neighbors' factors, shape (q, components, k, levels).
        """
        factors = (
            self.discordant_likelihoods[..., None]
            + (self.concordant_likelihoods - self.discordant_likelihoods)[..., None] * beliefs[:, None, 1:]
        )
        return self.weights[:, :, None] * beliefs[:, :1] * factors.prod(axis=2) + _EPSILON, factors


def compute_concordance(beliefs: Floats) -> Floats:
    """Return the probability that each neighbor has the query patient's level, shape (q, k), from `beliefs`, shape (q,
    1 + k, levels).
    """
    return np.asarray(np.einsum("ql,qkl->qk", beliefs[:, 0], beliefs[:, 1:]))


def build_ranker_mixture(
    batch: OrderingBatch, residuals: Floats, concordance: Floats, outcome_effects: Floats, noise_variances: Floats
) -> LikelihoodMixture:
    """Return a ranker's Gaussian likelihood, in which concordance raises a neighbor's score by `outcome_effects`, shape
    (q,).

    `residuals` are the scores that the features leave unexplained, and `concordance` the probabilities that the
    features predict, both of shape (q, k). `noise_variances` has shape (q,).
    """

    def compute_likelihood(is_concordant: int) -> Floats:
        shift = outcome_effects[:, None] * (is_concordant - concordance) * batch.ranked_mask
        return np.asarray(
            np.exp(shift * (residuals - shift / 2) * (batch.resolution / noise_variances)[:, None])[:, None]
        )

    return LikelihoodMixture(np.ones((len(batch), 1)), compute_likelihood(1), compute_likelihood(0))


def build_partitioner_mixture(
    batch: OrderingBatch, error_rates: Floats, split_weights: Floats, all_tied_rates: Floats
) -> LikelihoodMixture:
    """Return a partitioner's likelihood, with one component for each cut point between concordant and discordant
    neighbors.

    The parameters have shape (q,). `error_rates` is the probability of misclassifying a neighbor, `split_weights` the
    weight of separating neighbors who are all judged the same, and `all_tied_rates` the probability of tying all
    neighbors whatever their outcomes, which is the last component.
    """
    width = batch.ranked_mask.shape[1]
    above_cut_mask = np.arange(width) < np.arange(width + 1)[:, None]
    likelihoods = np.where(above_cut_mask, 1 - error_rates[:, None, None], error_rates[:, None, None])
    weights = _compute_cut_weights(batch, split_weights) * comb(batch.ranked_counts[:, None], np.arange(width + 1))
    all_tied_odds = np.where(batch.resolution == 0, all_tied_rates / (1 - all_tied_rates), 0)
    valid_mask = np.pad(np.broadcast_to(batch.ranked_mask[:, None], likelihoods.shape), ((0, 0), (0, 1), (0, 0)))
    likelihoods = np.pad(likelihoods, ((0, 0), (0, 1), (0, 0)))
    return LikelihoodMixture(
        np.column_stack([weights, all_tied_odds]),
        np.where(valid_mask, likelihoods, 1),
        np.where(valid_mask, 1 - likelihoods, 1),
    )


def compute_concordant_count_pmf(batch: OrderingBatch, beliefs: Floats, error_rate: float) -> Floats:
    """Return the distribution of the number of neighbors judged concordant, shape (q, k + 1).

    It is Poisson binomial, mixed over the query patient's level.
    """
    probabilities = (error_rate + (1 - 2 * error_rate) * beliefs[:, 1:]) * batch.ranked_mask[:, :, None]
    pmf = np.zeros((len(batch), probabilities.shape[1] + 1, beliefs.shape[2]))
    pmf[:, 0] = beliefs[:, 0]
    for probability in probabilities.swapaxes(0, 1):
        shifted_mass = pmf * probability[:, None]
        pmf -= shifted_mass
        pmf[:, 1:] += shifted_mass[:, :-1]
    return np.asarray(pmf.sum(axis=2))


def compute_partition_evidence(batch: OrderingBatch, beliefs: Floats, error_rate: float, split_weight: float) -> Floats:
    """Return each answer's log likelihood ratio, shape (q,), of a partitioner against a random permutation with the
    same ties.

    It is conditional on the tier sizes, so no pattern of ties raises reliability by itself.
    """
    ones = np.ones(len(batch))
    likelihood = build_partitioner_mixture(batch, error_rate * ones, split_weight * ones, 0 * ones).compute_likelihood(
        beliefs
    )
    normalizer = (
        _compute_cut_weights(batch, split_weight * ones) * compute_concordant_count_pmf(batch, beliefs, error_rate)
    ).sum(axis=1)
    return np.asarray(np.log(likelihood / normalizer))


def _compute_cut_weights(batch: OrderingBatch, split_weights: Floats) -> Floats:
    """Return each cut point's weight, shape (q, k + 1): 1 between tiers and 0 within one.

    A cut at either end explains no tier boundary, and has `split_weights` unless all are tied.
    """
    cuts = np.arange(batch.ranked_mask.shape[1] + 1)
    tier_boundary_mask = np.pad(np.diff(batch.tiers, axis=1) > 0, ((0, 0), (1, 1)))
    endpoint_mask = (cuts == 0) | (cuts == batch.ranked_counts[:, None])
    return np.asarray(
        np.where(endpoint_mask, np.where(batch.resolution > 0, split_weights, 1)[:, None], tier_boundary_mask),
        np.float64,
    )
