"""The interface of a prediction method. Callers read `capabilities`, and never test a method's class or name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from nearkin.core.types import Arrays, Bools, Floats, Ints, ProgressCallback
from nearkin.model.base.annotations import Ordering
from nearkin.model.base.predictions import (
    ALL_ROWS,
    Explanation,
    ExternalSamples,
    Prediction,
    PredictionInterval,
    RiskAdjustments,
    Samples,
)
from nearkin.model.base.targets import TrainingData
from nearkin.model.graph.graph import Graph
from nearkin.model.options import ModelOptions


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The properties of a method that callers need before they have an inference."""

    corrects_prevalence: bool  # its risks apply `Target.prevalence`
    has_shared_parameters: bool  # answers train parameters that all patients share, in addition to rows of S
    has_supervised_graph: bool  # the graph depends on the labels, so cross-validation should rebuild it


class Inference(Protocol):
    """The predictions from a fixed set of answers. It is immutable, and each list has one element for each target."""

    @property
    def weights(self) -> Floats:
        """The similarity matrix S that was used, as weights of shape (patient_count, neighbor_count)."""

    def predict_risks(self, samples: Samples = ALL_ROWS) -> list[Prediction]:
        """Return the risks of `samples`, by default of the whole cohort."""

    def predict_intervals(self, samples: Samples, risks: Sequence[Floats]) -> list[PredictionInterval] | None:
        """Return intervals around the `risks` predicted for `samples`, or None if the method has no intervals."""

    def detect_outliers(self, samples: Samples) -> Bools | None:
        """Return a mask, shape (sample_count,), of samples far from the cohort, or None if the method has no test."""

    def compute_adjustments(self, rows: Ints) -> list[RiskAdjustments] | None:
        """Return the local adjustments to the feature model's risks of `rows`, or None if there is no such model."""

    def explain_sample(self, sample: int | ExternalSamples, feature_groups: Ints | None = None) -> list[Explanation]:
        """Decompose the risks of one cohort row or one external sample.

        `feature_groups`, shape (feature_count,), gives each feature's source column. By default each is its own.
        """


class Method(Protocol):
    """A risk model in three stages: `build`, `fit_parameters` and `infer_risks`. The first two return stored arrays.

    `weights` is always the current S, shape (patient_count, neighbor_count), constrained by every answer.
    """

    name: ClassVar[str]  # the value of `ModelOptions.method` that selects it; stored in a cohort's settings
    capabilities: ClassVar[Capabilities]

    def __init__(self, data: TrainingData, options: ModelOptions, graph: Graph, arrays: Arrays) -> None:
        """Restore the method from the result of `build`. Raise StorageFormatError if `arrays` lacks a key."""

    @staticmethod
    def build(
        data: TrainingData, options: ModelOptions, on_progress: ProgressCallback, graph: Graph | None = None
    ) -> tuple[Graph, Arrays]:
        """Return the graph and all that is fitted to features and labels alone. A given `graph` is reused."""

    def embed_features(self, features: Floats) -> Floats:
        """Return the rows of `features` as points of the space in which the graph was built."""

    def fit_parameters(self, orderings: Sequence[Ordering]) -> Arrays:
        """Return the shared parameters fitted to `orderings`, or {} if there are none. The fit is deterministic."""

    def infer_risks(self, weights: Floats, orderings: Sequence[Ordering], parameters: Arrays) -> Inference:
        """Return the inference from all `orderings`, of which `parameters` may cover only a prefix.

        It may update the previous call's result incrementally, and never modifies an inference already returned.
        """

    def select_question(
        self, weights: Floats, orderings: Sequence[Ordering], parameters: Arrays, available: Bools, annotator_id: int
    ) -> int | None:
        """Return the next query patient for `annotator_id` by counting set cover, or None if none is `available`."""

    def select_neighbors(self, patient: int, weights: Floats) -> Ints:
        """Return the rows of the neighbors to display in a question about `patient`."""

    def get_reliability(self, parameters: Arrays, annotator_id: int) -> float | None:
        """Return the probability that the annotator's answers are informative, or None if it is not modeled."""
