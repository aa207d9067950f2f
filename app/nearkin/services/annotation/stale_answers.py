"""Listing of the answers that no longer apply in full, with their causes."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import select

from nearkin.db.models.accounts import Account
from nearkin.services.context import AppContext
from nearkin.services.state.replay import CohortState

StalenessCause = Literal["corrected", "left the cohort", "no longer neighbours"]


class StaleAnswerView(BaseModel):
    """An answer that no longer applies in full."""

    answer: int = Field(description="The model version at which it was given.")
    doctor: str
    patient_id: str | None = Field(description="The patient asked about. Null if a filter has since excluded them.")
    cause: StalenessCause
    still_used: bool
    message: str


class StaleAnswerList(BaseModel):
    """A cohort's outdated answers, with counts by cause."""

    model_version: int
    answers: int = Field(description="The number of active answers, outdated or not.")
    counts: dict[StalenessCause, int]
    outdated: list[StaleAnswerView] = Field(description="The newest first, up to the limit.")


def list_stale_answers(context: AppContext, cohort_id: str, limit: int) -> StaleAnswerList:
    """Return the newest `limit` stale answers, and the counts of all of them by cause."""
    with context.sessions() as session:
        account_names = {row.id: row.name for row in session.execute(select(Account.id, Account.name))}
    with context.get_cohort_cache(cohort_id).read_state() as state:
        answers = sorted(
            [*_iter_changed_data_answers(state, account_names), *_iter_changed_neighbor_answers(state, account_names)],
            key=lambda answer: -answer.answer,
        )
        answer_count = len(state.stale_answers.keys() | state.model.orderings.keys() | state.excluded_orderings.keys())
        version = state.version
    counts = Counter(answer.cause for answer in answers)
    return StaleAnswerList(model_version=version, answers=answer_count, counts=counts, outdated=answers[:limit])


def _iter_changed_data_answers(state: CohortState, account_names: dict[int, str]) -> Iterator[StaleAnswerView]:
    positions, ids = state.patients.position_by_key, state.patients.dataset.ids
    for sequence, stale in state.stale_answers.items():
        reasons = []
        if stale.corrected_keys:
            names = ", ".join(ids[positions[key]] for key in stale.corrected_keys)
            reasons.append(f"The findings of {names} were corrected after it was given.")
        if stale.absent_keys:
            reasons.append(f"A filter has since excluded {len(stale.absent_keys)} of its patients.")
        if not reasons:
            reasons.append("After an erasure it ranks fewer than two neighbours.")
        reasons.append("It is not used." if stale.is_invalid else "The order of the other neighbours is still used.")
        yield StaleAnswerView(
            answer=sequence,
            doctor=account_names[stale.author_id],
            patient_id=ids[positions[stale.patient_key]] if stale.patient_key in positions else None,
            cause="corrected" if stale.corrected_keys else "left the cohort",
            still_used=not stale.is_invalid,
            message=" ".join(reasons),
        )


def _iter_changed_neighbor_answers(state: CohortState, account_names: dict[int, str]) -> Iterator[StaleAnswerView]:
    ids, learns_parameters = state.patients.dataset.ids, state.model.method.capabilities.has_shared_parameters
    for sequence, ordering in state.model.orderings.items():
        neighbors = set(state.model.graph.neighbors[ordering.patient].tolist())
        former_neighbor_ids = [ids[patient] for tier in ordering.tiers for patient in tier if patient not in neighbors]
        if not former_neighbor_ids or sequence in state.stale_answers:
            continue
        constrains_row = any(above in neighbors and below in neighbors for above, below in ordering.iter_pairs())
        effect = "The other neighbours' order still constrains the row." if constrains_row else "It constrains no row."
        training_note = " All of it still teaches the model." if learns_parameters else ""
        yield StaleAnswerView(
            answer=sequence,
            doctor=account_names[ordering.annotator_id],
            patient_id=ids[ordering.patient],
            cause="no longer neighbours",
            still_used=constrains_row or learns_parameters,
            message=(
                f"No longer among this patient's neighbours: {', '.join(former_neighbor_ids)}. {effect}{training_note}"
            ),
        )
