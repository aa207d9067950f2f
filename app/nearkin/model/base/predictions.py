"""The samples that an `Inference` accepts, and the results that it returns for each target."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.core.types import Bools, Floats, Ints


@dataclass(frozen=True)
class ExternalSamples:
    """Patients outside the cohort, each with reconstruction weights over its nearest cohort patients."""

    features: Floats  # (sample_count, feature_count)
    neighbors: Ints  # (sample_count, neighbor_count)
    weights: Floats  # (sample_count, neighbor_count)


type Samples = Ints | slice | ExternalSamples  # row indices of the cohort, or patients outside it

ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Prediction:
    """Predicted risks of one target. The caller replaces those of patients whose outcome is known."""

    risks: Floats  # (sample_count, level_count); each row sums to 1
    informed_mask: Bools  # (sample_count,); False where the risks are only the base rates


@dataclass(frozen=True)
class PredictionInterval:
    """Approximate credible intervals for the risks of one target."""

    lower: Floats  # (sample_count, level_count)
    upper: Floats  # (sample_count, level_count)
    effective_sample_size: Floats  # (sample_count,): the size of a binomial sample that gives the same precision


@dataclass(frozen=True)
class RiskAdjustments:
    """How much each local term changes the risks of one target: the largest absolute change over the levels."""

    from_orderings: Floats  # (sample_count,): from the orderings that displayed the patient
    from_neighbors: Floats  # (sample_count,): from the neighbors' residuals


@dataclass(frozen=True)
class Explanation:
    """One patient's risks of one target, as the effects of the answers are added. Risks have shape (level_count,)."""

    baseline_risks: Floats  # without any answer
    feature_risks: Floats  # with the feature effects learned from all answers
    ordering_risks: Floats  # also with the orderings that displayed this patient
    risks: Floats  # also with the answers' effect through the neighbors in S: the reported risks
    contributions: Floats  # (feature_group_count, level_count): the risk, less the risk with that group at its mean
    similar_patients: Ints  # labeled rows, nearest first, in a distance weighted by feature effects

    @classmethod
    def from_neighbor_effect(cls, baseline_risks: Floats, risks: Floats) -> Self:
        """Attribute the whole change from `baseline_risks` to the neighbors, with no feature contributions."""
        no_contributions, no_patients = np.empty((0, len(risks))), np.empty(0, dtype=np.int64)
        return cls(baseline_risks, baseline_risks, baseline_risks, risks, no_contributions, no_patients)
