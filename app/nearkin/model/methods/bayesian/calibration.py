"""Stacking and logistic recalibration of the latent score and the forest, on out-of-fold predictions."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

from nearkin.core.types import Floats
from nearkin.model.base.labeled_set import LabeledSet
from nearkin.model.graph.propagation import encode_one_hot

# Standard deviations of the normal priors, which dominate when labels are few: on the log of the calibration slope
# ("scale"), on the logit of the forest's weight, and on the intercepts.
SCALE_PRIOR_STD, BLEND_PRIOR_STD, INTERCEPT_PRIOR_STD = 0.3, 0.8, 2.0


@dataclass(frozen=True)
class CalibratedBlend:
    """A linear combination of the latent score and the forest's logits."""

    latent_weight: float
    forest_weight: float
    intercepts: Floats  # (levels,)
    log_likelihood: float  # of the labels, at the fitted weights

    def predict_logits(self, latent_scores: Floats, forest_logits: Floats) -> Floats:
        """Return the calibrated logits. The arguments and the result have shape (sample_count, levels)."""
        return self.latent_weight * latent_scores + self.forest_weight * forest_logits + self.intercepts


def calibrate_blend(
    latent_scores: Floats,
    forest_logits: Floats,
    labeled_set: LabeledSet,
    forest_fraction: float,
    scale: float,
    scale_std_factor: float = 1,
) -> CalibratedBlend:
    """Return the maximum a posteriori blend, by multinomial logistic regression on out-of-fold logits of shape (m,
    levels).

    `forest_fraction` and `scale` are the prior medians of the forest's weight and of the slope, and `scale_std_factor`
    multiplies SCALE_PRIOR_STD. The slope is positive, so a few labels can flatten the risks but never reverse their
    order.
    """
    member_logits = np.stack([latent_scores, forest_logits])
    centers = member_logits.mean(axis=1)
    member_logits = member_logits - centers[:, None]
    one_hot_labels = encode_one_hot(labeled_set.labels, len(labeled_set.rates))
    prior_means = np.concatenate(
        [[np.log(scale), logit(np.clip(forest_fraction, 1e-6, 1 - 1e-6))], np.log(labeled_set.rates)]
    )
    precisions = (
        np.array([scale_std_factor * SCALE_PRIOR_STD, BLEND_PRIOR_STD] + [INTERCEPT_PRIOR_STD] * len(labeled_set.rates))
        ** -2.0
    )

    def predict_log_risks(parameters: Floats) -> tuple[Floats, Floats]:
        weights = np.exp(parameters[0]) * expit([-parameters[1], parameters[1]])
        return weights, log_softmax(np.tensordot(weights, member_logits, 1) + parameters[2:], axis=1)

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        weights, log_risks = predict_log_risks(parameters)
        errors = np.exp(log_risks) - one_hot_labels
        weight_gradient = (member_logits * errors).sum(axis=(1, 2))
        blend_gradient = (weight_gradient[1] - weight_gradient[0]) * weights.prod() / weights.sum()
        prior_gradient = precisions * (parameters - prior_means)
        gradient = np.concatenate([[weight_gradient @ weights, blend_gradient], errors.sum(axis=0)]) + prior_gradient
        return prior_gradient @ (parameters - prior_means) / 2 - (log_risks * one_hot_labels).sum(), gradient

    optimum = minimize(compute_loss, prior_means, jac=True, method="BFGS", options={"gtol": 1e-7}).x
    weights, log_risks = predict_log_risks(optimum)
    return CalibratedBlend(weights[0], weights[1], optimum[2:] - weights @ centers, (log_risks * one_hot_labels).sum())
