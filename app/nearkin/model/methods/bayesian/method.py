"""The `full` method, in which each answer also trains a shared model, weighted by its annotator's reliability."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import takewhile
from typing import Annotated, ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController

from nearkin.core.types import UNKNOWN_LABEL, Arrays, Bools, Floats, Ints, ProgressCallback
from nearkin.model.base.annotations import Ordering, find_connected_orderings
from nearkin.model.base.protocols import Capabilities
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.graph.graph import Graph, build_graph, build_similarity_matrix
from nearkin.model.graph.set_cover import select_neighborhood
from nearkin.model.methods.bayesian.acquisition import (
    LABELED_QUERY_WEIGHT,
    AcquisitionScores,
    compute_expected_corrections,
    compute_feature_information,
    compute_outcome_weight,
    compute_test_scores,
    is_untested,
)
from nearkin.model.methods.bayesian.ensemble import build_baseline
from nearkin.model.methods.bayesian.fitting import RELEVANCE_PRIOR, TargetFit, TargetFitter
from nearkin.model.methods.bayesian.inference import BayesianInference
from nearkin.model.methods.bayesian.metric import DistanceMetric
from nearkin.model.methods.bayesian.ordering_batch import build_ordering_batch, compute_fingerprint
from nearkin.model.methods.bayesian.outliers import compute_outlier_threshold
from nearkin.model.methods.bayesian.reliability import ANNOTATOR_TYPE_PRIOR
from nearkin.model.methods.bayesian.residuals import estimate_propagation_factor
from nearkin.model.methods.bayesian.target_state import TargetModel, TargetState, compute_updated_evidence
from nearkin.model.options import ModelOptions
from nearkin.model.serialization import StorageKey, flatten_record, restore_record

# Limits BLAS to one thread. More would slow these small products, and make rounding depend on the number of cores.
_threadpool_controller = ThreadpoolController()


@dataclass(frozen=True)
class _SharedBuild:
    """The part of a build that all targets share. Each target's `TargetModel` is stored under its index."""

    metric: Annotated[DistanceMetric, StorageKey("metric")]
    feature_stds: Annotated[Floats, StorageKey("deviations")]  # (feature_count,)
    outlier_threshold: Annotated[float, StorageKey("isolation_limit")]


@dataclass(frozen=True)
class _SharedFit:
    """The part of a fit that all targets share. Each target's `TargetFit` is stored under its index."""

    fingerprints: Annotated[Ints, StorageKey("answers")]  # (answer_count,): identifies the fitted orderings
    display_counts: Annotated[Ints, StorageKey("sightings")]  # (patient_count,)
    information: Annotated[Floats, StorageKey("information")]  # (patient_count,)
    outcome_weight: Annotated[float, StorageKey("outcomes_share")]


class BayesianMethod:
    """A `Method` that combines a supervised ensemble, an annotator model and residual propagation."""

    name: ClassVar[str] = "full"
    capabilities: ClassVar[Capabilities] = Capabilities(
        corrects_prevalence=True, has_shared_parameters=True, has_supervised_graph=True
    )

    def __init__(self, data: TrainingData, options: ModelOptions, graph: Graph, arrays: Arrays) -> None:
        self._features, self._targets = data.features, data.targets
        self._options = options
        self._graph = graph
        self._target_models = [restore_record(TargetModel, arrays, str(index)) for index in range(len(self._targets))]
        shared_build = restore_record(_SharedBuild, arrays)
        self._metric, self._feature_stds = shared_build.metric, shared_build.feature_stds
        self._outlier_threshold = shared_build.outlier_threshold
        self._fit_cache: _FitCache | None = None
        self._get_baseline_states = cache(partial(_build_baseline_states, data, self._target_models, graph))

    @staticmethod
    def build(
        data: TrainingData, options: ModelOptions, on_progress: ProgressCallback, graph: Graph | None = None
    ) -> tuple[Graph, Arrays]:
        """Fit each target's ensemble, the distance metric, the graph unless it is given, and λ unless `options.spread`
        is set.
        """
        features, targets, groups = data.features, data.targets, data.groups
        on_progress("Learning from the known outcomes", 0.15)
        with _threadpool_controller.limit(limits=1, user_api="blas"):
            baselines = [
                build_baseline(features, target.labels, target.level_count, groups, options.seed) for target in targets
            ]
            metric = DistanceMetric.from_baselines(features, baselines, np.random.default_rng(options.seed))
        graph = graph or build_graph(metric.embed_features(features), options, on_progress, groups)
        feature_stds = features[:: 1 + len(features) // 20_000].std(axis=0)
        arrays = flatten_record(
            _SharedBuild(metric, feature_stds, compute_outlier_threshold(features, graph.neighbors))
        )
        similarity = build_similarity_matrix(graph.neighbors, graph.weights)
        for index, (target, (ensemble, baseline)) in enumerate(zip(targets, baselines, strict=True)):
            propagation_factor = options.spread or estimate_propagation_factor(
                similarity, baseline.logits, target.labels
            )
            arrays |= flatten_record(TargetModel(ensemble, baseline, propagation_factor), str(index))
        return graph, arrays

    def embed_features(self, features: Floats) -> Floats:
        """Return `features` in the coordinates of the learned `DistanceMetric`."""
        return self._metric.embed_features(features)

    def fit_parameters(self, orderings: Sequence[Ordering]) -> Arrays:
        """Return the arrays of each target's `TargetFit` and of the acquisition function's inputs."""
        parameters: Arrays = {}
        information = np.zeros(len(self._features))
        annotators = []
        # The prior is lower with several targets, since an annotator's criterion may be related to only one.
        relevance_prior = RELEVANCE_PRIOR / np.sqrt(len(self._targets))
        with _threadpool_controller.limit(limits=1, user_api="blas"):
            batch = build_ordering_batch(orderings, self._features, self._feature_stds)
            for index, (target, target_model) in enumerate(zip(self._targets, self._target_models, strict=True)):
                fitter = TargetFitter(
                    target_model.ensemble,
                    target_model.baseline,
                    self._features,
                    target.labels,
                    batch,
                    self._options.seed,
                )
                target_fit = fitter.fit_target(relevance_prior)
                parameters |= flatten_record(target_fit, str(index))
                annotators.append(target_fit.annotators)
                information += np.where(
                    target.labels == UNKNOWN_LABEL, 1, LABELED_QUERY_WEIGHT
                ) * compute_feature_information(
                    target_model.ensemble.basis, target_fit.parameters, self._features, self._graph
                )
        shared_fit = _SharedFit(
            np.array([compute_fingerprint(ordering) for ordering in orderings], dtype=np.int64),
            _count_displays(orderings, len(self._features)),
            information,
            compute_outcome_weight(annotators, batch),
        )
        return parameters | flatten_record(shared_fit)

    def infer_risks(self, weights: Floats, orderings: Sequence[Ordering], parameters: Arrays) -> BayesianInference:
        """Return the inference from `parameters` and the later orderings, updating the previous call's states
        incrementally.
        """
        fit_cache = self._get_fit_cache(parameters)
        pending_orderings = fit_cache.list_pending_orderings(orderings)
        # Messages pass only between overlapping answers, so other connected components keep their evidence.
        affected_orderings, displayed_patients = find_connected_orderings(
            _list_changed_orderings(pending_orderings, fit_cache.applied_orderings), pending_orderings
        )
        pending_batch, patients = (
            build_ordering_batch(affected_orderings, self._features, self._feature_stds),
            np.array([*displayed_patients], dtype=np.int64),
        )
        states = []
        for index, (target, target_model, target_fit) in enumerate(
            zip(self._targets, self._target_models, fit_cache.target_fits, strict=True)
        ):
            evidence = compute_updated_evidence(
                pending_batch, target_fit, target_model.ensemble, self._features, target
            )
            states.append(
                fit_cache.latest_states[index].update_state(weights, patients, evidence[patients])
                if fit_cache.latest_states
                else TargetState.from_model(
                    self._features, target, target_model, target_fit.parameters, evidence, self._graph, weights
                )
            )
        fit_cache.latest_states, fit_cache.applied_orderings = states, pending_orderings
        return BayesianInference(states, self._get_baseline_states, self._outlier_threshold)

    def select_question(
        self, weights: Floats, orderings: Sequence[Ordering], parameters: Arrays, available: Bools, annotator_id: int
    ) -> int | None:
        """Return the available patient with the highest tempered cover count × acquisition score, or None."""
        fit_cache = self._get_fit_cache(parameters)
        pending_orderings = fit_cache.list_pending_orderings(orderings)
        acquisition, pending_counts = (
            fit_cache.get_acquisition_scores(annotator_id, pending_orderings),
            _count_displays(pending_orderings, len(self._features)),
        )
        return select_neighborhood(acquisition.cover_counts, acquisition.compute_weights(pending_counts), available)

    def select_neighbors(self, patient: int, weights: Floats) -> Ints:
        """Return all k neighbors of `patient`."""
        return np.array(self._graph.neighbors[patient])

    def get_reliability(self, parameters: Arrays, annotator_id: int) -> float:
        """Return the highest probability, over the targets, that the annotator's answers are informative.

        Without fitted answers it is the prior.
        """
        reliabilities = [
            target_fit.reliability[target_fit.annotators.annotator_ids == annotator_id]
            for target_fit in self._get_fit_cache(parameters).target_fits
        ]
        return float(max(np.concatenate(reliabilities), default=1 - ANNOTATOR_TYPE_PRIOR[0]))

    def _get_fit_cache(self, parameters: Arrays) -> _FitCache:
        fit_cache = self._fit_cache
        if fit_cache is None or fit_cache.arrays is not parameters:
            fit_cache = self._fit_cache = _FitCache(parameters, self._targets, self._graph)
        return fit_cache


class _FitCache:
    """The records of one stored fit, restored once, and the latest states inferred from it."""

    def __init__(self, arrays: Arrays, targets: tuple[Target, ...], graph: Graph) -> None:
        self.arrays = arrays
        self.target_fits = [restore_record(TargetFit, arrays, str(index)) for index in range(len(targets))]
        self.latest_states: list[TargetState] | None = None
        self.applied_orderings: Sequence[Ordering] = ()  # the pending orderings that `latest_states` includes
        self._targets, self._graph = targets, graph
        self._shared_fit = restore_record(_SharedFit, arrays)
        self._fitted_fingerprints = frozenset(self._shared_fit.fingerprints.tolist())

    def get_acquisition_scores(self, annotator_id: int, pending_orderings: Sequence[Ordering]) -> AcquisitionScores:
        """Return the scores for `annotator_id`, which include test questions while the annotator is untested."""
        annotators = [target_fit.annotators for target_fit in self.target_fits]
        return (
            self._acquisition_with_tests
            if is_untested(annotators, annotator_id, pending_orderings)
            else self._acquisition
        )

    @cached_property
    def _acquisition(self) -> AcquisitionScores:
        return AcquisitionScores(
            self._graph,
            self._sum_over_targets(compute_expected_corrections),
            self._shared_fit.information,
            self._shared_fit.display_counts,
            self._shared_fit.outcome_weight,
        )

    @cached_property
    def _acquisition_with_tests(self) -> AcquisitionScores:
        return self._acquisition.add_test_scores(self._sum_over_targets(compute_test_scores))

    def _sum_over_targets(self, compute_scores: Callable[[TargetFit, Ints, Ints], Floats]) -> Floats:
        pairs = zip(self.target_fits, self._targets, strict=True)
        return np.asarray(
            sum(compute_scores(target_fit, target.labels, self._graph.neighborhoods) for target_fit, target in pairs)
        )

    def list_pending_orderings(self, orderings: Sequence[Ordering]) -> Sequence[Ordering]:
        """Return the orderings after the last one that the fit includes."""
        start = len(orderings)
        while start and compute_fingerprint(orderings[start - 1]) not in self._fitted_fingerprints:
            start -= 1
        return orderings[start:]


def _build_baseline_states(data: TrainingData, target_models: list[TargetModel], graph: Graph) -> list[TargetState]:
    return [
        TargetState.from_model(
            data.features,
            target,
            target_model,
            target_model.baseline,
            0 * target_model.baseline.logits,
            graph,
            graph.weights,
        )
        for target, target_model in zip(data.targets, target_models, strict=True)
    ]


def _list_changed_orderings(first: Sequence[Ordering], second: Sequence[Ordering]) -> list[Ordering]:
    """Return the elements of both sequences after their common prefix."""
    prefix_length = len(list(takewhile(bool, map(operator.is_, first, second, strict=False))))
    return [*first[prefix_length:], *second[prefix_length:]]


def _count_displays(orderings: Sequence[Ordering], patient_count: int) -> Ints:
    displayed_patients = [
        patient for ordering in orderings for patient in (ordering.patient, *ordering.displayed_patients)
    ]
    return np.bincount(np.array(displayed_patients, dtype=np.int64), minlength=patient_count)
