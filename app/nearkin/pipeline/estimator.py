"""`RiskEstimator`: the pipeline as a scikit-learn classifier."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.core.types import Floats
from nearkin.model.base.annotations import Ordering
from nearkin.pipeline import archive, frame_input, frames
from nearkin.pipeline.estimator_explanation import RiskExplanation, convert_explanation
from nearkin.pipeline.explanations import PatientExplanation, explain_cohort_patient, explain_external_sample
from nearkin.pipeline.frame_input import convert_input_errors
from nearkin.pipeline.frames import DataFrame, FrameLibrary
from nearkin.pipeline.local_cohort import LocalCohort
from nearkin.pipeline.settings import CohortSettings, validate_settings
from nearkin.pipeline.tiers import validate_tiers
from nearkin.pipeline.training import build_model
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.outcomes import get_level_of_interest
from nearkin.tables.parsing.scoring_input import read_external_samples
from nearkin.tables.schema.schema import ColumnKind, Schema

_SEED_LIMIT = 2**31
_PARAMETER_BY_SETTING = {
    "method": "method",
    "neighbors": "n_neighbors",
    "spread": "propagation_factor",
    "seed": "random_state",
    "outcomes": "prevalence",
}


@dataclass(frozen=True)
class Question:
    """A request to order `neighbor_ids`, which are shuffled, by their similarity to `patient_id`."""

    patient_id: Any
    neighbor_ids: list[Any]
    annotator_id: int = 0


class RiskEstimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A semi-supervised classifier that also learns from clinicians' orderings of similar patients.

    Args:
        method: `full`, the Bayesian model, or `paper`, label propagation.
        n_neighbors: The number of neighbors of each patient in the graph, from 2 to 20 (the setting `neighbors`).
        propagation_factor: λ of label propagation (the setting `spread`). None cross-validates it.
        adverse_level: The class that is bad for the patient. Explanations are of this class.
        prevalence: The population fraction of each class, or of all but one, for a case-control sample.
        column_types: `number`, `category` or `date` by column name. It overrides type inference, and exempts the
            column from identifier screening.
        random_state: The seed. None draws one from NumPy's global generator.

    Attributes:
        classes_: The sorted classes, in the labels' own type.
        column_types_: The type of each column that is used.
        excluded_columns_: The reason for each column that is not used.
        data_warnings_: The text of every `DataQualityWarning` that `fit` emitted.
    """

    def __init__(
        self,
        *,
        method: Literal["full", "paper"] = "full",
        n_neighbors: int = 8,
        propagation_factor: float | None = None,
        adverse_level: Hashable = None,
        prevalence: Mapping[Any, float] | None = None,
        column_types: Mapping[str, ColumnKind] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.n_neighbors = n_neighbors
        self.propagation_factor = propagation_factor
        self.adverse_level = adverse_level
        self.prevalence = prevalence
        self.column_types = column_types
        self.random_state = random_state

    @convert_input_errors()
    def fit(self, X: Any, y: Any, *, patient_ids: Any = None, groups: Any = None) -> Self:
        """Build the model of the cohort `X` (n_samples, n_features), discarding earlier answers.

        A null in `y` (n_samples,) is an unknown outcome. `patient_ids` default to the pandas index or to row numbers.
        Rows with equal `groups` belong to one person, and are never each other's neighbors.
        """
        self.__dict__.pop("_cohort", None)  # A failed fit must not leave the previous model under new column names.
        frame = frame_input.validate_features(self, X, reset=True)
        target = frame_input.parse_outcome(y, frame.height)
        ids, id_warnings = frame_input.get_patient_ids(X, frame.height, patient_ids)
        has_names = hasattr(self, "feature_names_in_")
        features = frame_input.parse_features(frame, ids, self.column_types, has_names=has_names)
        dataset = replace(
            features.dataset,
            schema=features.dataset.schema.model_copy(update={"outcomes": [target.outcome]}),
            labels=target.labels[:, None],
            groups=features.dataset.groups if groups is None else frame_input.encode_groups(groups, frame.height),
        )
        self.classes_, self._level_indices = target.classes, target.level_indices
        settings = self._build_settings(dataset.schema)
        self.column_types_ = {column.name: column.kind for column in dataset.schema.columns}
        self.excluded_columns_ = features.excluded_columns
        self.data_warnings_ = features.warnings + target.warnings + id_warnings
        self.data_warnings_ += frame_input.list_screening_warnings(dataset)
        frames.emit_warnings(self.data_warnings_)
        self._column_names, self._frame_library = features.column_names, frames.get_frame_library(X)
        self._set_cohort(LocalCohort(dataset, settings, build_model(dataset, settings)), ids)
        return self

    @convert_input_errors()
    def predict_proba(self, X: Any) -> Floats:
        """Return the risks of new patients, of shape (n_samples, n_classes), in the order of `classes_`."""
        table, _ = self._read_new_patients(X)
        predictor = self._cohort.get_predictor()
        _, values, flags = read_external_samples(predictor.schema, table)
        names = {flag.column: None for row_flags in flags for flag in row_flags if flag.problem == "unseen level"}
        frames.emit_warnings(
            [f"Column {name!r} has a level that the cohort lacks, which is ignored." for name in names]
        )
        _, risk_table = predictor.predict_external_samples(values, table.cells.height)
        return risk_table.outcomes[0].risks[:, self._level_indices]

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each new patient, of shape (n_samples,)."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows whose outcome is known."""
        predictions = self.predict(X)
        labels = frame_input.convert_labels(y, len(predictions))
        is_known = labels.is_not_null().to_numpy()
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_known]
        return float(accuracy_score(labels.drop_nulls().to_numpy(), predictions[is_known], sample_weight=weights))

    @convert_input_errors()
    def predict_risks(self, X: Any = None) -> DataFrame:
        """Return the columns of the risks CSV, with a row for each class of each patient.

        The patients are the cohort's, or else the rows of `X`, which get the additional column `flags`.
        """
        check_is_fitted(self)
        predictor = self._cohort.get_predictor()
        if X is None:
            ids, batches, library = self._patient_ids, predictor.iter_risk_frames(), self._frame_library
        else:
            table, ids = self._read_new_patients(X)
            batches, library = predictor.score_table(table), frames.get_frame_library(X)
        rows, levels = np.divmod(np.arange(len(ids) * len(self.classes_)), len(self.classes_))
        risks = pl.concat(batches).with_columns(patient_id=ids.gather(rows), level=self._level_labels.gather(levels))
        return frames.export_frame(risks, library)

    def select_question(self, annotator_id: int = 0) -> Question | None:
        """Return the most informative question for the annotator, or None if none is left.

        The result is the same until an answer is added or the question is skipped.
        """
        check_is_fitted(self)
        if (selection := self._cohort.select_question(_validate_annotator_id(annotator_id))) is None:
            return None
        patient, neighbors = selection
        return Question(self._patient_ids[patient], self._patient_ids.gather(neighbors).to_list(), annotator_id)

    def add_answer(self, question: Question, tiers: Iterable[Iterable[Any]]) -> Self:
        """Learn from an answer, which replaces the annotator's earlier answer about the same patient.

        `tiers` lists neighbor ids, most similar first. Ids in one tier are tied, and an omitted id is not judged.
        Raise ValueError for an id that is repeated or not in the question.
        """
        patient, neighbors = self._get_row(question.patient_id), tuple(map(self._get_row, question.neighbor_ids))
        if len({*neighbors} & {*self._cohort.model.graph.neighbors[patient].tolist()}) != len(neighbors):
            raise ValueError(
                f"question.neighbor_ids are not distinct neighbors of patient {question.patient_id!r}. "
                "Use a question from select_question() of this fitted estimator."
            )
        id_tiers = validate_tiers(tiers, question.neighbor_ids)
        row_tiers = tuple(tuple(sorted(map(self._get_row, tier))) for tier in id_tiers)
        annotator_id = _validate_annotator_id(question.annotator_id)
        self._cohort.add_ordering(Ordering(annotator_id, patient, neighbors, row_tiers))
        return self

    def skip_question(self, question: Question) -> Self:
        """Never select `question` again for its annotator."""
        patient = self._get_row(question.patient_id)
        self._cohort.skipped_questions.add((_validate_annotator_id(question.annotator_id), patient))
        return self

    def explain_risk(self, patient_id: Any) -> RiskExplanation:
        """Return the explanation of the risk of one of the cohort's patients."""
        row = self._get_row(patient_id)
        return self._convert_explanation(explain_cohort_patient(self._cohort.get_predictor(), row), self._frame_library)

    @convert_input_errors()
    def explain_prediction(self, X: Any) -> RiskExplanation:
        """Return the explanation of the risk of the new patient `X`, of shape (1, n_features)."""
        table, ids = self._read_new_patients(X)
        if len(ids) != 1:
            raise ValueError(f"X must have one row, not {len(ids)}.")
        explanation = explain_external_sample(self._cohort.get_predictor(), table.cells.row(0, named=True))
        return self._convert_explanation(explanation, frames.get_frame_library(X))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted estimator, with its answers and its patients' data, as an npz file without pickle."""
        check_is_fitted(self)
        parameters = self.get_params() | {
            "prevalence": self.prevalence and list(self.prevalence.items()),  # JSON keys would lose their type
            "column_types": self.column_types and dict(self.column_types),
            "random_state": self.random_state
            if isinstance(self.random_state, Integral)
            else self._cohort.settings.seed,
        }
        attributes = {
            "parameters": parameters,
            "classes": self.classes_.tolist(),
            "class_dtype": self.classes_.dtype.str,
            "level_indices": self._level_indices.tolist(),
            "feature_names": list(getattr(self, "feature_names_in_", [])),
            "column_names": self._column_names,
            "excluded_columns": self.excluded_columns_,
            "data_warnings": self.data_warnings_,
            "frame_library": self._frame_library,
        }
        archive.write_archive(Path(path), self._cohort, self._patient_ids, attributes)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Return the estimator that `save` wrote. Raise ValueError if the file is damaged or of a newer format."""
        cohort, patient_ids, attributes = archive.read_archive(Path(path))
        estimator = cls(**attributes["parameters"])
        estimator.prevalence = estimator.prevalence and dict(estimator.prevalence)
        estimator.classes_ = np.array(attributes["classes"], dtype=attributes["class_dtype"])
        estimator.n_features_in_ = len(attributes["column_names"])
        if attributes["feature_names"]:
            estimator.feature_names_in_ = np.array(attributes["feature_names"], dtype=object)
        estimator.column_types_ = {column.name: column.kind for column in cohort.dataset.schema.columns}
        estimator.excluded_columns_ = attributes["excluded_columns"]
        estimator.data_warnings_ = attributes["data_warnings"]
        estimator._level_indices = np.array(attributes["level_indices"])
        estimator._column_names = attributes["column_names"]
        estimator._frame_library = "polars" if attributes["frame_library"] == "polars" else frames.get_frame_library()
        estimator._set_cohort(cohort, patient_ids)
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_cohort")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _set_cohort(self, cohort: LocalCohort, patient_ids: pl.Series) -> None:
        self._cohort, self._patient_ids = cohort, patient_ids
        self._row_by_id = {patient_id: row for row, patient_id in enumerate(patient_ids.to_list())}
        self._level_labels = frames.convert_column(self.classes_[np.argsort(self._level_indices)], "level")

    def _build_settings(self, schema: Schema) -> CohortSettings:
        [outcome] = schema.outcomes
        level_by_class: dict[Hashable, str] = {
            label: outcome.levels[index]
            for label, index in zip(self.classes_.tolist(), self._level_indices, strict=True)
        }

        def get_level(label: Hashable, parameter: str) -> str:
            if label not in level_by_class:
                raise ValueError(f"{parameter} names {label!r}, but the classes of y are {list(level_by_class)}.")
            return level_by_class[label]

        outcome_settings = {
            "adverse": None if self.adverse_level is None else get_level(self.adverse_level, "adverse_level"),
            "prevalence": {get_level(label, "prevalence"): value for label, value in (self.prevalence or {}).items()},
        }
        is_seed = isinstance(self.random_state, Integral) and 0 <= int(self.random_state) < _SEED_LIMIT
        settings = {
            "method": self.method,
            "neighbors": self.n_neighbors,
            "spread": self.propagation_factor,
            "seed": self.random_state if is_seed else check_random_state(self.random_state).randint(_SEED_LIMIT),
            "outcomes": {outcome.name: outcome_settings},
        }
        try:
            return validate_settings(CohortSettings.model_validate(settings), schema)
        except ValidationError as error:
            first_error = error.errors()[0]
            parameter = _PARAMETER_BY_SETTING[str(first_error["loc"][0])]
            raise ValueError(f"{parameter}={getattr(self, parameter)!r} is not valid. {first_error['msg']}.") from None

    def _read_new_patients(self, features: Any) -> tuple[Table, pl.Series]:
        """Return the table of `features` under the cohort's column names, and its patient ids."""
        check_is_fitted(self)
        frame = frame_input.validate_features(self, features, reset=False)
        frame = pl.DataFrame([column.alias(name) for column, name in zip(frame, self._column_names, strict=True)])
        frame = frame_input.align_boolean_columns(frame, self._cohort.dataset.schema)
        has_index = frames.is_pandas(features) and features.index.nlevels == 1
        ids = frames.convert_column(features.index if has_index else np.arange(frame.height), "index")
        return frame_input.build_table(frame, ids), ids

    def _get_row(self, patient_id: Any) -> int:
        check_is_fitted(self)
        if patient_id not in self._row_by_id:
            raise ValueError(f"The cohort has no patient {patient_id!r}. Its first id is {self._patient_ids[0]!r}.")
        return self._row_by_id[patient_id]

    def _convert_explanation(self, explanation: PatientExplanation, library: FrameLibrary) -> RiskExplanation:
        predictor = self._cohort.get_predictor()
        [target] = predictor.model.training_data.targets
        level_index = get_level_of_interest(predictor.schema.outcomes[0], target.labels)
        base_rate = float(target.base_rates[level_index])
        return convert_explanation(explanation, level_index, base_rate, self._patient_ids, self._level_labels, library)


def _validate_annotator_id(annotator_id: int) -> int:
    if not isinstance(annotator_id, int | np.integer) or not 0 <= annotator_id < _SEED_LIMIT:
        raise ValueError(f"annotator_id must be an integer from 0 to {_SEED_LIMIT - 1}, not {annotator_id!r}.")
    return int(annotator_id)
