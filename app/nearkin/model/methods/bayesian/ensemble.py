"""The supervised model of one target before any answer: a calibrated blend of the latent score and a forest, with
optional boosting.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.special import softmax

from nearkin.core.parallel import iter_row_batches, map_in_threads
from nearkin.core.types import UNKNOWN_LABEL, Floats, Ints
from nearkin.model.base.labeled_set import FOLD_COUNT, LabeledSet, build_labeled_set, compute_level_fractions
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.model.learners.boosting import Booster, fit_booster
from nearkin.model.learners.forest import Forest, draw_tree_samples, fit_forest
from nearkin.model.methods.bayesian.basis import FeatureBasis
from nearkin.model.methods.bayesian.calibration import calibrate_blend
from nearkin.model.methods.bayesian.relevance import estimate_feature_relevance
from nearkin.model.methods.bayesian.sampler import OutcomeEvidence, Posterior, Prior, build_contrasts, sample_posterior
from nearkin.model.serialization import StorageKey

FOREST_FRACTION = 0.5  # prior median of the forest's weight in the blend
BLEND_SCALE = 1.15  # prior median of the calibration slope; above 1, since an average of models is underconfident
LATENT_SCORE_STD = 1.6  # prior standard deviation of the log odds among patients
RELEVANCE_EXPONENT = 1.4  # a coefficient's prior variance is proportional to its feature's relevance to this power
MAX_FEATURES = 250  # the most relevant features of each fold enter the basis
MIN_RELEVANCE = 1e-3  # floor on a feature's prior variance, relative to the most relevant feature's
MIN_BOOSTING_LABELS = 12_000  # labels from which the booster is added
MAX_BOOSTED_TREES = 600  # the number of trees approaches this as the labels increase
RETAINED_DRAW_COUNT = 6  # posterior draws stored for each fold, for intervals and question selection


@dataclass(frozen=True)
class EnsembleParameters:
    """The fitted coefficients: logits = terms · coefficients + forest_weight · forest logits + booster logits +
    intercepts.
    """

    coefficients: Annotated[Floats, StorageKey("coefficients")]  # (terms, levels)
    forest_weight: Annotated[float, StorageKey("forest_weight")]
    intercepts: Annotated[Floats, StorageKey("intercepts")]  # (levels,)
    # (terms, levels, draws): posterior draws of the coefficients, less their mean
    deviations: Annotated[Floats, StorageKey("deviations")]
    # (n, levels), for the cohort; out of fold for labeled patients, except for the booster's part
    logits: Annotated[Floats, StorageKey("logits")]
    # of the labeled set, under the calibrated blend's out-of-fold predictions
    log_likelihood: Annotated[float, StorageKey("log_likelihood")]


@dataclass(frozen=True)
class BaseEnsemble:
    """The components that are fitted once for each build, and reused by every fit to the answers."""

    labeled_set: Annotated[LabeledSet, StorageKey("known")]
    relevance: Annotated[Floats, StorageKey("relevance")]  # (d,): posterior inclusion probabilities
    basis: Annotated[FeatureBasis, StorageKey("basis")]
    prior: Annotated[Prior, StorageKey("prior")]
    forest: Annotated[Forest, StorageKey("forest")]
    # (n, levels); out of fold for labeled patients
    forest_logits: Annotated[Floats, StorageKey("forest_logits")]
    # (levels,): the prior correction that undoes the undersampling of frequent levels
    sampling_logit_offset: Annotated[Floats, StorageKey("thinning")]
    # has no trees below MIN_BOOSTING_LABELS
    booster: Annotated[Booster, StorageKey("booster")]
    booster_logits: Annotated[Floats, StorageKey("booster_logits")]  # (n, levels)
    # shrinkage of the blend's logits; 1 without a booster
    blend_weight: Annotated[float, StorageKey("blend_share")]

    def build_label_evidence(self, features: Floats) -> OutcomeEvidence:
        """Return the labeled set as the sampler's input. `features` is the cohort's, shape (n, d)."""
        return _build_label_evidence(features, self.basis, self.labeled_set)

    def predict_logits(self, parameters: EnsembleParameters, features: Floats) -> Floats:
        """Return the logits of external samples, shape (sample_count, levels), averaged over the folds."""
        tree_logits = parameters.forest_weight * _predict_forest_logits(
            self.forest, features
        ) + _predict_booster_logits(self.booster, features)
        return self._compute_latent_scores(features, parameters.coefficients) + tree_logits + parameters.intercepts

    def calibrate_parameters(
        self, features: Floats, posterior: Posterior, forest_fraction: float, scale: float, scale_std_factor: float = 1
    ) -> EnsembleParameters:
        """Return the calibrated blend of `posterior` and the forest.

        The last three arguments are those of `calibrate_blend`.
        """
        labeled_set = self.labeled_set
        coefficients = posterior.coefficients.mean(axis=0)
        latent_scores = self._compute_latent_scores(features, coefficients)
        latent_scores[labeled_set.patients] = _predict_out_of_fold_scores(
            self.build_label_evidence(features), posterior
        )
        blend = calibrate_blend(
            latent_scores[labeled_set.patients],
            self.forest_logits[labeled_set.patients],
            labeled_set,
            forest_fraction,
            scale,
            scale_std_factor,
        )
        draw_indices = np.linspace(0, posterior.draws.shape[3] - 1, RETAINED_DRAW_COUNT).astype(np.int64)
        draws = build_contrasts(len(labeled_set.rates)) @ posterior.draws[..., draw_indices].reshape(
            *posterior.draws.shape[:2], -1
        )
        return EnsembleParameters(
            self.blend_weight * blend.latent_weight * coefficients,
            self.blend_weight * blend.forest_weight,
            self.blend_weight * (blend.intercepts + self.sampling_logit_offset),
            # The forest is assumed to have the same posterior variance as the latent score.
            self.blend_weight * (blend.latent_weight + blend.forest_weight) * (draws - coefficients[:, :, None]),
            self.blend_weight * (blend.predict_logits(latent_scores, self.forest_logits) + self.sampling_logit_offset)
            + self.booster_logits,
            blend.log_likelihood,
        )

    def _compute_latent_scores(self, features: Floats, coefficients: Floats) -> Floats:
        return compute_in_batches(lambda rows: self.basis.compute_terms(features[rows]) @ coefficients, len(features))


def build_baseline(
    features: Floats, labels: Ints, level_count: int, groups: Ints | None, seed: int
) -> tuple[BaseEnsemble, EnsembleParameters]:
    """Fit one target to `features`, shape (n, d), and `labels`, shape (n,).

    Return the ensemble and its parameters without answers.
    """
    rng = np.random.default_rng(seed)
    labeled_set = build_labeled_set(labels, level_count, groups, rng)
    relevance = estimate_feature_relevance(features, labeled_set)
    tree_samples = draw_tree_samples(len(features), labeled_set, relevance, rng)
    with ThreadPoolExecutor(1) as executor:
        forest_future = executor.submit(fit_forest, features, labeled_set, tree_samples)
        basis, prior, posterior = _fit_latent_model(features, labeled_set, relevance, rng)
        forest = forest_future.result()
    forest_logits = _predict_forest_logits(forest, features)
    for fold in range(FOLD_COUNT):
        patients = labeled_set.patients[labeled_set.folds == fold]
        forest_logits[patients] = forest.predict_logits(features[patients], fold)

    sampling_logit_offset = np.log(compute_level_fractions(labels, level_count) / labeled_set.rates)
    ensemble = BaseEnsemble(
        labeled_set,
        relevance.mean(axis=0),
        basis,
        prior,
        forest,
        forest_logits,
        sampling_logit_offset,
        Booster.create_empty(level_count),
        np.zeros(forest_logits.shape),
        1.0,
    )
    if (labels != UNKNOWN_LABEL).sum() >= MIN_BOOSTING_LABELS:
        logits = ensemble.calibrate_parameters(features, posterior, FOREST_FRACTION, BLEND_SCALE).logits
        ensemble = _add_booster(ensemble, features, labels, logits, rng)
    return ensemble, ensemble.calibrate_parameters(features, posterior, FOREST_FRACTION, BLEND_SCALE)


def convert_logits_to_risks(logits: Floats) -> Floats:
    """Return the softmax of `logits` over the last axis."""
    # The level axis is moved first, since NumPy reduces a short last axis ten times more slowly.
    risks_by_level = softmax(np.ascontiguousarray(np.moveaxis(logits, -1, 0)), axis=0)
    return np.ascontiguousarray(np.moveaxis(risks_by_level, 0, -1))


def compute_in_batches(compute_batch: Callable[[slice], Floats], row_count: int) -> Floats:
    """Apply `compute_batch` to slices of `row_count` rows in threads, and concatenate the results.

    Batches bound the design matrix's memory.
    """
    return np.concatenate(list(map_in_threads(compute_batch, iter_row_batches(max(row_count, 1)))))


def _fit_latent_model(
    features: Floats, labeled_set: LabeledSet, relevance: Floats, rng: np.random.Generator
) -> tuple[FeatureBasis, Prior, Posterior]:
    selected_mask = np.argsort(np.argsort(-relevance, axis=1, kind="stable"), axis=1) < MAX_FEATURES
    basis = FeatureBasis.from_features(features, np.flatnonzero(selected_mask.any(axis=0)), rng)
    variances = _compute_prior_variances(basis, relevance * selected_mask)
    evidence = _build_label_evidence(features, basis, labeled_set)

    # Empirical Bayes: the prior scale is multiplied by the out-of-fold calibration slope of a pilot fit.
    pilot_posterior = sample_posterior(
        Prior(variances * LATENT_SCORE_STD**2, basis.term_feature_indices, labeled_set.rates), evidence, None, rng
    )
    out_of_fold_scores = _predict_out_of_fold_scores(evidence, pilot_posterior)
    calibration_slope = calibrate_blend(
        out_of_fold_scores, 0 * out_of_fold_scores, labeled_set, forest_fraction=0, scale=1
    ).latent_weight
    prior = Prior(
        variances * (LATENT_SCORE_STD * calibration_slope) ** 2, basis.term_feature_indices, labeled_set.rates
    )
    return basis, prior, sample_posterior(prior, evidence, None, rng)


def _add_booster(
    ensemble: BaseEnsemble, features: Floats, labels: Ints, logits: Floats, rng: np.random.Generator
) -> BaseEnsemble:
    """Return `ensemble` with boosted trees fitted to all labels.

    The more labels lie outside the labeled set, the more the blend is shrunk and the more trees are added.
    """
    rows = np.flatnonzero(labels != UNKNOWN_LABEL)
    blend_weight = np.sqrt(len(ensemble.labeled_set.patients) / len(rows))
    prior_offsets = (1 - blend_weight) * np.log(compute_level_fractions(labels, logits.shape[1]))
    tree_count = round(MAX_BOOSTED_TREES * (1 - blend_weight))
    booster = fit_booster(features, rows, labels[rows], blend_weight * logits[rows] + prior_offsets, tree_count, rng)
    booster = replace(booster, leaf_values=booster.leaf_values + prior_offsets / max(len(booster.leaf_values), 1))
    return replace(
        ensemble,
        booster=booster,
        booster_logits=_predict_booster_logits(booster, features),
        blend_weight=blend_weight if len(booster.leaf_values) else 1.0,
    )


def _predict_forest_logits(forest: Forest, features: Floats) -> Floats:
    return compute_in_batches(lambda rows: forest.predict_logits(features[rows]), len(features))


def _predict_booster_logits(booster: Booster, features: Floats) -> Floats:
    return compute_in_batches(lambda rows: booster.predict_logits(features[rows]), len(features))


def _compute_prior_variances(basis: FeatureBasis, relevance: Floats) -> Floats:
    """Return the coefficients' prior variances, shape (terms, folds), allocated by relevance so that the latent score
    has variance 1.
    """
    weights = (relevance[:, basis.columns] / relevance.max(axis=1, keepdims=True)) ** RELEVANCE_EXPONENT + MIN_RELEVANCE
    mixed_term_weights = np.repeat(weights.mean(axis=1, keepdims=True), 2, axis=1)
    variances = np.hstack([weights, mixed_term_weights])[:, basis.term_feature_indices].T
    return np.asarray(variances / np.maximum(basis.variances @ variances, 1e-6))


def _build_label_evidence(features: Floats, basis: FeatureBasis, labeled_set: LabeledSet) -> OutcomeEvidence:
    return OutcomeEvidence(
        basis.compute_terms(features[labeled_set.patients]),
        encode_one_hot(labeled_set.labels, len(labeled_set.rates)),
        labeled_set.folds,
    )


def _predict_out_of_fold_scores(evidence: OutcomeEvidence, posterior: Posterior) -> Floats:
    return np.asarray((evidence.terms @ posterior.coefficients)[evidence.folds, np.arange(len(evidence.folds))])
