"""Comparison of the risks at two model versions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from nearkin.core.types import Ints
from nearkin.db.models.accounts import Account
from nearkin.pipeline.prediction import RiskPredictor
from nearkin.pipeline.risk_table import BASES, OutcomeRisks, RiskBasis, format_risk_description
from nearkin.services import audit
from nearkin.services.cohorts import versions
from nearkin.services.context import AppContext
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.parsing.outcomes import get_level_of_interest

NOTABLE_CHANGE_THRESHOLD = 0.1  # absolute change in risk from which a patient counts as `notable`
MIN_LISTED_CHANGE = 0.001  # absolute change in risk below which a patient is omitted from `largest`
MAX_LISTED_PATIENTS = 10  # length limit of `edits` and `largest`
MAX_PLOTTED_PATIENTS = 1500  # length limit of `sample`


class PatientRiskChange(BaseModel):
    """One patient's risk in each version."""

    patient_id: str
    before: float
    after: float


class OutcomeEdit(BaseModel):
    """A patient's recorded level in each version. Null is unknown."""

    patient_id: str
    before: str | None
    after: str | None


class OutcomeChange(BaseModel):
    """Risk changes among the patients whose outcome both versions predict.

    `level` is the adverse level, or else the level whose risks changed most.
    """

    outcome: str
    level: str
    meaning: str
    patients: int
    newly_known: int = Field(description="Patients excluded because only the later version records their outcome.")
    corrected: int = Field(description="Patients excluded because the versions record different levels.")
    cleared: int = Field(description="Patients excluded because only the earlier version records their outcome.")
    edits: list[OutcomeEdit] = Field(
        description=f"Up to {MAX_LISTED_PATIENTS}: corrected, then cleared, then newly known."
    )
    mean_change: float = Field(description="The mean absolute change in risk.")
    notable: int = Field(description=f"Patients whose risk changed by {NOTABLE_CHANGE_THRESHOLD} or more.")
    reclassified: int = Field(description="Patients whose most probable level changed.")
    largest: list[PatientRiskChange]
    sample: list[tuple[float, float]] = Field(description="Risks before and after, for a scatter plot.")


class VersionComparison(BaseModel):
    """The differences in answers, patients, outcomes and risks between two model versions."""

    before: int
    after: int
    answers_added: int
    answers_removed: int
    patients_added: int
    patients_removed: int
    outcomes_added: list[str] = Field(description="Outcome columns that only the later version has.")
    outcomes_removed: list[str] = Field(description="Outcome columns that only the earlier version has.")
    outcomes: list[OutcomeChange]


@dataclass(frozen=True)
class _CommonPatients:
    """The ids of the patients in both versions, and their row positions in each."""

    ids: list[str]
    old_positions: list[int]
    new_positions: list[int]


def compare_versions(
    context: AppContext, admin: Account, cohort_id: str, old_version: int, new_version: int | None
) -> VersionComparison:
    """Return the differences from `old_version` to `new_version`, which is the latest if None."""
    (old_patients, old_predictor, old_answers), (new_patients, new_predictor, new_answers) = (
        _load_version(context, cohort_id, versions.resolve_version(context, admin, cohort_id, version))
        for version in (old_version, new_version)
    )
    audit.update_audit_record(version=new_predictor.version, detail=f"against {old_version}")
    old_position_by_key = old_patients.position_by_key
    new_positions = [position for position, key in enumerate(new_patients.keys) if key in old_position_by_key]
    ids, keys = new_patients.dataset.ids, new_patients.keys
    common_patients = _CommonPatients(
        [ids[index] for index in new_positions],
        [old_position_by_key[keys[index]] for index in new_positions],
        new_positions,
    )
    old_risks_by_outcome = {risks.outcome.name: risks for risks in old_predictor.cohort_risks.outcomes}
    new_names = [outcome.name for outcome in new_predictor.schema.outcomes]
    return VersionComparison(
        before=old_predictor.version,
        after=new_predictor.version,
        answers_added=len(new_answers - old_answers),
        answers_removed=len(old_answers - new_answers),
        patients_added=len(keys) - len(new_positions),
        patients_removed=len(old_position_by_key) - len(new_positions),
        outcomes_added=[name for name in new_names if name not in old_risks_by_outcome],
        outcomes_removed=[name for name in old_risks_by_outcome if name not in new_names],
        outcomes=[
            _compare_outcome(old_risks_by_outcome[risks.outcome.name], risks, labels, common_patients)
            for risks, labels in zip(new_predictor.cohort_risks.outcomes, new_predictor.dataset.labels.T, strict=True)
            if risks.outcome.name in old_risks_by_outcome
        ],
    )


def _load_version(
    context: AppContext, cohort_id: str, version: int | None
) -> tuple[CohortPatients, RiskPredictor, set[int]]:
    with versions.read_state(context, cohort_id, version) as state:
        return state.patients, state.get_predictor(), set(state.model.orderings)


def _get_recorded_levels(risks: OutcomeRisks, positions: list[int]) -> NDArray[np.object_]:
    """Return the name of each patient's recorded level, or None. Level indices can differ between versions."""
    names: NDArray[np.object_] = np.array(risks.outcome.levels, dtype=object)[risks.risks[positions].argmax(axis=1)]
    names[risks.bases[positions] != BASES.index(RiskBasis.known)] = None
    return names


def _compare_outcome(
    old_risks: OutcomeRisks, new_risks: OutcomeRisks, new_labels: Ints, common_patients: _CommonPatients
) -> OutcomeChange:
    levels = new_risks.outcome.levels
    old_levels, new_levels = (
        _get_recorded_levels(old_risks, common_patients.old_positions),
        _get_recorded_levels(new_risks, common_patients.new_positions),
    )
    was_known, is_known = old_levels.astype(bool), new_levels.astype(bool)
    corrected_rows = np.flatnonzero(was_known & is_known & (old_levels != new_levels))
    cleared_rows, newly_known_rows = np.flatnonzero(was_known & ~is_known), np.flatnonzero(is_known & ~was_known)
    predicted_rows = np.flatnonzero(~was_known & ~is_known)
    risks_after = new_risks.risks[common_patients.new_positions][predicted_rows]
    risks_before = np.zeros_like(risks_after)  # a level absent from the earlier version has risk 0
    for column, level in enumerate(old_risks.outcome.levels):
        if level in levels:
            risks_before[:, levels.index(level)] = old_risks.risks[common_patients.old_positions, column][
                predicted_rows
            ]

    absolute_changes = np.abs(risks_after - risks_before)
    level_index, total_changes = get_level_of_interest(new_risks.outcome, new_labels), absolute_changes.sum(axis=0)
    # The two levels of a binary outcome change equally, so a tolerance keeps rounding from choosing between them.
    if not new_risks.outcome.adverse and total_changes.max() > total_changes[level_index] + 1e-6:
        level_index = int(total_changes.argmax())
    level_changes = absolute_changes[:, level_index]
    pairs = np.column_stack([risks_before[:, level_index], risks_after[:, level_index]])
    order = np.argsort(-level_changes, kind="stable")
    plotted_rows = order[
        np.unique(np.linspace(0, len(level_changes) - 1, min(len(level_changes), MAX_PLOTTED_PATIENTS), dtype=int))
    ]
    return OutcomeChange(
        outcome=new_risks.outcome.name,
        level=levels[level_index],
        meaning=format_risk_description(new_risks.outcome, levels[level_index]),
        patients=len(predicted_rows),
        newly_known=len(newly_known_rows),
        corrected=len(corrected_rows),
        cleared=len(cleared_rows),
        edits=[
            OutcomeEdit(patient_id=common_patients.ids[row], before=old_levels[row], after=new_levels[row])
            for row in np.concatenate([corrected_rows, cleared_rows, newly_known_rows])[:MAX_LISTED_PATIENTS]
        ],
        mean_change=float(level_changes.mean()) if len(level_changes) else 0,
        notable=int(np.sum(level_changes >= NOTABLE_CHANGE_THRESHOLD)),
        reclassified=int(np.sum(risks_before.argmax(axis=1) != risks_after.argmax(axis=1))),
        largest=[
            PatientRiskChange(
                patient_id=common_patients.ids[predicted_rows[row]], before=pairs[row, 0], after=pairs[row, 1]
            )
            for row in order[:MAX_LISTED_PATIENTS]
            if level_changes[row] >= MIN_LISTED_CHANGE
        ],
        sample=pairs[plotted_rows].round(4).tolist(),
    )
