"""The active learning strategies that a study compares. Each query is for an ordering or for a true label."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from nearkin.core.types import UNKNOWN_LABEL, Bools, Floats, Ints
from nearkin.evaluation.harmonic import fit_harmonic_field
from nearkin.evaluation.simulated_clinicians import ClinicianSimulator, build_logistic_regression, build_random_forest
from nearkin.model.active_model import ActiveModel, is_refit_due
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.model.options import ModelOptions

TRUE_OUTCOMES = "true outcomes"  # the `clinician` value of a strategy that queries labels


@dataclass(frozen=True)
class StudyTrial:
    """One fold of a study. `labels` equals `true_labels` in that fold, and is UNKNOWN_LABEL elsewhere."""

    features: Floats
    true_labels: Ints
    labels: Ints
    simulator: ClinicianSimulator
    options: ModelOptions

    @property
    def level_count(self) -> int:
        """The number of outcome levels."""
        return int(self.true_labels.max()) + 1

    def build_training_data(self, labels: Ints) -> TrainingData:
        """Return the trial's features with `labels`, shape (n,), as the only target."""
        return TrainingData(self.features, (Target(labels, self.level_count),))

    def create_model(self, method: str, **options: Any) -> ActiveModel:
        """Return a new model with no orderings and with `options` overridden.

        All models of one `method` share a build.
        """
        base_model = self._base_models[method]
        return ActiveModel(
            base_model.training_data,
            base_model.options.model_copy(update=options),
            base_model.graph,
            base_model.method_arrays,
        )

    @cached_property
    def _base_models(self) -> dict[str, ActiveModel]:
        options_by_method = {method: self.options.model_copy(update={"method": method}) for method in ("full", "paper")}
        return {
            method: ActiveModel.build(self.build_training_data(self.labels), options)
            for method, options in options_by_method.items()
        }


class QueryStrategy(Protocol):
    """A learner that selects its own queries."""

    def run_query(self) -> bool | None:
        """Select and answer one query. Return whether an ordering changed S, or None for a label query."""

    def predict_risks(self) -> Floats:
        """Return the current risks of all patients, shape (n, levels)."""


class OrderingStrategy:
    """Queries a simulated clinician for orderings, selected by the model or, with `is_random`, uniformly."""

    def __init__(self, trial: StudyTrial, model: ActiveModel, clinician: str, *, is_random: bool = False) -> None:
        self._trial, self._model, self._clinician, self._is_random = trial, model, clinician, is_random
        self._rng = np.random.default_rng(trial.options.seed)
        self._available_mask = np.ones(len(trial.true_labels), dtype=bool)
        self._fitted_answer_count = 0

    def run_query(self) -> bool:
        """Refit if it is due, add one ordering, and return whether it changed its row of S."""
        model = self._model
        if is_refit_due(len(model.orderings)):
            self._refit_if_stale()
        patient = _select_patient(model, self._available_mask, self._rng if self._is_random else None)
        self._available_mask[patient] = False
        previous_weights = model.weights[patient].copy()
        model.add_ordering(
            patient,
            self._trial.simulator.simulate_answer(self._clinician, patient, model.select_neighbors(patient), self._rng),
        )
        return not np.allclose(previous_weights, model.weights[patient], rtol=0, atol=1e-6)

    def predict_risks(self) -> Floats:
        """Return the risks after a fit to all orderings, shape (n, levels)."""
        self._refit_if_stale()
        return self._model.inference.predict_risks()[0].risks

    def _refit_if_stale(self) -> None:
        if self._fitted_answer_count < len(self._model.orderings):
            self._model.refit_parameters()
            self._fitted_answer_count = len(self._model.orderings)


class LabelPropagationStrategy:
    """The paper's graph and label propagation, with label queries instead of orderings."""

    def __init__(self, trial: StudyTrial, *, is_random: bool) -> None:
        self._trial, self._model, self._labels = trial, trial.create_model("paper"), trial.labels.copy()
        self._rng = np.random.default_rng(trial.options.seed) if is_random else None

    def run_query(self) -> None:
        """Reveal the label of one patient, selected by set cover or at random."""
        patient = _select_patient(self._model, self._labels == UNKNOWN_LABEL, self._rng)
        self._labels[patient] = self._trial.true_labels[patient]

    def predict_risks(self) -> Floats:
        """Return the propagated risks with the known labels clamped, shape (n, levels)."""
        model = ActiveModel(
            self._trial.build_training_data(self._labels),
            self._model.options,
            self._model.graph,
            self._model.method_arrays,
        )
        return _clamp_known_labels(model.inference.predict_risks()[0].risks, self._labels)


class HarmonicStrategy:
    """Queries labels by expected error reduction on a harmonic field."""

    def __init__(self, trial: StudyTrial) -> None:
        self._true_labels, self._field = (
            trial.true_labels,
            fit_harmonic_field(trial.features, trial.labels, trial.level_count),
        )

    def run_query(self) -> None:
        """Reveal the label that minimizes the expected number of errors."""
        patient = self._field.select_query()
        self._field.add_label(patient, self._true_labels[patient])

    def predict_risks(self) -> Floats:
        """Return the harmonic solution, shape (n, levels)."""
        return self._field.risks.copy()


class UncertaintySamplingStrategy:
    """Least-confidence uncertainty sampling with a scikit-learn classifier."""

    def __init__(self, trial: StudyTrial, build_classifier: Callable[[], Any]) -> None:
        self._trial, self._build_classifier, self._labels = trial, build_classifier, trial.labels.copy()
        self._risks = self._fit_and_predict_risks()

    def run_query(self) -> None:
        """Reveal the label with the least confident prediction, and refit the classifier."""
        patient = np.where(self._labels == UNKNOWN_LABEL, self._risks.max(axis=1), np.inf).argmin()
        self._labels[patient] = self._trial.true_labels[patient]
        self._risks = self._fit_and_predict_risks()

    def predict_risks(self) -> Floats:
        """Return the classifier's probabilities with the known labels clamped, shape (n, levels)."""
        return self._risks

    def _fit_and_predict_risks(self) -> Floats:
        features, labeled_mask = self._trial.features, self._labels != UNKNOWN_LABEL
        classifier = self._build_classifier().fit(features[labeled_mask], self._labels[labeled_mask])
        return _clamp_known_labels(classifier.predict_proba(features), self._labels)


def iter_strategies(trial: StudyTrial, clinicians: list[str]) -> Iterator[tuple[str, str, QueryStrategy]]:
    """Yield the method name, the clinician and a new instance of each strategy."""
    for clinician in clinicians:
        yield "Full", clinician, OrderingStrategy(trial, trial.create_model("full"), clinician)
        yield "ARP-Connectivity", clinician, OrderingStrategy(trial, trial.create_model("paper"), clinician)
        yield (
            "ARP-Uniform",
            clinician,
            OrderingStrategy(trial, trial.create_model("paper", cover_weights="uniform"), clinician),
        )
        yield (
            "Random+Relative",
            clinician,
            OrderingStrategy(trial, trial.create_model("paper"), clinician, is_random=True),
        )
    yield "Random+Risk", TRUE_OUTCOMES, LabelPropagationStrategy(trial, is_random=True)
    yield "Active+Risk", TRUE_OUTCOMES, LabelPropagationStrategy(trial, is_random=False)
    yield "Active Harmonic Function", TRUE_OUTCOMES, HarmonicStrategy(trial)
    yield "Logistic regression", TRUE_OUTCOMES, UncertaintySamplingStrategy(trial, build_logistic_regression)
    yield "Random forest", TRUE_OUTCOMES, UncertaintySamplingStrategy(trial, build_random_forest)


def _select_patient(model: ActiveModel, available: Bools, rng: np.random.Generator | None) -> int:
    patient = int(rng.choice(np.flatnonzero(available))) if rng else model.select_question(available)
    assert patient is not None
    return patient


def _clamp_known_labels(risks: Floats, labels: Ints) -> Floats:
    return np.where((labels != UNKNOWN_LABEL)[:, None], encode_one_hot(labels, risks.shape[1]), risks)
