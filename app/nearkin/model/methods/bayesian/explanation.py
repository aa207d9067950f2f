"""Credible intervals, feature contributions and similar labeled patients for a predicted risk."""

import numpy as np
from scipy.special import expit, logit, ndtri

from nearkin.core.types import Floats, Ints
from nearkin.model.base.predictions import (
    PredictionInterval,
)
from nearkin.model.methods.bayesian.calibration import SCALE_PRIOR_STD
from nearkin.model.methods.bayesian.ensemble import compute_in_batches
from nearkin.model.methods.bayesian.target_state import TargetState

INTERVAL_COVERAGE = 0.8  # nominal probability of the credible interval
SIMILAR_PATIENT_COUNT = 5  # labeled patients listed in an explanation
OUTCOMES_PER_SCALE_PRECISION = 8  # a calibration slope from m labels has a variance of about 8/m
_EPSILON = 1e-9


def compute_prediction_interval(state: TargetState, features: Floats, risks: Floats) -> PredictionInterval:
    """Return intervals for `risks`, shape (sample_count, levels), by a normal approximation on the logit scale.

    The variance is the sum of three terms: the posterior draws' (by the delta method), the intercept's and the
    calibration slope's.
    """
    basis, parameters = state.model.ensemble.basis, state.parameters
    labeled_count = state.target.labeled_count
    cohort_risks = state.undo_prevalence_correction(risks).clip(_EPSILON, 1 - _EPSILON)

    def compute_variances(rows: slice) -> Floats:
        deviations = np.tensordot(basis.compute_terms(features[rows]), parameters.deviations, 1)
        # A level's log odds change with its own logit, relative to the risk-weighted mean of the other logits.
        mean = np.einsum("pl,pls->ps", cohort_risks[rows], deviations)[:, None]
        return np.asarray(((deviations - mean) ** 2).mean(axis=2) / (1 - cohort_risks[rows]) ** 2)

    rates = state.model.ensemble.labeled_set.rates
    variances = compute_in_batches(compute_variances, len(features)) + 1 / (
        labeled_count * rates * (1 - rates) + _EPSILON
    )
    # The draws are conditional on the calibration slope, which is also estimated.
    logit_offsets = logit(cohort_risks) - logit(state.target.level_fractions)
    variances += logit_offsets**2 / (SCALE_PRIOR_STD**-2 + labeled_count / OUTCOMES_PER_SCALE_PRECISION)
    margins = ndtri((1 + INTERVAL_COVERAGE) / 2) * np.sqrt(variances)
    # The effective sample size m matches the binomial variance p(1 − p)/m.
    bounds = expit(logit(cohort_risks) + np.sqrt(variances) * np.array([-1, 1])[:, None, None])
    midpoints, deviation = bounds.mean(axis=0), (bounds[1] - bounds[0]) / 2
    effective_sample_size = (midpoints * (1 - midpoints)).sum(axis=1) / (deviation**2 + _EPSILON**2).sum(axis=1)
    log_odds = logit(risks)
    return PredictionInterval(
        expit(log_odds - margins), expit(log_odds + margins), np.minimum(effective_sample_size, len(state.features))
    )


def compute_contributions(state: TargetState, sample_features: Floats, feature_groups: Ints) -> Floats:
    """Return the risk less the risk with one feature group set to its cohort mean (mean ablation), shape (groups,
    levels).

    `feature_groups`, shape (d,), gives each feature's group, so that the indicators of one category are replaced
    together.
    """
    ensemble = state.model.ensemble
    feature_means = state.features.mean(axis=0)

    def predict_ablated_risks(rows: slice) -> Floats:
        ablation_mask = np.arange(feature_groups.max() + 2)[rows, None] == feature_groups
        return state.compute_risks(
            ensemble.predict_logits(state.parameters, np.where(ablation_mask, feature_means, sample_features))
        )

    risks = compute_in_batches(predict_ablated_risks, int(feature_groups.max()) + 2)  # the last ablates nothing
    return np.asarray(risks[-1] - risks[:-1])


def find_similar_patients(state: TargetState, sample_features: Floats, excluded_row: int | None) -> Ints:
    """Return the SIMILAR_PATIENT_COUNT nearest labeled rows other than `excluded_row`.

    The distance weights each feature by the variance of its fitted effect.
    """
    ensemble = state.model.ensemble
    basis, labeled_rows = ensemble.basis, ensemble.labeled_set.patients
    labeled_rows = labeled_rows[labeled_rows != excluded_row]
    effects = np.bincount(basis.term_feature_indices, basis.variances * (state.parameters.coefficients**2).sum(axis=1))
    linear_terms = basis.univariate_basis.compute_linear_terms(
        np.vstack([sample_features, state.features[labeled_rows]])[:, basis.columns]
    )
    distances = (linear_terms[1:] - linear_terms[0]) ** 2 @ effects[: len(basis.columns)]
    return np.asarray(labeled_rows[np.argsort(distances, kind="stable")[:SIMILAR_PATIENT_COUNT]])
