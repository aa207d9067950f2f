"""The Bayesian method's risks, intervals, outlier flags and explanations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.core.types import Bools, Floats, Ints
from nearkin.model.base.predictions import (
    ALL_ROWS,
    Explanation,
    ExternalSamples,
    Prediction,
    PredictionInterval,
    RiskAdjustments,
    Samples,
)
from nearkin.model.methods.bayesian.explanation import (
    compute_contributions,
    compute_prediction_interval,
    find_similar_patients,
)
from nearkin.model.methods.bayesian.outliers import compute_knn_distance
from nearkin.model.methods.bayesian.target_state import TargetState


@dataclass(frozen=True)
class BayesianInference:
    """An `Inference` from one `TargetState` for each target."""

    states: list[TargetState]
    get_baseline_states: Callable[[], list[TargetState]]  # the states without any answer
    outlier_threshold: float

    @property
    def weights(self) -> Floats:
        """The S that all targets' states share, shape (n, k)."""
        return self.states[0].residuals.weights

    def predict_risks(self, samples: Samples = ALL_ROWS) -> list[Prediction]:
        """Return the calibrated, prevalence-corrected risks of `samples`."""
        return [_build_prediction(state, state.predict_logits(samples)) for state in self.states]

    def predict_intervals(self, samples: Samples, risks: Sequence[Floats]) -> list[PredictionInterval]:
        """Return approximate 80% credible intervals around `risks`, which has one array for each target."""
        pairs = zip(self.states, risks, strict=True)
        return [
            compute_prediction_interval(state, _get_features(state, samples), target_risks)
            for state, target_risks in pairs
        ]

    def detect_outliers(self, samples: Samples) -> Bools:
        """Return the mask, shape (sample_count,), of samples whose k-NN distance exceeds `outlier_threshold`."""
        state = self.states[0]
        neighbors = (
            samples.neighbors if isinstance(samples, ExternalSamples) else state.residuals.graph.neighbors[samples]
        )
        return compute_knn_distance(_get_features(state, samples), state.features, neighbors) > self.outlier_threshold

    def compute_adjustments(self, rows: Ints) -> list[RiskAdjustments]:
        """Return how much each risk changes without the evidence term, and without the neighbor correction."""
        return [_compute_adjustments(state, rows) for state in self.states]

    def explain_sample(self, sample: int | ExternalSamples, feature_groups: Ints | None = None) -> list[Explanation]:
        """Decompose one sample's risks by adding the answers' effects in sequence, and compute its feature
        contributions.
        """
        samples = sample if isinstance(sample, ExternalSamples) else np.array([sample])
        cohort_row = None if isinstance(sample, ExternalSamples) else sample
        explanations = []
        for state, baseline_state in zip(self.states, self.get_baseline_states(), strict=True):
            features, logits = _get_features(state, samples)[0], state.predict_logits(samples)[0]
            # The neighbor term is nonzero before any answer, so only its change is attributed to answers.
            ordering_logits = (
                logits
                - state.compute_neighbor_correction(samples)[0]
                + baseline_state.compute_neighbor_correction(samples)[0]
            )
            explanations.append(
                Explanation(
                    state.compute_risks(baseline_state.predict_logits(samples)[0]),
                    state.compute_risks(
                        ordering_logits if cohort_row is None else ordering_logits - state.evidence[cohort_row]
                    ),
                    state.compute_risks(ordering_logits),
                    state.compute_risks(logits),
                    compute_contributions(
                        state, features, np.arange(len(features)) if feature_groups is None else feature_groups
                    ),
                    find_similar_patients(state, features, cohort_row),
                )
            )
        return explanations


def _build_prediction(state: TargetState, logits: Floats) -> Prediction:
    return Prediction(state.compute_risks(logits), np.full(len(logits), state.has_varying_features))


def _compute_adjustments(state: TargetState, rows: Ints) -> RiskAdjustments:
    logits = state.predict_logits(rows)
    risks = state.compute_risks(logits)
    terms = (state.evidence[rows], state.compute_neighbor_correction(rows))
    return RiskAdjustments(*(np.abs(risks - state.compute_risks(logits - term)).max(axis=1) for term in terms))


def _get_features(state: TargetState, samples: Samples) -> Floats:
    return samples.features if isinstance(samples, ExternalSamples) else state.features[samples]
