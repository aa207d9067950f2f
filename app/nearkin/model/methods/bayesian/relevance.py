"""Bayesian univariate screening: each feature's posterior inclusion probability, so that noise features are shrunk."""

import numpy as np
from scipy.special import logsumexp, softmax

from nearkin.core.types import Floats
from nearkin.model.base.labeled_set import FOLD_COUNT, LabeledSet
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.model.methods.bayesian.basis import COSINE_AMPLITUDES, UnivariateBasis

# Equally probable fractions of the outcome's variance that a relevant feature explains. Times m, they give g.
EXPLAINED_VARIANCE_GRID = np.array([0.02, 0.06, 0.2])
COSINE_VARIANCE_FRACTION = 0.15  # g of each cosine term, relative to the linear term's
# The grid for the fraction of features that are relevant. Its prior is proportional to the square root of the value.
INCLUSION_PROBABILITIES = np.array([0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])
_FEATURE_BATCH_SIZE = 256


def estimate_feature_relevance(features: Floats, labeled_set: LabeledSet) -> Floats:
    """Return posterior inclusion probabilities, shape (folds, d). Each row is estimated without its own fold's labels.

    The model is a two-groups mixture whose prior inclusion probability is integrated over a grid. With few labels, or
    no irrelevant features, the result is nearly uniform.
    """
    starts = range(0, features.shape[1], _FEATURE_BATCH_SIZE)
    evidence = np.hstack(
        [
            _compute_log_bayes_factors(features[labeled_set.patients, start : start + _FEATURE_BATCH_SIZE], labeled_set)
            for start in starts
        ]
    )
    log_included = np.log(INCLUSION_PROBABILITIES)[:, None, None] + evidence
    log_marginal = np.logaddexp(log_included, np.log1p(-INCLUSION_PROBABILITIES)[:, None, None])
    grid_posterior = softmax(log_marginal.sum(axis=2) + np.log(INCLUSION_PROBABILITIES)[:, None] / 2, axis=0)
    return np.asarray((grid_posterior[:, :, None] * np.exp(log_included - log_marginal)).sum(axis=0))


def _compute_log_bayes_factors(values: Floats, labeled_set: LabeledSet) -> Floats:
    """Return each feature's log Bayes factor against independence, shape (folds, d), from its terms' χ² statistics
    under a mixture of g-priors.
    """
    basis = UnivariateBasis.from_sample(values)
    terms = np.hstack([basis.compute_linear_terms(values), basis.compute_cosine_terms(values, len(COSINE_AMPLITUDES))])
    term_feature_indices = basis.get_term_feature_indices(len(COSINE_AMPLITUDES))
    variance_fractions = np.where(np.arange(len(term_feature_indices)) < values.shape[1], 1, COSINE_VARIANCE_FRACTION)
    level_count = len(labeled_set.rates)
    evidence = np.zeros((FOLD_COUNT, values.shape[1]))
    for fold in range(FOLD_COUNT):
        training_mask = labeled_set.folds != fold
        if training_mask.sum() < 2:
            continue
        centered_terms = terms[training_mask] - terms[training_mask].mean(axis=0)
        one_hot_labels = encode_one_hot(labeled_set.labels[training_mask], level_count)
        between_group_squares = (one_hot_labels.T @ centered_terms) ** 2 / np.maximum(one_hot_labels.sum(axis=0), 1)[
            :, None
        ]
        chi_squared = between_group_squares.sum(axis=0) / ((centered_terms**2).mean(axis=0) + 1e-12)
        g_values = len(one_hot_labels) * EXPLAINED_VARIANCE_GRID[:, None] * variance_fractions
        log_factors = (chi_squared * g_values / (1 + g_values) - (level_count - 1) * np.log1p(g_values)) / 2
        evidence[fold] = logsumexp([np.bincount(term_feature_indices, row) for row in log_factors], axis=0) - np.log(
            len(EXPLAINED_VARIANCE_GRID)
        )
    return evidence
