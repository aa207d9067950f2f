"""Annotators' orderings, and the pairwise constraints that they put on a row of S."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from nearkin.core.types import Ints


@dataclass(frozen=True)
class Ordering:
    """One answer: a partial ranking with ties of a query patient's neighbors. Patients are row indices.

    `displayed_patients` is in display order. In `tiers` the most similar come first, patients in one tier are tied, and
    a displayed patient who is in no tier is unranked.
    """

    annotator_id: int
    patient: int
    displayed_patients: tuple[int, ...]
    tiers: tuple[tuple[int, ...], ...]

    def iter_pairs(self) -> Iterator[tuple[int, int]]:
        """Yield every pair (a, b) of patients with a ranked above b."""
        for higher_tier, lower_tier in combinations(self.tiers, 2):
            yield from product(higher_tier, lower_tier)


def find_connected_orderings(
    changed_orderings: Iterable[Ordering], candidates: Sequence[Ordering]
) -> tuple[list[Ordering], set[int]]:
    """Return the `candidates` that are connected to `changed_orderings` through shared patients, and every patient in
    either.
    """
    patients = {
        patient for ordering in changed_orderings for patient in (ordering.patient, *ordering.displayed_patients)
    }
    while True:
        connected_orderings = [
            candidate
            for candidate in candidates
            if candidate.patient in patients or not patients.isdisjoint(candidate.displayed_patients)
        ]
        reached_patients = patients.union(
            *((candidate.patient, *candidate.displayed_patients) for candidate in connected_orderings)
        )
        if reached_patients == patients:
            return connected_orderings, patients
        patients = reached_patients


def compute_majority_pairs(orderings: Iterable[Ordering], neighbors: Ints) -> list[tuple[int, int]]:
    """Return the pairs (a, b), as indices into `neighbors`, for which more orderings rank a above b than b above a.

    A pair with a patient who is not in `neighbors` is dropped, since the graph may be newer than the ordering.
    """
    index_by_neighbor = {neighbor: index for index, neighbor in enumerate(neighbors.tolist())}
    votes = Counter(pair for ordering in orderings for pair in ordering.iter_pairs())
    return sorted(
        (index_by_neighbor[higher_patient], index_by_neighbor[lower_patient])
        for (higher_patient, lower_patient), vote_count in votes.items()
        if vote_count > votes[lower_patient, higher_patient]
        and higher_patient in index_by_neighbor
        and lower_patient in index_by_neighbor
    )
