"""Selection and leasing of questions. A question whose lease has expired can go to another annotator."""

import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import chain

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, NotFoundError
from nearkin.core.types import Bools, Ints
from nearkin.db.models.accounts import Account
from nearkin.db.models.base import get_utc_now
from nearkin.db.models.questions import Question, QuestionState
from nearkin.services.accounts import permissions
from nearkin.services.annotation.cards import CardFilter, QuestionView, build_question_view, get_displayable_mask
from nearkin.services.cohorts import refitting
from nearkin.services.context import AppContext
from nearkin.services.state.replay import CohortState

MAX_HELD_QUESTIONS = 20  # open questions of one annotator at a time
MIN_CARDS = 2  # fewer neighbors cannot be ordered
_NOT_FOUND_MESSAGE = "You were asked no such question, or its patient has been erased."


def lease_next_question(
    context: AppContext,
    account: Account,
    cohort_id: str,
    prefetched_ids: Collection[str] = (),
    card_filter: CardFilter | None = None,
) -> QuestionView | None:
    """Lease and return the annotator's oldest open question not in `prefetched_ids`, or else a new one.

    Return None if no patient is available. Raise `ConflictError` if `MAX_HELD_QUESTIONS` would be exceeded.
    """
    refitting.refit_before_question(context, cohort_id)
    with context.get_cohort_cache(cohort_id).begin_write() as (session, _, state):
        unanswered_states = (QuestionState.open, QuestionState.skipped, QuestionState.lapsed)
        query = select(Question).where(Question.cohort_id == cohort_id, Question.state.in_(unanswered_states))
        pending_questions = session.scalars(query.order_by(Question.asked_at)).all()
        open_questions = (
            candidate
            for candidate in pending_questions
            if candidate.account_id == account.id and candidate.state is QuestionState.open
        )
        held_questions = [candidate for candidate in open_questions if _is_answerable(state, candidate)]

        question = next((candidate for candidate in held_questions if candidate.id not in prefetched_ids), None)
        if question is None:
            if len(held_questions) >= MAX_HELD_QUESTIONS:
                raise ConflictError(f"You already hold {MAX_HELD_QUESTIONS} questions. Answer or skip one first.")
            question = _create_question(
                state, account, cohort_id, pending_questions, get_displayable_mask(session, cohort_id, state)
            )
            if question is None:
                return None
            session.add(question)
        for leased_question in {*held_questions, question}:
            leased_question.leased_until = compute_lease_expiry(context)
        return build_question_view(session, state, account, question, card_filter or CardFilter())


def get_question_view(context: AppContext, account: Account, question_id: str, card_filter: CardFilter) -> QuestionView:
    """Return the cards of one of the account's questions, open or closed."""
    with (
        context.get_cohort_cache(get_question_cohort_id(context, account, question_id)).read_state() as state,
        context.sessions() as session,
    ):
        return build_question_view(session, state, account, get_question(session, question_id), card_filter)


def release_leases(context: AppContext, account: Account, cohort_id: str) -> None:
    """Expire the account's leases. Each question stays open until it goes to another annotator."""
    with context.get_cohort_cache(cohort_id).begin_write() as (session, _, _):
        statement = update(Question).filter_by(cohort_id=cohort_id, account_id=account.id, state=QuestionState.open)
        session.execute(statement.values(leased_until=get_utc_now()))


def compute_lease_expiry(context: AppContext) -> datetime:
    """Return the UTC time at which a lease that starts now expires."""
    return get_utc_now() + timedelta(minutes=context.settings.lease_minutes)


def get_question_cohort_id(context: AppContext, account: Account, question_id: str) -> str:
    """Return the cohort id of one of the account's questions, after checking permission to answer."""
    with context.sessions() as session:
        query = select(Question.cohort_id).filter_by(id=question_id, account_id=account.id)
        cohort_id = session.scalar(query)
    if cohort_id is None:
        raise NotFoundError(_NOT_FOUND_MESSAGE)
    permissions.require_permission(context, account, permissions.Action.answer, cohort_id)
    return cohort_id


def get_question(session: Session, question_id: str) -> Question:
    """Return the question. Raise `NotFoundError` if there is none, as after a concurrent erasure."""
    if (question := session.get(Question, question_id)) is None:
        raise NotFoundError(_NOT_FOUND_MESSAGE)
    return question


def _is_answerable(state: CohortState, question: Question) -> bool:
    """Return whether the query patient and at least `MIN_CARDS` neighbors are in the cohort."""
    members = state.patients.position_by_key
    return question.patient_key in members and sum(key in members for key in question.displayed_keys) >= MIN_CARDS


def _create_question(
    state: CohortState, account: Account, cohort_id: str, pending_questions: Sequence[Question], is_displayable: Bools
) -> Question | None:
    is_eligible = (
        is_displayable
        if is_displayable.all()
        else is_displayable & (is_displayable[state.model.graph.neighbors].sum(axis=1) >= MIN_CARDS)
    )
    patient = _select_query_patient(state, account, pending_questions, is_eligible)
    if patient is None:
        return None
    keys = state.patients.keys
    for question in pending_questions:
        if question.patient_key == keys[patient] and question.state is QuestionState.open:
            question.state = QuestionState.lapsed
    # Shuffle, so that the card order does not reveal the model's ranking.
    neighbors = np.random.default_rng([state.settings.seed, account.id, keys[patient]]).permutation(
        _select_displayed_neighbors(state, patient, is_displayable)
    )
    return Question(
        id=secrets.token_hex(12),
        cohort_id=cohort_id,
        account_id=account.id,
        patient_key=keys[patient],
        displayed_keys=[keys[neighbor] for neighbor in neighbors],
        data_version=state.data_version,
    )


def _select_displayed_neighbors(state: CohortState, patient: int, is_displayable: Bools) -> Ints:
    """Return the method's selection without blank cards, padded to `MIN_CARDS` with the nearest others."""
    selected_neighbors, neighbors = state.model.select_neighbors(patient), state.model.graph.neighbors[patient]
    candidates = np.concatenate([selected_neighbors, neighbors[~np.isin(neighbors, selected_neighbors)]])
    return np.asarray(
        candidates[is_displayable[candidates]][: max(is_displayable[selected_neighbors].sum(), MIN_CARDS)]
    )


def _select_query_patient(
    state: CohortState, account: Account, pending_questions: Sequence[Question], is_eligible: Bools
) -> int | None:
    """Return a row index or None. Prefer unanswered patients, unless `overlap` requires a second answer."""
    orderings = state.model.orderings.values()
    count_by_patient = Counter(ordering.patient for ordering in orderings)
    answer_counts = np.zeros(len(state.patients.keys), dtype=np.int64)
    answer_counts[list(count_by_patient)] = list(count_by_patient.values())
    is_leased, was_asked = np.zeros((2, len(answer_counts)), dtype=bool)
    all_orderings = chain(orderings, state.excluded_orderings.values())
    was_asked[[ordering.patient for ordering in all_orderings if ordering.annotator_id == account.id]] = True
    for stale in state.stale_answers.values():
        # An answer that only a filter suspends will apply again, so its question is not repeated.
        is_suspended = stale.author_id == account.id and stale.absent_keys and not stale.corrected_keys
        if is_suspended and stale.patient_key in state.patients.position_by_key:
            was_asked[state.patients.position_by_key[stale.patient_key]] = True
    current_time = get_utc_now()
    for question in pending_questions:
        if not _is_answerable(state, question):
            continue
        position = state.patients.position_by_key[question.patient_key]
        was_asked[position] |= question.account_id == account.id
        is_leased[position] |= question.state is QuestionState.open and question.leased_until > current_time

    is_available = is_eligible & ~is_leased & ~was_asked
    pools = [is_available & (answer_counts == 0), is_available]
    overlap_count = np.count_nonzero(answer_counts + is_leased > 1)
    if overlap_count + 1 <= state.settings.overlap * len(count_by_patient):
        pools.insert(0, is_available & (answer_counts == 1))
    return next((state.model.select_question(pool, account.id) for pool in pools if pool.any()), None)
