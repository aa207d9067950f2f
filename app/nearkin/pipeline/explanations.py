"""Explanations of a patient's risks: feature contributions, the effect of answers, and similar patients."""

from collections.abc import Mapping
from datetime import date

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from nearkin.core.types import UNKNOWN_LABEL, Floats, Ints
from nearkin.model.base.predictions import ExternalSamples
from nearkin.pipeline.prediction import RiskPredictor
from nearkin.pipeline.risk_table import LevelRisk, RiskBasis
from nearkin.tables.parsing.feature_encoding import get_feature_column_indices
from nearkin.tables.parsing.outcomes import get_level_of_interest
from nearkin.tables.parsing.scoring_input import Flag, read_patients
from nearkin.tables.schema.schema import Column

MAX_CONTRIBUTIONS = 8  # the number of columns listed for each outcome
MIN_EFFECT = 0.0005  # a smaller change of probability is not listed

FeatureValue = float | date | str | None


class SimilarPatient(BaseModel):
    """A patient of the cohort who is similar to the one explained."""

    id: str
    outcomes: dict[str, str | None] = Field(description="The known level of each outcome, or null.")
    weight: float | None = Field(None, description="The neighbour's weight in the patient's row of S.")


class FeatureContribution(BaseModel):
    """The effect of one column's value on a risk."""

    column: str
    label: str
    unit: str | None
    value: FeatureValue = Field(
        description="Null if it is missing, or if it is a stored value and the caller is a client."
    )
    mean: float | None = Field(description="The cohort's mean, for a numeric column.")
    effect: float = Field(description="The risk minus the risk had this value been typical of the cohort.")


class RiskDecomposition(BaseModel):
    """The risk without answers and the three changes that answers made. The four sum to the risk."""

    without_answers: float
    from_findings: float = Field(description="The change from the feature effects that all answers taught.")
    from_orderings: float = Field(description="The change from the orderings that showed this patient.")
    from_neighbors: float = Field(description="The change from answers' effects on S and on the neighbours' risks.")


class OutcomeExplanation(BaseModel):
    """The explanation of one predicted outcome's adverse level: by default 'yes' or a synonym, else the rarest."""

    outcome: str
    level: str
    risk: float
    base_rate: float
    answers: RiskDecomposition
    findings: list[FeatureContribution] = Field(
        description="The largest absolute effects first. Empty under the paper's method."
    )
    similar_known: list[SimilarPatient] = Field(
        description="Patients with a known outcome, the most similar in those columns first."
    )


class PatientExplanation(BaseModel):
    """A patient's risks, with an explanation of each predicted outcome."""

    model_version: int
    risks: list[LevelRisk]
    flags: list[Flag]
    reasons: list[OutcomeExplanation]
    neighbors: list[SimilarPatient] = Field(description="The patient's row of S, by decreasing weight.")
    redacted: bool = Field(
        False, description="True for a client: `neighbors` and `similar_known` are empty, and stored values are null."
    )


def redact_explanation(explanation: PatientExplanation, *, keep_values: bool) -> PatientExplanation:
    """Return a copy without other patients. Set `keep_values` only if the caller supplied the feature values."""
    redacted_copy = explanation.model_copy(update={"neighbors": [], "redacted": True}, deep=True)
    for outcome_explanation in redacted_copy.reasons:
        outcome_explanation.similar_known = []
        if not keep_values:
            for contribution in outcome_explanation.findings:
                contribution.value = None
    return redacted_copy


def explain_cohort_patient(predictor: RiskPredictor, position: int) -> PatientExplanation:
    """Return the explanation of the risks of the patient at row `position`."""
    [risks] = predictor.get_patient_risks([position])
    neighbors = _list_weighted_neighbors(
        predictor, predictor.model.graph.neighbors[position], predictor.weights[position]
    )
    explanations = _explain_outcomes(predictor, position, predictor.dataset.values.slice(position, 1), risks)
    return PatientExplanation(
        model_version=predictor.version, risks=risks, flags=[], reasons=explanations, neighbors=neighbors
    )


def explain_external_sample(predictor: RiskPredictor, record: Mapping[str, object]) -> PatientExplanation:
    """Return the explanation of the risks of a patient outside the cohort. Raise InputError if `record` is invalid."""
    values, [flags] = read_patients(predictor.schema, [record])
    external_sample, risk_table = predictor.predict_external_samples(values, 1)
    [risks] = risk_table.group_by_patient()
    neighbors = _list_weighted_neighbors(predictor, external_sample.neighbors[0], external_sample.weights[0])
    explanations = _explain_outcomes(predictor, external_sample, values, risks)
    return PatientExplanation(
        model_version=predictor.version, risks=risks, flags=flags, reasons=explanations, neighbors=neighbors
    )


def _explain_outcomes(
    predictor: RiskPredictor, patient: int | ExternalSamples, values: pl.DataFrame, risks: list[LevelRisk]
) -> list[OutcomeExplanation]:
    predicted_outcomes = {risk["outcome"] for risk in risks if risk["basis"] == RiskBasis.predicted}
    if not predicted_outcomes:
        return []
    schema, results = predictor.schema, []
    explanations = predictor.inference.explain_sample(patient, get_feature_column_indices(schema))
    targets, label_columns = predictor.model.training_data.targets, predictor.dataset.labels.T
    for outcome, target, labels, explanation in zip(schema.outcomes, targets, label_columns, explanations, strict=True):
        if outcome.name not in predicted_outcomes:
            continue
        level = get_level_of_interest(outcome, labels)
        stages = [
            0,
            *(
                stage[level]
                for stage in (
                    explanation.baseline_risks,
                    explanation.feature_risks,
                    explanation.ordering_risks,
                    explanation.risks,
                )
            ),
        ]
        effects = explanation.contributions[:, level]
        top_indices = [
            index for index in np.argsort(-abs(effects))[:MAX_CONTRIBUTIONS] if abs(effects[index]) >= MIN_EFFECT
        ]
        results.append(
            OutcomeExplanation(
                outcome=outcome.name,
                level=outcome.levels[level],
                risk=explanation.risks[level],
                base_rate=target.base_rates[level],
                answers=RiskDecomposition(**dict(zip(RiskDecomposition.model_fields, np.diff(stages), strict=True))),
                findings=[_build_contribution(schema.columns[index], values, effects[index]) for index in top_indices],
                similar_known=[
                    _build_similar_patient(predictor, position) for position in explanation.similar_patients
                ],
            )
        )
    return results


def _build_contribution(column: Column, values: pl.DataFrame, effect: float) -> FeatureContribution:
    return FeatureContribution(
        column=column.name,
        label=column.label,
        unit=column.unit,
        value=values.get_column(column.name)[0],
        mean=column.mean if column.kind == "number" and not column.binary else None,
        effect=effect,
    )


def _list_weighted_neighbors(predictor: RiskPredictor, neighbors: Ints, weights: Floats) -> list[SimilarPatient]:
    return [
        _build_similar_patient(predictor, neighbors[index], weights[index])
        for index in np.argsort(-weights, kind="stable")
    ]


def _build_similar_patient(predictor: RiskPredictor, position: int, weight: float | None = None) -> SimilarPatient:
    outcome_labels = zip(predictor.schema.outcomes, predictor.dataset.labels[position], strict=True)
    outcomes = {
        outcome.name: None if label == UNKNOWN_LABEL else outcome.levels[label] for outcome, label in outcome_labels
    }
    return SimilarPatient(id=predictor.dataset.ids[position], outcomes=outcomes, weight=weight)
