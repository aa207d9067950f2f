"""Counting set cover, which selects the neighborhood for the next question."""

from functools import partial

import numpy as np

from nearkin.core.parallel import map_in_threads
from nearkin.core.types import Bools, Floats, Ints

COVER_COUNT = 40  # randomized greedy covers that are counted


def count_covers(neighbors: Ints, rng: np.random.Generator) -> Ints:
    """Return how many of COVER_COUNT randomized greedy set covers contain each patient's neighborhood, shape (n,)."""
    patient_count = len(neighbors)
    sets = np.asfortranarray(np.column_stack([np.arange(patient_count), neighbors]))  # read by columns
    covers = map_in_threads(
        partial(compute_greedy_cover, sets), (rng.permutation(patient_count) for _ in range(COVER_COUNT))
    )
    return np.asarray(np.sum(list(covers), axis=0, dtype=np.int64))


def compute_greedy_cover(sets: Ints, priorities: Ints) -> Bools:
    """Return the mask, shape (n,), of the `sets` in a greedy set cover. Among equal gains the lowest priority value
    wins.

    `sets` has shape (n, set_size), over n elements. Selecting one set at a time would cost a Python step for each.
    Among the sets of maximal gain, one that has the lowest priority value at each of its uncovered elements is
    unaffected by any earlier selection, so all such sets are selected at once.
    """
    patient_count, set_size = sets.shape
    selected_mask = np.zeros(patient_count, dtype=bool)
    uncovered_mask = np.ones(patient_count, dtype=bool)
    for gain in range(set_size, 0, -1):
        gains = sum(
            (uncovered_mask.take(column).view(np.uint8) for column in sets.T), np.zeros(patient_count, np.uint8)
        )
        candidates = np.flatnonzero(gains == gain)
        members = sets[candidates]
        members = members[uncovered_mask.take(members)].reshape(-1, gain).T.copy()
        min_priorities = np.empty(patient_count, dtype=np.int64)
        while len(candidates):
            candidate_priorities = priorities.take(candidates)
            min_priorities[members] = patient_count
            for column in members:
                np.minimum.at(min_priorities, column, candidate_priorities)
            winner_mask = min_priorities.take(members).min(axis=0) == candidate_priorities
            selected_mask[candidates[winner_mask]] = True
            uncovered_mask[members.compress(winner_mask, axis=1)] = False
            unaffected_mask = uncovered_mask.take(members).all(axis=0)
            candidates, members = candidates[unaffected_mask], members.compress(unaffected_mask, axis=1)
    return selected_mask


def select_neighborhood(cover_counts: Floats | Ints, weights: Floats, available: Bools) -> int | None:
    """Return the available patient with the highest cover count × weight, or None.

    Patients with a count of 0 come last, by weight.
    """
    for candidate_mask, scores in ((available & (cover_counts > 0), cover_counts * weights), (available, weights)):
        if candidate_mask.any():
            return int(np.where(candidate_mask, scores, -np.inf).argmax())
    return None
