"""Validation of the tiers of an answer, for the estimator and the client."""

from collections.abc import Collection, Iterable, Mapping
from collections.abc import Set as AbstractSet
from typing import Any


def validate_tiers(tiers: Iterable[Iterable[Any]], neighbor_ids: Collection[Any]) -> list[list[Any]]:
    """Return `tiers` as lists.

    Raise TypeError unless they are an ordered collection of collections, and ValueError if a tier is empty or an id is
    repeated or not in `neighbor_ids`.
    """
    is_ordered = _is_collection(tiers) and not isinstance(tiers, AbstractSet)
    if not is_ordered or not all(map(_is_collection, tiers := list(tiers))):
        raise TypeError("tiers must be a list of lists of neighbor ids, most similar first, such as [[a], [b, c]].")
    id_tiers = [list(tier) for tier in tiers]
    if not id_tiers or not all(id_tiers):
        raise ValueError("tiers must have at least one tier, and no empty tier. Use skip_question() to give no answer.")
    ranked_ids = [patient_id for tier in id_tiers for patient_id in tier]
    for patient_id in ranked_ids:
        if patient_id not in neighbor_ids:
            raise ValueError(f"tiers has {patient_id!r}, which is not in question.neighbor_ids {list(neighbor_ids)}.")
        if ranked_ids.count(patient_id) > 1:
            raise ValueError(f"tiers has {patient_id!r} more than once.")
    return id_tiers


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
