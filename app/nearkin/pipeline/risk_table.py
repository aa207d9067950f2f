"""Risks in the form that is served: each with its description, its basis and its uncertainty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import TypedDict

from nearkin.core.types import Bools, Floats, Ints
from nearkin.model.base.predictions import PredictionInterval
from nearkin.tables.schema.schema import Outcome


class RiskBasis(StrEnum):
    """The source of a risk: a recorded outcome, the model, or the outcome's base rate."""

    known = "known"
    predicted = "predicted"
    base_rate = "base rate"


BASES = list(RiskBasis)
_BASIS_NAMES = pl.Series([basis.value for basis in BASES])


class LevelRisk(TypedDict):
    """The risk of one level of one outcome. The last four fields are null unless the full method predicted it."""

    outcome: str
    level: str
    risk: float
    basis: RiskBasis
    adverse: Annotated[bool | None, Field(description="Null until an admin says which level is adverse.")]
    meaning: str
    lower: Annotated[float | None, Field(description="With `upper`, an 80% interval for the risk.")]
    upper: float | None
    evidence: Annotated[float | None, Field(description="The risk's effective sample size, in patients.")]
    unusual: Annotated[bool | None, Field(description="The patient is unlike anyone in the cohort.")]


@dataclass(frozen=True)
class OutcomeRisks:
    """The risks of one outcome for some patients."""

    outcome: Outcome
    risks: Floats  # patients × levels
    bases: Ints  # patients: an index into BASES

    @property
    def basis(self) -> pl.Series:
        """The name of each patient's basis."""
        return _BASIS_NAMES.gather(self.bases)


@dataclass(frozen=True)
class Uncertainty:
    """The prediction intervals and outlier flags of some patients. Either is None if the method has none."""

    intervals: list[PredictionInterval] | None  # one for each outcome
    is_outlier: Bools | None


@dataclass(frozen=True)
class RiskTable:
    """The risks of every outcome for some patients. Their uncertainty is expensive, so it is computed on demand."""

    outcomes: list[OutcomeRisks]
    get_uncertainty: Callable[[], Uncertainty] | None

    def group_by_patient(self) -> list[list[LevelRisk]]:
        """Return a list for each patient, with the risk of each level of each outcome."""
        columns = [np.where(np.isnan(array), np.array(None), array).tolist() for array in self._compute_value_arrays()]
        return [
            [
                LevelRisk(
                    outcome=outcome,
                    level=level,
                    risk=risk,
                    basis=BASES[basis],
                    adverse=adverse,
                    meaning=description,
                    lower=lower,
                    upper=upper,
                    evidence=evidence,
                    unusual=None if is_outlier is None else bool(is_outlier),
                )
                for (outcome, level, adverse, description), risk, basis, lower, upper, evidence, is_outlier in zip(
                    self._levels, *patient, strict=True
                )
            ]
            for patient in zip(*columns, strict=True)
        ]

    def to_frame(self, ids: Sequence[str]) -> pl.DataFrame:
        """Return a row for each level of each outcome of each patient: `patient_id`, then the fields of `LevelRisk`."""
        risks, bases, lower, upper, evidence, is_outlier = (
            pl.Series(array.ravel(), nan_to_null=True) for array in self._compute_value_arrays()
        )
        patient_indices, level_indices = np.divmod(np.arange(len(risks)), len(self._levels))
        outcome, level, adverse, description = (
            pl.Series(values, dtype=kind).gather(level_indices)
            for values, kind in zip(
                zip(*self._levels, strict=True), (pl.String, pl.String, pl.Boolean, pl.String), strict=True
            )
        )
        cells = (outcome, level, risks, _BASIS_NAMES.gather(bases), adverse, description, lower, upper, evidence)
        columns = dict(zip(LevelRisk.__annotations__, (*cells, is_outlier.cast(pl.Boolean)), strict=True))
        return pl.DataFrame({"patient_id": pl.Series(ids, dtype=pl.String).gather(patient_indices), **columns})

    def _compute_value_arrays(self) -> list[NDArray[Any]]:
        """Return risk, basis, lower, upper, evidence and unusual, each of shape (patients, levels of all outcomes)."""
        outcome_indices = [index for index, risks in enumerate(self.outcomes) for _ in risks.outcome.levels]
        risks = np.hstack([outcome.risks for outcome in self.outcomes])
        bases = np.column_stack([outcome.bases for outcome in self.outcomes])[:, outcome_indices]
        arrays = np.full((4, *risks.shape), np.nan)
        is_predicted = bases == BASES.index(RiskBasis.predicted)
        if self.get_uncertainty and is_predicted.any():
            uncertainty = self.get_uncertainty()
            if (intervals := uncertainty.intervals) is not None:
                arrays[0] = np.hstack([interval.lower for interval in intervals])
                arrays[1] = np.hstack([interval.upper for interval in intervals])
                sample_sizes = np.column_stack([interval.effective_sample_size for interval in intervals])
                arrays[2] = sample_sizes[:, outcome_indices].round(1)
            if uncertainty.is_outlier is not None:
                arrays[3] = uncertainty.is_outlier[:, None]
            arrays[:, ~is_predicted] = np.nan
        return [risks, bases, *arrays]

    @cached_property
    def _levels(self) -> list[tuple[str, str, bool | None, str]]:
        """The outcome, name, adverse flag and description of each level of each outcome."""
        return [
            (
                outcome.name,
                level,
                outcome.adverse == level if outcome.adverse else None,
                format_risk_description(outcome, level),
            )
            for outcome in (risks.outcome for risks in self.outcomes)
            for level in outcome.levels
        ]


def format_risk_description(outcome: Outcome, level: str) -> str:
    """Return the risk's `meaning`, such as "Probability that death is yes within 5 years"."""
    horizon = f" {outcome.horizon_phrase}" if outcome.horizon_phrase else ""
    return f"Probability that {outcome.name} is {level}{horizon}"
