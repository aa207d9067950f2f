"""A cohort's model during active learning. The server, the command line and studies all use it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from nearkin.core.types import Arrays, Bools, Floats, Ints, ProgressCallback, ignore_progress
from nearkin.model.base.annotations import Ordering, compute_majority_pairs
from nearkin.model.base.predictions import ExternalSamples
from nearkin.model.base.protocols import Inference
from nearkin.model.base.targets import TrainingData
from nearkin.model.graph.graph import Graph
from nearkin.model.graph.neighbors import NeighborSearch, build_neighbor_search, find_neighbors
from nearkin.model.graph.weights import solve_constrained_weights, solve_unconstrained_weights
from nearkin.model.options import ModelOptions
from nearkin.model.registry import get_method_class


def is_refit_due(answer_count: int) -> bool:
    """Return whether `answer_count` is on the refit schedule: 3, 6, 9, 12, 15, 18, 22, 27, and then every 25% more."""
    refit_answer_count = 3
    while refit_answer_count < answer_count:
        refit_answer_count = max(refit_answer_count + 3, refit_answer_count * 5 // 4)
    return refit_answer_count == answer_count


class ActiveModel:
    """A built method with its orderings, its current S and its shared parameters. It is not thread-safe.

    Each ordering is stored under a key that the caller chooses, so that it can be retracted.
    """

    def __init__(self, data: TrainingData, options: ModelOptions, graph: Graph, arrays: Arrays) -> None:
        self.training_data = data
        self.options = options
        self.graph = graph
        self.method_arrays = arrays
        self.method = get_method_class(data, options)(data, options, graph, arrays)
        self.weights = graph.weights.copy()
        self.orderings: dict[int, Ordering] = {}
        self._keys_by_patient: dict[int, list[int]] = defaultdict(list)
        self._parameters: Arrays | None = None
        self._inference: Inference | None = None

    @classmethod
    def build(
        cls,
        data: TrainingData,
        options: ModelOptions,
        on_progress: ProgressCallback = ignore_progress,
        graph: Graph | None = None,
    ) -> Self:
        """Return a model fitted to `data`, with no orderings. A given `graph` is reused."""
        graph, arrays = get_method_class(data, options).build(data, options, on_progress, graph)
        return cls(data, options, graph, arrays)

    def solve_row_weights(self, ordering: Ordering, replaced_key: int | None = None) -> Floats:
        """Return the query patient's row of S, shape (k,), with `ordering` added and the one under `replaced_key`
        removed.

        The model is not changed.
        """
        other_orderings = [
            self.orderings[key] for key in self._keys_by_patient[ordering.patient] if key != replaced_key
        ]
        return self._solve_row(ordering.patient, [*other_orderings, ordering])

    def add_ordering(self, key: int, ordering: Ordering, row_weights: Floats | None = None) -> None:
        """Store `ordering` under `key` and update its row of S. Pass `row_weights` if `solve_row_weights` has already
        computed the row.
        """
        self.weights[ordering.patient] = self.solve_row_weights(ordering) if row_weights is None else row_weights
        self.orderings[key] = ordering
        self._keys_by_patient[ordering.patient].append(key)
        self._inference = None

    def retract_ordering(self, key: int) -> None:
        """Remove the ordering under `key`, and solve its row of S again."""
        patient = self.orderings.pop(key).patient
        self._keys_by_patient[patient].remove(key)
        self.weights[patient] = self._solve_row(
            patient, [self.orderings[other_key] for other_key in self._keys_by_patient[patient]]
        )
        self._inference = None

    @property
    def parameters(self) -> Arrays:
        """The shared parameters in use. Until they are set, they are fitted to no orderings."""
        if self._parameters is None:
            self._parameters = self.method.fit_parameters([])
        return self._parameters

    @parameters.setter
    def parameters(self, parameters: Arrays) -> None:
        self._parameters = parameters
        self._inference = None

    def refit_parameters(self) -> None:
        """Fit the shared parameters to all current orderings, and use them."""
        self.parameters = self.method.fit_parameters(list(self.orderings.values()))

    @property
    def inference(self) -> Inference:
        """The current inference. It is computed lazily, so consecutive answers share one propagation."""
        if self._inference is None:
            self._inference = self.method.infer_risks(
                self.weights.copy(), list(self.orderings.values()), self.parameters
            )
        return self._inference

    def build_external_samples(self, features: Floats) -> ExternalSamples:
        """Return `features`, shape (sample_count, d), with each sample's nearest cohort patients and its weights over
        them.
        """
        if not features.shape[1]:
            return ExternalSamples(features, features.astype(np.int64), features)
        points = self.method.embed_features(features)
        neighbors = find_neighbors(self.embeddings, self._neighbor_search, points, self.options.neighbors)
        return ExternalSamples(features, neighbors, solve_unconstrained_weights(points, self.embeddings, neighbors))

    def select_question(self, available: Bools, annotator_id: int = 0) -> int | None:
        """Return the next query patient for `annotator_id`, or None if none is `available` or patients have fewer than
        2 neighbors.
        """
        if self.graph.neighbors.shape[1] < 2:
            return None
        return self.method.select_question(
            self.weights, list(self.orderings.values()), self.parameters, available, annotator_id
        )

    def select_neighbors(self, patient: int) -> Ints:
        """Return the rows of the neighbors to display in a question about `patient`."""
        return self.method.select_neighbors(patient, self.weights)

    def embed_patients(self, patients: Ints) -> Floats:
        """Return the coordinates of the rows `patients` in the space of the graph."""
        return self.method.embed_features(self.training_data.features[patients])

    @cached_property
    def embeddings(self) -> Floats:
        """The coordinates of all patients. They are as large as the features, and only scoring needs them."""
        return self.method.embed_features(self.training_data.features)

    @cached_property
    def _neighbor_search(self) -> NeighborSearch:
        return build_neighbor_search(self.embeddings, self.options.neighbors)

    def _solve_row(self, patient: int, orderings: Sequence[Ordering]) -> Floats:
        neighbors = self.graph.neighbors[patient]
        pairs = compute_majority_pairs(orderings, neighbors)
        if not pairs:
            return np.array(self.graph.weights[patient])
        points = self.embed_patients(np.append(patient, neighbors))
        return solve_constrained_weights(points[0], points[1:], pairs)
