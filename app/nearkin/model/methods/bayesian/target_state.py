"""One target's stored model, and its predictive state after a fit and any later answers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from nearkin.core.types import Bools, Floats, Ints
from nearkin.model.base.predictions import (
    ExternalSamples,
    Samples,
)
from nearkin.model.base.targets import Target
from nearkin.model.graph.graph import Graph, compute_weighted_means
from nearkin.model.graph.incremental import PropagationState
from nearkin.model.methods.bayesian.belief_propagation import compute_outcome_evidence, get_reliable_answer_mask
from nearkin.model.methods.bayesian.ensemble import BaseEnsemble, EnsembleParameters, convert_logits_to_risks
from nearkin.model.methods.bayesian.fitting import TargetFit, compute_term_differences
from nearkin.model.methods.bayesian.ordering_batch import OrderingBatch
from nearkin.model.methods.bayesian.residuals import (
    RESIDUAL_SHIFT,
    compute_neighbor_correction,
    compute_shifted_residuals,
)
from nearkin.model.methods.bayesian.sampler import compute_expected_similarity
from nearkin.model.serialization import StorageKey

MIN_RISK = 1e-12  # predicted risks are clipped by this, so that only a known outcome is exactly 0 or 1


@dataclass(frozen=True)
class TargetModel:
    """The stored result of building one target."""

    ensemble: Annotated[BaseEnsemble, StorageKey("groundwork")]
    baseline: Annotated[EnsembleParameters, StorageKey("baseline")]
    propagation_factor: Annotated[float, StorageKey("spread")]


@dataclass(frozen=True)
class TargetState:
    """The predictive state of one target.

    Logits are on the cohort's scale, and `compute_risks` corrects them to the prevalence.
    """

    features: Floats
    target: Target
    model: TargetModel
    parameters: EnsembleParameters
    evidence: Floats  # (n, levels): log likelihoods from the answers that displayed each patient
    residuals: PropagationState

    @classmethod
    def from_model(
        cls,
        features: Floats,
        target: Target,
        model: TargetModel,
        parameters: EnsembleParameters,
        evidence: Floats,
        graph: Graph,
        weights: Floats,
    ) -> Self:
        """Return the state with the residuals fully propagated over `weights`."""
        shifted_residuals = compute_shifted_residuals(parameters.logits, evidence, target.labels)
        residuals = PropagationState.recompute_scores(graph, model.propagation_factor, weights, shifted_residuals)
        return cls(features, target, model, parameters, evidence, residuals)

    def update_state(self, weights: Floats, patients: Ints, new_evidence: Floats) -> Self:
        """Return the state with S replaced by `weights`, and the evidence of the rows `patients` by `new_evidence`."""
        evidence, shifted_residuals = self.evidence, self.residuals.initial_scores
        if (new_evidence != evidence[patients]).any():
            evidence, shifted_residuals = evidence.copy(), shifted_residuals.copy()
            evidence[patients] = new_evidence
            shifted_residuals[patients] = compute_shifted_residuals(
                self.parameters.logits[patients], new_evidence, self.target.labels[patients]
            )
        return replace(self, evidence=evidence, residuals=self.residuals.update_scores(weights, shifted_residuals))

    def predict_logits(self, samples: Samples) -> Floats:
        """Return the ensemble's logits plus the neighbor correction and, for cohort rows, the evidence, shape
        (sample_count, levels).
        """
        if isinstance(samples, ExternalSamples):
            return self.model.ensemble.predict_logits(
                self.parameters, samples.features
            ) + self.compute_neighbor_correction(samples)
        return np.asarray(
            self.parameters.logits[samples] + self.evidence[samples] + self.compute_neighbor_correction(samples)
        )

    def compute_neighbor_correction(self, samples: Samples) -> Floats:
        """Return the logit term from the neighbors' propagated residuals, shape (sample_count, levels)."""
        if isinstance(samples, ExternalSamples):
            neighbors, weights = samples.neighbors, samples.weights
        else:
            neighbors, weights = self.residuals.graph.neighbors[samples], self.residuals.weights[samples]
        return compute_neighbor_correction(
            compute_weighted_means(neighbors, weights, self.residuals.label_scores) - RESIDUAL_SHIFT,
            self.model.propagation_factor,
        )

    def compute_risks(self, logits: Floats) -> Floats:
        """Return the risks for `logits`, shape (..., levels), after the prior correction to the population's
        prevalence.
        """
        return convert_logits_to_risks(logits + np.log(self.target.odds_factors)).clip(MIN_RISK, 1 - MIN_RISK)

    def undo_prevalence_correction(self, risks: Floats) -> Floats:
        """Return `risks`, shape (sample_count, levels), on the scale of the cohort as sampled."""
        odds = risks / self.target.odds_factors
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    @cached_property
    def has_varying_features(self) -> bool:
        """Whether any feature varies. If none does, every patient gets the base rates."""
        return bool(np.isfinite(self.model.ensemble.basis.univariate_basis.scales).any())


def compute_updated_evidence(
    pending_batch: OrderingBatch, fit: TargetFit, ensemble: BaseEnsemble, features: Floats, target: Target
) -> Floats:
    """Return `fit.evidence` updated by the reliable answers in `pending_batch`, shape (n, levels)."""
    reliable_mask: Bools = get_reliable_answer_mask(pending_batch, fit.annotators)
    if not reliable_mask.any():
        return fit.evidence
    pending_batch = pending_batch[reliable_mask]
    similarity = compute_expected_similarity(
        compute_term_differences(ensemble, features, pending_batch), pending_batch, fit.draws, fit.distance_epsilon
    )
    return compute_outcome_evidence(
        pending_batch, fit.annotators, similarity, fit.parameters.logits, target.labels, fit.evidence
    )
