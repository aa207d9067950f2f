"""Conversion of a dataset to a model's training data, and of the model's predictions to risk tables."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import polars as pl

from nearkin.core.parallel import iter_row_batches, map_in_threads
from nearkin.core.types import UNKNOWN_LABEL, Bools, Floats, Ints
from nearkin.model.active_model import ActiveModel
from nearkin.model.base.predictions import ExternalSamples, Prediction
from nearkin.model.base.protocols import Inference
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.pipeline.risk_table import LevelRisk, OutcomeRisks, RiskTable, Uncertainty
from nearkin.pipeline.settings import CohortSettings
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.parsing.feature_encoding import encode_features
from nearkin.tables.parsing.scoring_input import Flag, read_external_samples, read_patients
from nearkin.tables.schema.schema import Outcome, Schema

OUTLIER_FLAG = Flag(
    column=None, problem="unlike the cohort", message="No patient in the cohort is like this one. Check the findings."
)


class RiskPredictor:
    """An immutable view of the risks at one version of a model. Later answers do not change it."""

    def __init__(
        self,
        dataset: Dataset,
        settings: CohortSettings,
        model: ActiveModel,
        version: int = 0,
        build_settings: CohortSettings | None = None,
    ) -> None:
        self.dataset = dataset
        self.build_settings = build_settings or settings  # those of `model`; newer `settings` may await a build
        self.schema = apply_outcome_settings(dataset.schema, settings)
        self.version = version
        self.model = model
        self.inference = model.inference
        self.weights = self.inference.weights

    @cached_property
    def cohort_risks(self) -> RiskTable:
        """The risks of every patient. For a few patients, `get_patient_risks` is cheaper."""
        return self._predict_cohort_rows(np.arange(len(self.dataset.ids)))

    def get_patient_risks(self, positions: Sequence[int]) -> list[list[LevelRisk]]:
        """Return, for each row index in `positions`, the risk of each level of each outcome."""
        return self._predict_cohort_rows(np.array(positions, dtype=np.int64)).group_by_patient()

    def predict_external_samples(self, values: pl.DataFrame, sample_count: int) -> tuple[ExternalSamples, RiskTable]:
        """Return the neighbors and the risks of `sample_count` patients outside the cohort, given their
        typed `values`.
        """
        samples = self.model.build_external_samples(encode_feature_matrix(self.schema, values, sample_count))
        labels = np.full((sample_count, len(self.schema.outcomes)), UNKNOWN_LABEL)
        return samples, self._build_risk_table(
            samples,
            self.inference.predict_risks(samples),
            labels,
            compute_all_missing_mask(values, sample_count),
        )

    def score_records(self, records: Sequence[Mapping[str, object]]) -> tuple[RiskTable, list[list[Flag]]]:
        """Return the risks and flags of patients outside the cohort. Raise InputError if a record is invalid."""
        return self._score_values(*read_patients(self.schema, records))

    def _score_values(self, values: pl.DataFrame, flags: list[list[Flag]]) -> tuple[RiskTable, list[list[Flag]]]:
        samples, risk_table = self.predict_external_samples(values, len(flags))
        if (outlier_mask := self.inference.detect_outliers(samples)) is not None:
            for row in np.flatnonzero(outlier_mask):
                flags[row] = flags[row] or [OUTLIER_FLAG]  # a flagged field already says why
        return risk_table, flags

    def iter_risk_frames(self, positions: Ints | None = None) -> Iterator[pl.DataFrame]:
        """Yield the risks of the rows `positions`, by default all, in batches. No rows give one empty data frame."""
        rows = np.arange(len(self.dataset.ids)) if positions is None else positions

        def build_table(batch: slice) -> pl.DataFrame:
            return self._predict_cohort_rows(rows[batch]).to_frame(
                [self.dataset.ids[row] for row in rows[batch].tolist()]
            )

        return map_in_threads(build_table, iter_row_batches(max(len(rows), 1)))

    def score_table(self, table: Table) -> Iterator[pl.DataFrame]:
        """Yield the risks of the patients in `table` as `iter_risk_frames` does, with the additional column `flags`."""
        ids, values, flags = read_external_samples(self.schema, table)
        for batch in iter_row_batches(len(ids)):
            risk_table, batch_flags = self._score_values(values[batch], flags[batch])
            messages = [" ".join(flag.message for flag in row_flags) or None for row_flags in batch_flags]
            rows = risk_table.to_frame(ids[batch])
            patient_indices = np.arange(len(messages)).repeat(len(rows) // len(messages))
            yield rows.with_columns(flags=pl.Series(messages, dtype=pl.String).gather(patient_indices))

    @cached_property
    def _all_missing_mask(self) -> Bools:
        return compute_all_missing_mask(self.dataset.values, len(self.dataset.ids))

    def _predict_cohort_rows(self, rows: Ints) -> RiskTable:
        return self._build_risk_table(
            rows, self.inference.predict_risks(rows), self.dataset.labels[rows], self._all_missing_mask[rows]
        )

    def _build_risk_table(
        self, patients: Ints | ExternalSamples, predictions: list[Prediction], labels: Ints, all_missing: Bools
    ) -> RiskTable:
        outcomes = zip(self.schema.outcomes, self.model.training_data.targets, predictions, labels.T, strict=True)
        get_uncertainty = partial(_compute_uncertainty, self.inference, patients, predictions)
        return RiskTable([build_outcome_risks(*arguments, all_missing) for arguments in outcomes], get_uncertainty)


def _compute_uncertainty(
    inference: Inference, patients: Ints | ExternalSamples, predictions: list[Prediction]
) -> Uncertainty:
    return Uncertainty(
        inference.predict_intervals(patients, [prediction.risks for prediction in predictions]),
        inference.detect_outliers(patients),
    )


def compute_all_missing_mask(values: pl.DataFrame, patient_count: int) -> Bools:
    """Return a mask of shape (patient_count,) that is true where every value of the patient is missing."""
    mask = np.full(patient_count, all(column.has_nulls() for column in values))
    for column in values:
        if not mask.any():
            break
        mask &= column.is_null().to_numpy()
    return mask


def build_outcome_risks(
    outcome: Outcome, target: Target, prediction: Prediction, labels: Ints, all_missing: Bools
) -> OutcomeRisks:
    """Return the risks to serve: 1 or 0 where `labels` is known, and otherwise `prediction`.

    A patient in `all_missing` gets the base rates, because imputed features would describe an average patient.
    """
    is_known = labels != UNKNOWN_LABEL
    risks = prediction.risks.copy()
    risks[all_missing] = target.base_rates
    risks[is_known] = encode_one_hot(labels[is_known], target.level_count)
    return OutcomeRisks(outcome, risks, np.where(is_known, 0, np.where(prediction.informed_mask & ~all_missing, 1, 2)))


def apply_outcome_settings(schema: Schema, settings: CohortSettings) -> Schema:
    """Return `schema` with each outcome's adverse level, horizon and prevalence.

    `settings` can be newer than `schema`. A level that only a pending build has is ignored.
    """
    outcomes = [
        outcome.model_copy(update=dict(settings.get_outcome_settings(outcome.name).restrict_to_levels(outcome.levels)))
        for outcome in schema.outcomes
    ]
    return schema.model_copy(update={"outcomes": outcomes})


def encode_feature_matrix(schema: Schema, values: pl.DataFrame, patient_count: int) -> Floats:
    """Return the features, of shape (patient_count, features). With no column, the second dimension is 0."""
    return encode_features(schema, values) if schema.columns else np.empty((patient_count, 0))


def build_training_data(dataset: Dataset, settings: CohortSettings) -> TrainingData:
    """Return the encoded features, a target for each outcome, and the groups of `dataset`."""
    targets = tuple(
        Target(labels, len(outcome.levels), settings.get_outcome_settings(outcome.name).get_prevalences(outcome.levels))
        for outcome, labels in zip(dataset.schema.outcomes, dataset.labels.T, strict=True)
    )
    return TrainingData(
        encode_feature_matrix(dataset.schema, dataset.values, len(dataset.ids)), targets, dataset.groups
    )
