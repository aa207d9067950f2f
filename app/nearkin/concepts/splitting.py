"""The split of labeled patients into training, tuning (validation) and held-out (test) sets."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.concepts.arrays import Ints
from nearkin.core.types import Bools

TRAINING, TUNING, HELD_OUT = range(3)
_ASSIGNMENT_CYCLE = np.array([TRAINING, TUNING, HELD_OUT, TRAINING])


@dataclass(frozen=True)
class DataSplit:
    """Three disjoint masks (patient_count,), with about 50%, 25% and 25% of the labeled patients.

    `held_out` keeps one random row per person, since its confidence intervals assume independent rows.
    """

    training: Bools
    tuning: Bools
    held_out: Bools

    @classmethod
    def draw_split(cls, labeled_mask: Bools, cases: Bools, group_ids: Ints, seed: int) -> Self:
        """Return a random split of `labeled_mask`, stratified by `cases` and grouped by `group_ids`."""
        _, group_indices = np.unique(group_ids, return_inverse=True)
        case_counts, labeled_counts = (
            np.bincount(group_indices, cases & labeled_mask),
            np.bincount(group_indices, labeled_mask),
        )
        rng = np.random.default_rng(seed)
        order = np.lexsort((rng.random(len(case_counts)), labeled_counts == 0, -case_counts))
        assignments = np.empty(len(order), dtype=int)
        assignments[order] = np.resize(_ASSIGNMENT_CYCLE, len(order))
        training, tuning, held_out = (
            labeled_mask & (assignments[group_indices] == subset) for subset in (TRAINING, TUNING, HELD_OUT)
        )
        rows = rng.permutation(np.flatnonzero(held_out))
        held_out[np.delete(rows, np.unique(group_indices[rows], return_index=True)[1])] = False
        return cls(training, tuning, held_out)

    @property
    def used_for_selection(self) -> Bools:
        """The mask of the training and tuning patients, whose outcomes influence which rules are learned."""
        return self.training | self.tuning
