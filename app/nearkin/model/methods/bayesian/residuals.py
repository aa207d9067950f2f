"""Residual propagation: label propagation over S of each patient's outcome less its predicted risk.

Propagating the risks themselves would oversmooth the predictions from the features and the answers.
"""

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax

from nearkin.core.types import UNKNOWN_LABEL, Floats, Ints
from nearkin.model.methods.bayesian.belief_propagation import clamp_known_labels
from nearkin.model.methods.bayesian.ensemble import convert_logits_to_risks

PROPAGATION_FACTOR_PRIOR = {0.02: 0.4, 0.05: 0.3, 0.1: 0.15, 0.2: 0.1, 0.35: 0.04, 0.5: 0.01}  # the discrete prior on λ
# at even odds of two levels, the correction then changes a risk by λ × the residual, to first order
LOGITS_PER_RESIDUAL = 2.0
RESIDUAL_SHIFT = 1  # makes B non-negative, as propagation requires; S is row-stochastic, so a constant is preserved


def compute_shifted_residuals(logits: Floats, evidence: Floats, labels: Ints) -> Floats:
    """Return B, shape (n, levels): the known or posterior outcome, less the risk from features, plus RESIDUAL_SHIFT."""
    return (
        clamp_known_labels(convert_logits_to_risks(logits + evidence), labels)
        - convert_logits_to_risks(logits)
        + RESIDUAL_SHIFT
    )


def compute_neighbor_correction(residuals: Floats, propagation_factor: float) -> Floats:
    """Return the term added to the logits of patients whose neighbors have the weighted mean `residuals`."""
    return LOGITS_PER_RESIDUAL * propagation_factor * residuals


def estimate_propagation_factor(similarity: sparse.csr_array, logits: Floats, labels: Ints) -> float:
    """Return the posterior mean of λ, from the pseudo-likelihood of the labels given the neighbors' residuals.

    It uses one propagation step, since a second could carry a patient's own label back to it.
    """
    risks = convert_logits_to_risks(logits)
    labeled_rows = np.flatnonzero(labels != UNKNOWN_LABEL)
    neighbor_residuals = similarity[labeled_rows] @ (clamp_known_labels(risks, labels) - risks)
    label_indices = np.arange(len(labeled_rows)), labels[labeled_rows]
    log_likelihoods = [
        log_softmax(
            logits[labeled_rows] + compute_neighbor_correction((1 - factor) * neighbor_residuals, factor), axis=1
        )[label_indices]
        for factor in PROPAGATION_FACTOR_PRIOR
    ]
    return float(
        softmax(np.sum(log_likelihoods, axis=1) + np.log(list(PROPAGATION_FACTOR_PRIOR.values())))
        @ list(PROPAGATION_FACTOR_PRIOR)
    )
