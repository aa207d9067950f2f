"""Stratified group k-fold assignment for cross-validation."""

import numpy as np

from nearkin.core.types import UNKNOWN_LABEL, Ints


def assign_folds(labels: Ints, groups: Ints | None, fold_count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the labeled rows, sorted by level and shuffled within it, and the fold of each, both of shape (m,).

    Folds are stratified by level. Rows with the same value in `groups`, shape (n,), share a fold.
    """
    patients = rng.permutation(np.flatnonzero(labels != UNKNOWN_LABEL))
    patients = patients[np.argsort(labels[patients], kind="stable")]
    if groups is None:
        return patients, np.arange(len(patients)) % fold_count
    _, first_indices, group_indices = np.unique(groups[patients], return_index=True, return_inverse=True)
    return patients, np.argsort(np.argsort(first_indices))[group_indices] % fold_count
