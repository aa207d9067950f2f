"""Recording of answers, retractions and skips. Each is committed before it is acknowledged."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, InputError
from nearkin.db.models.accounts import Account
from nearkin.db.models.base import get_utc_now
from nearkin.db.models.cohorts import Cohort, LogEntry
from nearkin.db.models.questions import Question, QuestionState
from nearkin.model.options import MAX_NEIGHBORS
from nearkin.services.accounts import permissions
from nearkin.services.annotation import questions
from nearkin.services.cohorts import refitting
from nearkin.services.context import AppContext
from nearkin.services.state.entries import AnswerPayload, RetractionPayload, append_entry
from nearkin.services.state.patient_names import get_excluded_names, get_patient_name
from nearkin.services.state.replay import CohortState

MIN_WEIGHT_CHANGE = 1e-6  # smaller changes of a weight are solver error


class AnswerRequest(BaseModel):
    """An ordering of the neighbours that a question showed."""

    model_config = ConfigDict(extra="forbid")

    tiers: list[Annotated[list[str], Field(max_length=MAX_NEIGHBORS)]] = Field(
        max_length=MAX_NEIGHBORS,
        description="The most similar first. Patients in one tier are tied, and one left out is not judged.",
        examples=[[["P7"], ["P2", "P9"]]],
    )
    seconds: float | None = Field(
        None, ge=0, le=86_400, description="How long the answer took. By default, the time since it was asked."
    )
    data_version: int | None = Field(
        None,
        strict=True,
        description="The question's `data_version` when the doctor ordered its cards. By default, its first.",
    )


class AnswerResult(BaseModel):
    """The effect of a stored answer."""

    changed: bool = Field(description="Whether the weights in the patient's row of S moved.")
    model_version: int


def submit_answer(
    context: AppContext, account: Account, question_id: str, answer: AnswerRequest, *, revise: bool = False
) -> AnswerResult:
    """Store `answer` idempotently, even if the question's lease has expired, and return its effect.

    If the question has a different answer, replace it if `revise` is set, and otherwise raise `ConflictError`.
    """
    with _lock_question(context, account, question_id) as (session, cohort, state, question):
        tiers = _parse_tiers(session, state, account, question, answer.tiers)
        data_version = _validate_data_version(state, question, answer.data_version)
        # A filtered-out card is stored only if it was ranked. Its rank applies once the patient returns.
        ranked_keys = {key for tier in tiers for key in tier}
        displayed_keys = [
            key for key in question.displayed_keys if key in ranked_keys or key in state.patients.position_by_key
        ]
        if question.answer_sequence is not None:
            active_entry = session.get_one(LogEntry, (cohort.id, question.answer_sequence))
            active_answer = AnswerPayload.from_entry(active_entry)
            active_tiers = active_answer.remove_neighbors(set(question.displayed_keys) - set(displayed_keys)).tiers
            active_version = active_answer.data_version
            has_newer_values = data_version > (question.data_version if active_version is None else active_version)
            if active_tiers == tiers and not (revise and has_newer_values):
                return AnswerResult(changed=active_answer.has_changed_weights, model_version=active_entry.sequence)
            if not revise:
                raise ConflictError("This question already has a different answer. Use PUT to replace it.")
        elapsed_seconds = (get_utc_now() - question.asked_at).total_seconds()
        table_sequence = state.get_table_at(data_version)
        payload = AnswerPayload(
            question_id=question.id,
            patient_key=question.patient_key,
            displayed_keys=displayed_keys,
            tiers=tiers,
            table_sequence=table_sequence,
            data_version=data_version,
            has_erased_card=bool(question.erased_aliases),
            duration_seconds=elapsed_seconds if answer.seconds is None else answer.seconds,
            row_weights=[],
            has_changed_weights=False,
        )
        ordering, _ = state.resolve_answer(account.id, payload, table_sequence, data_version)
        if ordering:
            replaced_question = _find_question_in_use(session, state, question) or question
            row = state.model.solve_row_weights(ordering, replaced_key=replaced_question.answer_sequence)
            is_unchanged = np.allclose(row, state.model.weights[ordering.patient], rtol=0, atol=MIN_WEIGHT_CHANGE)
            payload = payload.model_copy(update={"row_weights": row.tolist(), "has_changed_weights": not is_unchanged})
            if replaced_question is not question:
                _retract_answer(session, cohort, replaced_question)
                replaced_question.state, replaced_question.closed_at = QuestionState.lapsed, None
        _retract_answer(session, cohort, question)
        entry = append_entry(session, cohort, payload, account.id)
        question.state, question.closed_at, question.answer_sequence = (
            QuestionState.answered,
            get_utc_now(),
            entry.sequence,
        )
        refitting.enqueue_refit(session, cohort, state)
        return AnswerResult(changed=payload.has_changed_weights, model_version=entry.sequence)


def undo_answer(context: AppContext, account: Account, question_id: str) -> None:
    """Retract the question's answer or skip, and lease the question to `account` again."""
    with _lock_question(context, account, question_id) as (session, cohort, state, question):
        _retract_answer(session, cohort, question)
        question.state, question.closed_at = QuestionState.open, None
        question.leased_until = questions.compute_lease_expiry(context)
        refitting.enqueue_refit(session, cohort, state)


def skip_question(context: AppContext, account: Account, question_id: str, reason: str | None) -> None:
    """Close the question for `account` only. Raise `ConflictError` if it has an answer."""
    with _lock_question(context, account, question_id) as (_, _, _, question):
        if question.state is QuestionState.answered:
            raise ConflictError("This question already has an answer. Undo that first.")
        question.state, question.closed_at, question.skip_reason = QuestionState.skipped, get_utc_now(), reason or None


@contextmanager
def _lock_question(
    context: AppContext, account: Account, question_id: str
) -> Iterator[tuple[Session, Cohort, CohortState, Question]]:
    cohort_id = questions.get_question_cohort_id(context, account, question_id)
    with context.get_cohort_cache(cohort_id).begin_write() as (session, cohort, state):
        yield session, cohort, state, questions.get_question(session, question_id)


def _retract_answer(session: Session, cohort: Cohort, question: Question) -> None:
    if question.answer_sequence is not None:
        append_entry(session, cohort, RetractionPayload(answer_sequence=question.answer_sequence), question.account_id)
    question.answer_sequence = question.skip_reason = None


def _find_question_in_use(session: Session, state: CohortState, question: Question) -> Question | None:
    """Return the question, if any, with the annotator's one answer in use about this query patient."""
    if state.is_in_use(question.answer_sequence):
        return question
    query = select(Question).filter_by(
        cohort_id=question.cohort_id, account_id=question.account_id, patient_key=question.patient_key
    )
    return next(
        (candidate for candidate in session.scalars(query).all() if state.is_in_use(candidate.answer_sequence)), None
    )


def _validate_data_version(state: CohortState, question: Question, data_version: int | None) -> int:
    if data_version is None:
        return question.data_version
    if not question.data_version <= data_version <= state.data_version:
        raise InputError(
            f"data_version must be from {question.data_version} to {state.data_version} for this question, "
            f"not {data_version}."
        )
    return data_version


def _parse_tiers(
    session: Session, state: CohortState, account: Account, question: Question, tiers: list[list[str]]
) -> list[list[int]]:
    """Return validated tiers of keys, without erased cards, and sorted so that equal answers compare equal."""
    if not tiers or not all(tiers):
        raise InputError("An answer needs at least one tier, and no tier may be empty. To say nothing, skip instead.")
    accepts_ids = permissions.can_view_patient_ids(account)
    cards = {
        key: card
        for key in question.displayed_keys
        if (card := get_patient_name(session, question.cohort_id, state, key))
    }
    key_by_name = {card.alias: key for key, card in cards.items()}
    if accepts_ids:
        key_by_name |= {card.id: key for key, card in cards.items()}

    ranked_cards: set[int | str] = set()
    erased_count = 0
    for name in (name for tier in tiers for name in tier):
        if key_by_name.get(name, name) in ranked_cards:
            raise InputError(f"{name!r} appears twice in the answer.")
        ranked_cards.add(key_by_name.get(name, name))
        if name in key_by_name:
            continue
        erased_count += 1
        # An erased id is not stored, so each erased card admits one name that no stored patient has.
        if erased_count > len(question.erased_aliases) or not (
            name in question.erased_aliases or (accepts_ids and not _is_stored_name(session, state, question, name))
        ):
            raise InputError(f"{name!r} is not one of the neighbours that this question showed.")
    key_tiers = (sorted(key_by_name[name] for name in tier if name in key_by_name) for tier in tiers)
    return [tier for tier in key_tiers if tier]


def _is_stored_name(session: Session, state: CohortState, question: Question, name: str) -> bool:
    if name in state.patients.position_by_id or name in state.patients.position_by_alias:
        return True
    return any(name in names for names in get_excluded_names(session, question.cohort_id, state).values())
