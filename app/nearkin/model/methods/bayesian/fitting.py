"""The fit of one target to the answers, which alternates between annotator reliability and the latent score's
posterior.
"""

from dataclasses import dataclass, fields, replace
from typing import Annotated

import numpy as np
from scipy.special import expit, logit

from nearkin.core.types import UNKNOWN_LABEL, Floats, Ints
from nearkin.model.base.labeled_set import FOLD_COUNT
from nearkin.model.methods.bayesian.belief_propagation import clamp_known_labels, compute_outcome_evidence
from nearkin.model.methods.bayesian.ensemble import (
    FOREST_FRACTION,
    BaseEnsemble,
    EnsembleParameters,
    convert_logits_to_risks,
)
from nearkin.model.methods.bayesian.ordering_batch import OrderingBatch
from nearkin.model.methods.bayesian.reliability import AnnotatorParameters, ReliabilityEstimator, threshold_reliability
from nearkin.model.methods.bayesian.sampler import (
    OrderingEvidence,
    OutcomeEvidence,
    Posterior,
    compute_expected_similarity,
    sample_posterior,
)
from nearkin.model.serialization import StorageKey

VALIDATION_SLOPE = 0.65  # the slope assumed for every annotator while cross-validation tests their answers
MAX_VALIDATION_ANSWERS, MAX_TRAINING_ANSWERS = 120, 500  # answers in one run of the sampler; more are subsampled
# At most this many annotators are cross-validated individually, each with at least this many tie-corrected answers.
MAX_INDIVIDUAL_FITS, MIN_INDIVIDUAL_FIT_ANSWERS = 4, 6
MAX_VALIDATION_OUTCOMES = 1000  # labels in a cross-validation run; more are subsampled
HIGH_RELIABILITY_THRESHOLD = 0.9  # above this pooled probability, an annotator needs no individual cross-validation
MIN_NOISE_VARIANCE = 0.5  # bounds an answer's precision, since answers to overlapping questions have correlated errors
RELEVANCE_PRIOR = 0.9  # prior probability that a consistent annotator's criterion is associated with the outcome
SINGLE_FEATURE_RELEVANCE_FACTOR = 0.02  # multiplies RELEVANCE_PRIOR for an annotator who ranks by one feature
OUTCOMES_PER_ANSWER = 15  # labels equivalent to a noiseless ordering; lowers the forest's prior weight in the blend
LEARNED_SCALE = 0.82  # prior median of the calibration slope with orderings; below 1, since they are overconfident
LEARNED_SCALE_STD_FACTOR = 1.4  # widens that prior, since a ranking has no scale
_ANSWER_BATCH_SIZE = 64


@dataclass(frozen=True)
class TargetFit:
    """The stored result of fitting one target to the answers."""

    parameters: Annotated[EnsembleParameters, StorageKey("predictor")]
    annotators: Annotated[AnnotatorParameters, StorageKey("judges")]
    reliability: Annotated[Floats, StorageKey("trust")]  # (annotators,)
    # (n, levels): log likelihoods of each patient's outcome, from the answers that displayed the patient
    evidence: Annotated[Floats, StorageKey("evidence")]
    # (terms, levels − 1, draws): posterior draws, for the expected similarity in answers after the fit
    draws: Annotated[Floats, StorageKey("draws")]
    distance_epsilon: Annotated[float, StorageKey("blur")]


def compute_term_differences(ensemble: BaseEnsemble, features: Floats, batch: OrderingBatch) -> Floats:
    """Return each neighbor's basis terms less the query patient's, shape (q, k, terms)."""
    displayed_patients, indices = np.unique(batch.patients, return_inverse=True)
    terms = ensemble.basis.compute_terms(features[displayed_patients])
    return np.asarray(terms[indices[:, 1:]] - terms[indices[:, :1]])


class TargetFitter:
    """Fits one target to a batch of answers, starting from its `baseline` parameters."""

    def __init__(
        self,
        ensemble: BaseEnsemble,
        baseline: EnsembleParameters,
        features: Floats,
        labels: Ints,
        batch: OrderingBatch,
        seed: int,
    ) -> None:
        self._ensemble, self._baseline = ensemble, baseline
        self._features, self._labels, self._batch, self._seed = features, labels, batch, seed
        # Answers about one query patient share a fold, to prevent leakage between them.
        _, first_indices, query_indices = np.unique(batch.patients[:, 0], return_index=True, return_inverse=True)
        self._folds = np.argsort(np.argsort(first_indices))[query_indices] % FOLD_COUNT
        self._displayed_patients, term_indices = np.unique(batch.patients, return_inverse=True)
        self._term_indices = term_indices.reshape(batch.patients.shape)
        self._terms = ensemble.basis.compute_terms(features[self._displayed_patients])
        self._label_evidence = ensemble.build_label_evidence(features)
        risks = convert_logits_to_risks(baseline.logits)
        self._estimator = ReliabilityEstimator(batch, features, risks, clamp_known_labels(risks, labels))

    def fit_target(self, relevance_prior: float = RELEVANCE_PRIOR) -> TargetFit:
        """Estimate reliability out of fold, sample the posterior from the reliable answers, and average it with the
        baseline.

        If no annotator exceeds RELIABILITY_THRESHOLD, the parameters are the baseline's.
        """
        similarity = np.zeros(self._batch.scores.shape)
        annotators = self._estimator.estimate_parameters(similarity)
        parameters, log_likelihood_ratio = self._baseline, 0.0
        draws, distance_epsilon = np.zeros((len(parameters.coefficients), len(parameters.intercepts) - 1, 1)), 1.0
        if self._batch.resolution.any():
            similarity = self._cross_validate_annotators(annotators)
            annotators = self._estimator.estimate_parameters(similarity)
        if _compute_max_reliability(annotators) > 0:
            posterior, equivalent_count = self._fit_posterior(annotators, similarity)
            similarity = self._predict_out_of_fold_similarity(posterior)
            previous_annotators, annotators = annotators, self._estimator.estimate_parameters(similarity)
            if (
                np.abs(annotators.ranker_probability - previous_annotators.ranker_probability).max() > 0.5
                and _compute_max_reliability(annotators) > 0
            ):
                posterior, equivalent_count = self._fit_posterior(annotators, similarity)
            labeled_count = len(self._label_evidence.folds)
            forest_fraction = FOREST_FRACTION * labeled_count / (labeled_count + equivalent_count)
            learned_parameters = self._ensemble.calibrate_parameters(
                self._features, posterior, forest_fraction, LEARNED_SCALE, LEARNED_SCALE_STD_FACTOR
            )
            # Weight the updated model by its out-of-fold log likelihood ratio against the baseline, since consistent
            # orderings may be unrelated to the outcome.
            log_likelihood_ratio = learned_parameters.log_likelihood - parameters.log_likelihood
            mixing_weights = threshold_reliability(annotators.ranker_probability) * _compute_relevance_posterior(
                annotators, relevance_prior, log_likelihood_ratio
            )
            mixing_weights += threshold_reliability(annotators.partitioner_probability) * expit(
                logit(relevance_prior) + log_likelihood_ratio
            )
            parameters = _mix_parameters(parameters, learned_parameters, mixing_weights.max())
            draws, distance_epsilon = (
                posterior.draws[..., -4:].reshape(*draws.shape[:2], -1),
                posterior.distance_epsilon,
            )
        reliability = annotators.partitioner_probability + annotators.ranker_probability * np.maximum(
            _compute_relevance_posterior(annotators, relevance_prior, log_likelihood_ratio),
            annotators.outcome_effects.clip(0, 1),
        )
        return TargetFit(
            parameters,
            annotators,
            reliability,
            self._compute_evidence(annotators, similarity, parameters),
            draws,
            distance_epsilon,
        )

    def _cross_validate_annotators(self, annotators: AnnotatorParameters) -> Floats:
        """Return the out-of-fold latent similarity, shape (q, k), from the pooled answers or, where they predict
        better, an annotator's own.

        In the pooled fit, one annotator's reversed answers can cancel another's informative ones.
        """
        annotator_ids = self._batch.annotator_ids
        assumed_annotators = replace(annotators, slopes=np.full(len(annotators.annotator_ids), VALIDATION_SLOPE))

        rows = np.random.default_rng(self._seed).permutation(len(self._label_evidence.folds))[:MAX_VALIDATION_OUTCOMES]
        label_evidence = OutcomeEvidence(
            self._label_evidence.terms[rows], self._label_evidence.likelihoods[rows], self._label_evidence.folds[rows]
        )

        def cross_validate_similarity(weights: Floats) -> Floats:
            return self._predict_out_of_fold_similarity(
                self._sample_posterior(label_evidence, assumed_annotators, weights, MAX_VALIDATION_ANSWERS)
            )

        similarity = cross_validate_similarity(np.ones(len(annotator_ids)))
        pooled_annotators = self._estimator.estimate_parameters(similarity)
        if len(annotators.annotator_ids) == 1:
            return similarity
        counts = np.bincount(np.searchsorted(annotators.annotator_ids, annotator_ids), self._batch.resolution)
        counts[
            pooled_annotators.ranker_probability + pooled_annotators.partitioner_probability
            > HIGH_RELIABILITY_THRESHOLD
        ] = 0
        for row in np.argsort(-counts, kind="stable")[:MAX_INDIVIDUAL_FITS]:
            if counts[row] >= MIN_INDIVIDUAL_FIT_ANSWERS:
                annotator_mask = annotator_ids == annotators.annotator_ids[row]
                individual_similarity = cross_validate_similarity(annotator_mask.astype(np.float64))
                if (
                    self._estimator.estimate_parameters(individual_similarity).ranker_probability[row]
                    > pooled_annotators.ranker_probability[row]
                ):
                    similarity[annotator_mask] = individual_similarity[annotator_mask]
        return similarity

    def _fit_posterior(self, annotators: AnnotatorParameters, similarity: Floats) -> tuple[Posterior, float]:
        """Return the posterior conditional on some annotator being reliable, and the answers' approximate equivalent
        number of labels.
        """
        evidence = self._compute_evidence(annotators, similarity, self._baseline)[self._displayed_patients]
        soft_label_mask = evidence.any(axis=1) & (self._labels[self._displayed_patients] == UNKNOWN_LABEL)
        likelihoods = convert_logits_to_risks(evidence[soft_label_mask])
        outcomes = OutcomeEvidence(
            np.vstack([self._label_evidence.terms, self._terms[soft_label_mask]]),
            np.vstack([self._label_evidence.likelihoods, likelihoods]),
            np.concatenate([self._label_evidence.folds, np.full(soft_label_mask.sum(), FOLD_COUNT)]),
        )
        answer_annotators = annotators.gather_by_answer(self._batch)
        ranker_weights = threshold_reliability(answer_annotators.ranker_probability) * _compute_relevance_posterior(
            answer_annotators, RELEVANCE_PRIOR, 0
        )
        weights = threshold_reliability(
            ranker_weights
            / (
                ranker_weights + threshold_reliability(answer_annotators.partitioner_probability) * RELEVANCE_PRIOR
            ).max()
        )
        equivalent_count = OUTCOMES_PER_ANSWER * (weights * answer_annotators.slopes**2) @ self._batch.resolution
        equivalent_count += (np.ptp(likelihoods, axis=1) ** 2).sum() / 2
        return self._sample_posterior(outcomes, annotators, weights, MAX_TRAINING_ANSWERS), float(equivalent_count)

    def _sample_posterior(
        self, outcomes: OutcomeEvidence, annotators: AnnotatorParameters, weights: Floats, max_answer_count: int
    ) -> Posterior:
        rng = np.random.default_rng(self._seed)
        weights = weights * self._batch.resolution
        rows = np.flatnonzero(weights > 0)
        if len(rows) > max_answer_count:
            rows = rng.choice(rows, max_answer_count, replace=False, p=weights[rows] / weights[rows].sum())
        batch = self._batch[rows]
        answer_annotators = annotators.gather_by_answer(batch)
        orderings = OrderingEvidence(
            batch,
            self._get_term_differences(rows),
            annotators.compute_residual_scores(batch),
            answer_annotators.slopes,
            weights[rows] / np.maximum(1 - answer_annotators.slopes**2, MIN_NOISE_VARIANCE),
            self._folds[rows],
        )
        return sample_posterior(self._ensemble.prior, outcomes, orderings if len(rows) else None, rng)

    def _predict_out_of_fold_similarity(self, posterior: Posterior) -> Floats:
        similarity = np.empty(self._batch.scores.shape)
        for fold in range(FOLD_COUNT):
            fold_rows = np.flatnonzero(self._folds == fold)
            draws = np.ascontiguousarray(posterior.draws[:, :, fold])
            for rows in np.array_split(fold_rows, 1 + len(fold_rows) // _ANSWER_BATCH_SIZE):
                similarity[rows] = compute_expected_similarity(
                    self._get_term_differences(rows), self._batch[rows], draws, posterior.distance_epsilon
                )
        return similarity

    def _get_term_differences(self, rows: Ints) -> Floats:
        return np.asarray(self._terms[self._term_indices[rows, 1:]] - self._terms[self._term_indices[rows, :1]])

    def _compute_evidence(
        self, annotators: AnnotatorParameters, similarity: Floats, parameters: EnsembleParameters
    ) -> Floats:
        zero_evidence = np.zeros(parameters.logits.shape)
        return compute_outcome_evidence(
            self._batch, annotators, similarity, parameters.logits, self._labels, zero_evidence
        )


def _compute_max_reliability(annotators: AnnotatorParameters) -> float:
    """Return the highest thresholded reliability.

    It is a maximum, so that many uninformative annotators do not add up.
    """
    return float(
        (
            threshold_reliability(annotators.ranker_probability)
            + threshold_reliability(annotators.partitioner_probability)
        ).max(initial=0)
    )


def _compute_relevance_posterior(
    annotators: AnnotatorParameters, relevance_prior: float, log_likelihood_ratio: float
) -> Floats:
    """Return the posterior probability that each annotator's criterion is associated with the outcome, given the
    labels' `log_likelihood_ratio`.
    """
    return np.asarray(
        expit(
            logit(relevance_prior * (1 - annotators.single_feature_probability * (1 - SINGLE_FEATURE_RELEVANCE_FACTOR)))
            + log_likelihood_ratio
        )
    )


def _mix_parameters(baseline: EnsembleParameters, learned: EnsembleParameters, weight: float) -> EnsembleParameters:
    """Return the average of the two models on the logit scale, with `weight` on `learned`."""
    mixed_fields = {
        field.name: (1 - weight) * getattr(baseline, field.name) + weight * getattr(learned, field.name)
        for field in fields(EnsembleParameters)
    }
    # Averaging two sets of draws would reduce their variance, so the draws are a mixture of the two sets.
    learned_mask = np.linspace(0, 1, baseline.deviations.shape[2] + 2)[1:-1] < weight
    return replace(
        EnsembleParameters(**mixed_fields), deviations=np.where(learned_mask, learned.deviations, baseline.deviations)
    )
