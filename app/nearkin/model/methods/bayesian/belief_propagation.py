"""Loopy belief propagation over the displayed patients' outcomes, with one factor for each reliable answer."""

import numpy as np
from scipy.special import softmax

from nearkin.core.types import UNKNOWN_LABEL, Bools, Floats, Ints
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.model.methods.bayesian.likelihood import (
    build_partitioner_mixture,
    build_ranker_mixture,
    compute_concordance,
)
from nearkin.model.methods.bayesian.ordering_batch import OrderingBatch
from nearkin.model.methods.bayesian.reliability import MIN_NOISE_VARIANCE, AnnotatorParameters, threshold_reliability

ITERATION_COUNT = 6  # rounds of message passing
DAMPING = 0.3  # the fraction of the previous message that is retained
CONCORDANCE_VARIANCE = 0.15  # typical variance of the concordance indicator, given the features
MAX_EVIDENCE_LOG_ODDS = 7.0  # bounds the log likelihood ratio from answers, so that they never make an outcome certain


def clamp_known_labels(risks: Floats, labels: Ints) -> Floats:
    """Return a copy of `risks`, shape (..., levels), with one-hot rows where `labels` is known."""
    labeled_mask = labels != UNKNOWN_LABEL
    beliefs = risks.copy()
    beliefs[labeled_mask] = encode_one_hot(labels[labeled_mask], risks.shape[-1])
    return beliefs


def get_reliable_answer_mask(batch: OrderingBatch, annotators: AnnotatorParameters) -> Bools:
    """Return the mask, shape (q,), of answers by a reliable partitioner, or by a reliable ranker with an outcome
    effect.
    """
    reliable_mask = (threshold_reliability(annotators.partitioner_probability) > 0) | (
        threshold_reliability(annotators.ranker_probability) * annotators.outcome_effects > 0
    )
    return np.isin(batch.annotator_ids, annotators.annotator_ids[reliable_mask])


def compute_outcome_evidence(
    batch: OrderingBatch,
    annotators: AnnotatorParameters,
    similarity: Floats,
    logits: Floats,
    labels: Ints,
    prior_evidence: Floats,
) -> Floats:
    """Return the log likelihoods of each patient's outcome, shape (n, levels): `prior_evidence` plus the messages from
    `batch`.

    `logits`, shape (n, levels), depend on the features only. `similarity`, shape (q, k), is the expected latent
    similarity.
    """
    reliable_mask = get_reliable_answer_mask(batch, annotators)
    if not reliable_mask.any():
        return prior_evidence
    batch, similarity = batch[reliable_mask], similarity[reliable_mask]
    answer_annotators = annotators.gather_by_answer(batch)
    residuals = annotators.compute_residual_scores(batch) - answer_annotators.slopes[:, None] * similarity
    concordance = compute_concordance(softmax(logits[batch.patients], axis=2))
    noise_variances = np.maximum(
        answer_annotators.noise_variances - CONCORDANCE_VARIANCE * answer_annotators.outcome_effects**2,
        MIN_NOISE_VARIANCE,
    )
    components = [
        (
            threshold_reliability(answer_annotators.ranker_probability),
            build_ranker_mixture(batch, residuals, concordance, answer_annotators.outcome_effects, noise_variances),
        ),
        (
            threshold_reliability(answer_annotators.partitioner_probability),
            build_partitioner_mixture(
                batch, answer_annotators.error_rates, answer_annotators.split_weights, answer_annotators.all_tied_rates
            ),
        ),
    ]
    # An annotator's errors about one patient are correlated across questions, so messages are weighted by 1/√displays.
    valid_mask = np.column_stack([np.ones(len(batch), dtype=bool), batch.ranked_mask])
    displayed_patients, indices = np.unique(batch.patients, return_inverse=True)
    display_counts = np.bincount(indices[valid_mask], minlength=len(displayed_patients))
    message_weights = (valid_mask / np.sqrt(display_counts)[indices])[:, :, None]

    messages = np.zeros((*indices.shape, logits.shape[1]))
    totals = prior_evidence[displayed_patients]
    iteration_count = ITERATION_COUNT if display_counts.max() > 1 else min(ITERATION_COUNT, 1)  # exact without overlap
    for iteration in range(iteration_count):
        cavity_beliefs = softmax(
            logits[batch.patients] + _clip_evidence(totals[indices] - message_weights * messages), axis=2
        )
        cavity_beliefs = clamp_known_labels(cavity_beliefs, labels[batch.patients])
        change = sum(
            reliability[:, None, None] * (mixture.compute_posterior(cavity_beliefs) - cavity_beliefs)
            for reliability, mixture in components
        )
        new_messages = np.log(np.maximum(1 + change / np.maximum(cavity_beliefs, 1e-12), 1e-12))
        messages += (new_messages - messages) * (1 - DAMPING if iteration else 1)
        totals = prior_evidence[displayed_patients]
        np.add.at(totals, indices, message_weights * messages)
    evidence = prior_evidence.copy()
    evidence[displayed_patients] = _clip_evidence(totals)
    return evidence


def _clip_evidence(evidence: Floats) -> Floats:
    return np.asarray(np.maximum(evidence - evidence.max(axis=-1, keepdims=True), -MAX_EVIDENCE_LOG_ODDS))
