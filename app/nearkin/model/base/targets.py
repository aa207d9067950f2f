"""Prediction targets and the training data that holds them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearkin.core.types import UNKNOWN_LABEL, Bools, Floats, Ints
from nearkin.model.base.labeled_set import compute_level_fractions
from nearkin.model.graph.propagation import compute_base_rates


@dataclass(frozen=True)
class Target:
    """One categorical outcome, observed for some patients."""

    labels: Ints  # (patient_count,): level index, or UNKNOWN_LABEL
    level_count: int
    prevalence: Floats | None = None  # (level_count,): population fractions, if the cohort was sampled by outcome

    @cached_property
    def labeled_count(self) -> int:
        """The number of patients whose outcome is known."""
        return int(np.count_nonzero(self.labels != UNKNOWN_LABEL))

    @cached_property
    def level_fractions(self) -> Floats:
        """Each level's fraction of the known outcomes, shape (level_count,), never zero."""
        return compute_level_fractions(self.labels, self.level_count)

    @cached_property
    def odds_factors(self) -> Floats:
        """The factors, shape (level_count,), that convert cohort odds to population odds (prior correction).

        By Bayes' rule, outcome-dependent sampling multiplies every patient's odds by the same factors.
        """
        return (
            np.ones(self.level_count)
            if self.prevalence is None
            else np.maximum(self.prevalence, 1e-12) / self.level_fractions
        )

    @cached_property
    def base_rates(self) -> Floats:
        """The marginal risks, shape (level_count,): `prevalence` if it is set, else the observed rates."""
        return compute_base_rates(self.labels, self.level_count) if self.prevalence is None else self.prevalence


@dataclass(frozen=True)
class TrainingData:
    """The encoded features and the targets of a cohort, one row for each patient."""

    features: Floats  # (patient_count, feature_count)
    targets: tuple[Target, ...]
    # (patient_count,): rows with the same id are one person. They are never neighbors, and share a fold.
    groups: Ints | None = None
    # (patient_count,): rows whose labels were used in feature selection, and so are excluded from test folds.
    used_for_selection: Bools | None = None
