"""The explanation of one risk as data frames, for the Python API."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from nearkin.pipeline.explanations import PatientExplanation, SimilarPatient
from nearkin.pipeline.frames import DataFrame, FrameLibrary, export_frame


@dataclass(frozen=True)
class RiskExplanation:
    """The explanation of one patient's risk of one level. All risks and effects are probabilities.

    Unless `basis` is `predicted`, `contributions`, `answer_effects` and `similar_patients` are empty.

    Attributes:
        level: The adverse class; by default the affirmative one of two classes, and otherwise the rarest.
        risk: The probability of `level`.
        basis: `known`, `predicted` or `base rate`.
        base_rate: The risk of a patient with no recorded value.
        contributions: The columns with the largest effects (`column`, `value`, `effect`). An effect is the risk minus
            the risk had the value been typical of the cohort.
        answer_effects: The risk without answers and the three changes that answers made. They sum to `risk`.
        similar_patients: The most similar patients with a known outcome (`patient_id`, `outcome`).
        neighbors: The patient's neighbors in the graph, by decreasing weight (`patient_id`, `outcome`, `weight`).
        flags: Reasons to doubt the risk of a new patient, such as a value that is out of range.
    """

    level: Any
    risk: float
    basis: str
    base_rate: float
    contributions: DataFrame
    answer_effects: dict[str, float]
    similar_patients: DataFrame
    neighbors: DataFrame
    flags: list[str]


def convert_explanation(
    explanation: PatientExplanation,
    level_index: int,
    base_rate: float,
    patient_ids: pl.Series,
    level_labels: pl.Series,
    library: FrameLibrary,
) -> RiskExplanation:
    """Return `explanation`, whose patient ids are row numbers, in the caller's ids, labels and data frame library."""
    levels = [risk["level"] for risk in explanation.risks]

    def build_patient_frame(patients: list[SimilarPatient]) -> pl.DataFrame:
        known_levels = [next(iter(patient.outcomes.values())) for patient in patients]
        level_indices = [None if level is None else levels.index(level) for level in known_levels]
        return pl.DataFrame(
            {
                "patient_id": patient_ids.gather(pl.Series([int(patient.id) for patient in patients], dtype=pl.Int64)),
                "outcome": level_labels.gather(pl.Series(level_indices, dtype=pl.Int64)),
                "weight": pl.Series([patient.weight for patient in patients], dtype=pl.Float64),
            }
        )

    reason = explanation.reasons[0] if explanation.reasons else None
    contributions = [
        (contribution.column, None if contribution.value is None else str(contribution.value), contribution.effect)
        for contribution in (reason.findings if reason else [])
    ]
    contribution_schema = pl.Schema({"column": pl.String, "value": pl.String, "effect": pl.Float64})
    similar_patients = build_patient_frame(reason.similar_known if reason else []).drop("weight")
    return RiskExplanation(
        level=level_labels[level_index],
        risk=explanation.risks[level_index]["risk"],
        basis=explanation.risks[level_index]["basis"].value,
        base_rate=base_rate,
        contributions=export_frame(pl.DataFrame(contributions, schema=contribution_schema, orient="row"), library),
        answer_effects=reason.answers.model_dump() if reason else {},
        similar_patients=export_frame(similar_patients, library),
        neighbors=export_frame(build_patient_frame(explanation.neighbors), library),
        flags=[flag.message for flag in explanation.flags],
    )
