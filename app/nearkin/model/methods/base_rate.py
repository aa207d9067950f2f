"""The intercept-only model, for a cohort with no features, such as one whose scans are not uploaded yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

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
from nearkin.model.graph.graph import Graph
from nearkin.model.methods.point_inference import PointInference
from nearkin.model.options import ModelOptions


@dataclass(frozen=True)
class BaseRateInference(PointInference):
    """An `Inference` that predicts the base rates for every sample."""

    targets: tuple[Target, ...]
    weights: Floats

    def predict_risks(self, samples: Samples = ALL_ROWS) -> list[Prediction]:
        """Return each target's base rates for every sample, marked as uninformed."""
        patient_count = len(samples.features if isinstance(samples, ExternalSamples) else self.weights[samples])
        return [
            Prediction(np.tile(target.base_rates, (patient_count, 1)), np.zeros(patient_count, dtype=bool))
            for target in self.targets
        ]

    def explain_sample(self, sample: int | ExternalSamples, feature_groups: Ints | None = None) -> list[Explanation]:
        """Return the base rates at every stage."""
        return [Explanation.from_neighbor_effect(target.base_rates, target.base_rates) for target in self.targets]


class BaseRateMethod:
    """A `Method` with a graph of no edges, which therefore asks no questions."""

    name: ClassVar[str] = "base rate"
    capabilities: ClassVar[Capabilities] = Capabilities(
        corrects_prevalence=True, has_shared_parameters=False, has_supervised_graph=False
    )

    def __init__(self, data: TrainingData, options: ModelOptions, graph: Graph, arrays: Arrays) -> None:
        self._targets = data.targets

    @staticmethod
    def build(
        data: TrainingData, options: ModelOptions, on_progress: ProgressCallback, graph: Graph | None = None
    ) -> tuple[Graph, Arrays]:
        """Return a graph with no edges, and no arrays."""
        patient_count = len(data.features)
        empty_neighbors = np.empty((patient_count, 0), dtype=np.int64)
        return graph or Graph(
            empty_neighbors, np.empty((patient_count, 0)), np.zeros(patient_count, dtype=np.int64)
        ), {}

    def embed_features(self, features: Floats) -> Floats:
        """Return `features` unchanged."""
        return features

    def fit_parameters(self, orderings: Sequence[Ordering]) -> Arrays:
        """Return {}: there are no shared parameters."""
        return {}

    def infer_risks(self, weights: Floats, orderings: Sequence[Ordering], parameters: Arrays) -> BaseRateInference:
        """Return the inference of the base rates, whatever the orderings."""
        return BaseRateInference(self._targets, weights)

    def select_question(
        self, weights: Floats, orderings: Sequence[Ordering], parameters: Arrays, available: Bools, annotator_id: int
    ) -> None:
        """Return None: no patient has neighbors to order."""

    def select_neighbors(self, patient: int, weights: Floats) -> Ints:
        """Return an empty array."""
        return np.empty(0, dtype=np.int64)

    def get_reliability(self, parameters: Arrays, annotator_id: int) -> None:
        """Return None: annotators are not modeled."""
