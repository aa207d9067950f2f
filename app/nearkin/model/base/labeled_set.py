"""The labeled training rows, assigned to folds so that each has an out-of-fold prediction."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearkin.core.types import UNKNOWN_LABEL, Floats, Ints
from nearkin.model.folds import assign_folds
from nearkin.model.serialization import StorageKey

FOLD_COUNT = 8  # cross-validation folds of every learner and of the sampler
MAX_LABELED_COUNT = 8000  # bounds the cost of a fit in a large cohort


@dataclass(frozen=True)
class LabeledSet:
    """At most MAX_LABELED_COUNT labeled rows of one target, sorted by level."""

    patients: Annotated[Ints, StorageKey("patients")]  # (m,): row indices
    labels: Annotated[Ints, StorageKey("labels")]  # (m,)
    folds: Annotated[Ints, StorageKey("folds")]  # (m,)
    rates: Annotated[Floats, StorageKey("rates")]  # (levels,): each level's fraction of these rows, never zero


def compute_level_fractions(labels: Ints, level_count: int) -> Floats:
    """Return each level's fraction of the known `labels`, shape (levels,).

    An unobserved level gets a pseudocount of 0.5.
    """
    counts = np.maximum(np.bincount(labels[labels != UNKNOWN_LABEL], minlength=level_count), 0.5)
    return np.asarray(counts / counts.sum())


def build_labeled_set(labels: Ints, level_count: int, groups: Ints | None, rng: np.random.Generator) -> LabeledSet:
    """Return the labeled rows with their folds.

    Above MAX_LABELED_COUNT, the most frequent levels are undersampled, since a row of a rare level is more informative.
    """
    patients, folds = assign_folds(labels, groups, FOLD_COUNT, rng)
    index_in_level = np.arange(len(patients)) - np.searchsorted(labels[patients], labels[patients])
    selected_indices = np.sort(np.argsort(index_in_level, kind="stable")[:MAX_LABELED_COUNT])
    selected_labels = labels[patients[selected_indices]]
    return LabeledSet(
        patients[selected_indices],
        selected_labels,
        folds[selected_indices],
        compute_level_fractions(selected_labels, level_count),
    )
