"""The `paper` method: active patient risk prediction (Qian et al.), by label propagation over a locally
linear graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated, ClassVar

import numpy as np

from nearkin.core.types import Arrays, Bools, Floats, Ints, ProgressCallback
from nearkin.model.base.annotations import Ordering
from nearkin.model.base.predictions import (
    ALL_ROWS,
    Explanation,
    ExternalSamples,
    Prediction,
    Samples,
)
from nearkin.model.base.protocols import Capabilities
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.graph.graph import Graph, build_graph, build_similarity_matrix, compute_weighted_means
from nearkin.model.graph.incremental import PropagationState
from nearkin.model.graph.propagation import (
    compute_base_rates,
    encode_one_hot,
    normalize_scores,
    select_propagation_factor,
)
from nearkin.model.graph.set_cover import select_neighborhood
from nearkin.model.methods.point_inference import PointInference
from nearkin.model.options import ModelOptions
from nearkin.model.serialization import StorageKey, flatten_record, restore_record

MIN_DISPLAYED_NEIGHBORS = 2  # the fewest that can be ordered


@dataclass(frozen=True)
class _StoredBuild:
    propagation_factors: Annotated[Floats, StorageKey("spreads")]  # (target_count,): λ


@dataclass(frozen=True)
class LabelPropagationInference(PointInference):
    """An `Inference` whose risks are the row-normalized label scores R."""

    targets: tuple[Target, ...]
    states: list[PropagationState]  # one for each target
    get_baseline_states: Callable[[], list[PropagationState]]  # the states without any answer

    @property
    def weights(self) -> Floats:
        """The S that all targets' states share, shape (n, k)."""
        return self.states[0].weights

    def predict_risks(self, samples: Samples = ALL_ROWS) -> list[Prediction]:
        """Return the normalized label scores, or the base rates for a sample with no path to a labeled patient."""
        if not isinstance(samples, ExternalSamples):
            return self._build_predictions([state.label_scores[samples] for state in self.states])
        # An external sample is a row of S with no incoming edge, so one propagation step is exact.
        return self._build_predictions(
            [compute_weighted_means(samples.neighbors, samples.weights, state.label_scores) for state in self.states]
        )

    def explain_sample(self, sample: int | ExternalSamples, feature_groups: Ints | None = None) -> list[Explanation]:
        """Attribute the answers' whole effect to the neighbors, since risks depend on the features only through S."""
        samples = sample if isinstance(sample, ExternalSamples) else np.array([sample])
        baseline_predictions = replace(self, states=self.get_baseline_states()).predict_risks(samples)
        predictions = self.predict_risks(samples)
        return [
            Explanation.from_neighbor_effect(baseline.risks[0], prediction.risks[0])
            for baseline, prediction in zip(baseline_predictions, predictions, strict=True)
        ]

    def _build_predictions(self, label_scores: list[Floats]) -> list[Prediction]:
        return [
            Prediction(*normalize_scores(target_scores, compute_base_rates(target.labels, target.level_count)))
            for target, target_scores in zip(self.targets, label_scores, strict=True)
        ]


class LabelPropagationMethod:
    """A `Method` in which an answer constrains only its own row of S."""

    name: ClassVar[str] = "paper"
    capabilities: ClassVar[Capabilities] = Capabilities(
        corrects_prevalence=False, has_shared_parameters=False, has_supervised_graph=False
    )

    def __init__(self, data: TrainingData, options: ModelOptions, graph: Graph, arrays: Arrays) -> None:
        self._targets = data.targets
        self._options = options
        self._graph = graph
        propagation_factors = restore_record(_StoredBuild, arrays).propagation_factors
        self._recompute_scores = partial(_recompute_target_scores, graph, self._targets, propagation_factors)
        self._latest_states: list[PropagationState] | None = None
        self._get_baseline_states = cache(partial(self._recompute_scores, graph.weights))

    @staticmethod
    def build(
        data: TrainingData, options: ModelOptions, on_progress: ProgressCallback, graph: Graph | None = None
    ) -> tuple[Graph, Arrays]:
        """Return the graph on the encoded features and each target's λ, cross-validated unless `options.spread`
        is set.
        """
        graph = graph or build_graph(data.features, options, on_progress, data.groups)
        on_progress("Cross-validating λ", 0.8)
        similarity = build_similarity_matrix(graph.neighbors, graph.weights)
        propagation_factors = [
            options.spread
            or select_propagation_factor(
                similarity, target.labels, target.level_count, np.random.default_rng(options.seed), data.groups
            )
            for target in data.targets
        ]
        return graph, flatten_record(_StoredBuild(np.array(propagation_factors)))

    def embed_features(self, features: Floats) -> Floats:
        """Return `features` unchanged: distances are Euclidean."""
        return features

    def fit_parameters(self, orderings: Sequence[Ordering]) -> Arrays:
        """Return {}: there are no shared parameters."""
        return {}

    def infer_risks(
        self, weights: Floats, orderings: Sequence[Ordering], parameters: Arrays
    ) -> LabelPropagationInference:
        """Propagate the labels over `weights`, incrementally from the previous call."""
        states = self._latest_states
        self._latest_states = (
            [state.update_scores(weights, state.initial_scores) for state in states]
            if states
            else self._recompute_scores(weights)
        )
        return LabelPropagationInference(self._targets, self._latest_states, self._get_baseline_states)

    def select_question(
        self, weights: Floats, orderings: Sequence[Ordering], parameters: Arrays, available: Bools, annotator_id: int
    ) -> int | None:
        """Return the available patient with the highest cover count, times its column sum of S unless `cover_weights`
        is uniform.
        """
        if self._options.cover_weights == "uniform":
            importance = np.ones(len(weights))
        else:
            column_sums = np.bincount(self._graph.neighbors.ravel(), weights.ravel(), minlength=len(weights))
            importance = column_sums.astype(np.float64)
        return select_neighborhood(self._graph.cover_counts, importance, available)

    def select_neighbors(self, patient: int, weights: Floats) -> Ints:
        """Return the neighbors with nonzero weight, padded with the nearest others to MIN_DISPLAYED_NEIGHBORS."""
        nonzero_mask = weights[patient] > 0
        order = np.argsort(~nonzero_mask, kind="stable")
        selected_indices = order[: max(nonzero_mask.sum(), MIN_DISPLAYED_NEIGHBORS)]
        return np.asarray(self._graph.neighbors[patient, selected_indices])

    def get_reliability(self, parameters: Arrays, annotator_id: int) -> None:
        """Return None: all annotators have equal weight."""


def _recompute_target_scores(
    graph: Graph, targets: tuple[Target, ...], propagation_factors: Floats, weights: Floats
) -> list[PropagationState]:
    return [
        PropagationState.recompute_scores(
            graph, propagation_factor, weights, encode_one_hot(target.labels, target.level_count)
        )
        for target, propagation_factor in zip(targets, propagation_factors, strict=True)
    ]
