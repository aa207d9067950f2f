"""One annotator's closed questions and statistics in a cohort."""

from datetime import datetime
from statistics import median

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, and_, select

from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import LogEntry
from nearkin.db.models.questions import Question, QuestionState
from nearkin.services.context import AppContext
from nearkin.services.state.entries import ANSWER_DURATION_COLUMN, AnswerPayload
from nearkin.services.state.patient_names import get_patient_name

PAGE_SIZE = 50

_ACTIVE_ANSWER_JOIN = and_(LogEntry.cohort_id == Question.cohort_id, LogEntry.sequence == Question.answer_sequence)


class ClosedQuestion(BaseModel):
    """A question that was answered or skipped. Patients are named by alias."""

    id: str
    patient: str
    closed_at: datetime | None
    tiers: list[list[str]] | None = Field(description="Null for a skip. Without cards erased or filtered out.")
    in_use: bool = Field(description="Whether the model uses the answer, wholly or in part. False for a skip.")
    seconds: float | None
    skip_reason: str | None


class QuestionHistory(BaseModel):
    """One page of an account's answered and skipped questions."""

    account: int
    questions: list[ClosedQuestion] = Field(description="The latest first.")
    more: bool


class AnnotatorStats(BaseModel):
    """Counts and durations of an account's answers, and the cohort's coverage by all answers."""

    account: int
    data_version: int = Field(description="A question with another `data_version` should be fetched again.")
    answered: int
    in_use: int = Field(description="How many of the answers the model uses.")
    skipped: int
    seconds: float = Field(description="The total duration of the active answers.")
    median_seconds: float | None
    patients: int
    patients_compared: int = Field(description="Those in the answer of any doctor.")


def get_history(context: AppContext, account: Account, cohort_id: str, offset: int = 0) -> QuestionHistory:
    """Return up to `PAGE_SIZE` of the account's closed questions from `offset`, newest first."""
    query = (
        select(Question, LogEntry)
        .outerjoin(LogEntry, _ACTIVE_ANSWER_JOIN)
        .where(_build_closed_condition(account, cohort_id))
    )
    ordered_query = query.order_by(Question.closed_at.desc())
    with context.get_cohort_cache(cohort_id).read_state() as state, context.sessions() as session:
        rows = session.execute(ordered_query.offset(offset).limit(PAGE_SIZE + 1)).all()
        page = [(question, AnswerPayload.from_entry(entry) if entry else None) for question, entry in rows[:PAGE_SIZE]]
        patients = state.patients

        def get_aliases(keys: list[int]) -> list[str]:
            return [patients.aliases[patients.position_by_key[key]] for key in keys if key in patients.position_by_key]

        questions = [
            ClosedQuestion(
                id=question.id,
                patient=name.alias,
                closed_at=question.closed_at,
                tiers=list(filter(None, map(get_aliases, answer.tiers))) if answer else None,
                in_use=state.is_in_use(question.answer_sequence),
                seconds=answer.duration_seconds if answer else None,
                skip_reason=question.skip_reason,
            )
            for question, answer in page
            if (name := get_patient_name(session, cohort_id, state, question.patient_key))
        ]
    return QuestionHistory(account=account.id, questions=questions, more=len(rows) > PAGE_SIZE)


def get_annotator_stats(context: AppContext, account: Account, cohort_id: str) -> AnnotatorStats:
    """Return the account's answer counts and durations in seconds, and the cohort's coverage."""
    query = select(ANSWER_DURATION_COLUMN).select_from(Question).outerjoin(LogEntry, _ACTIVE_ANSWER_JOIN)
    with context.sessions() as session:
        durations = session.scalars(query.where(_build_closed_condition(account, cohort_id))).all()
    seconds = [duration for duration in durations if duration is not None]
    with context.get_cohort_cache(cohort_id).read_state() as state:
        orderings, patient_count = list(state.model.orderings.values()), len(state.patients.keys)
        data_version = state.data_version
    compared_patients = {ordering.patient for ordering in orderings}.union(
        *(tier for ordering in orderings for tier in ordering.tiers)
    )
    return AnnotatorStats(
        account=account.id,
        data_version=data_version,
        answered=len(seconds),
        in_use=sum(ordering.annotator_id == account.id for ordering in orderings),
        skipped=len(durations) - len(seconds),
        seconds=sum(seconds),
        median_seconds=median(seconds) if seconds else None,
        patients=patient_count,
        patients_compared=len(compared_patients),
    )


def _build_closed_condition(account: Account, cohort_id: str) -> ColumnElement[bool]:
    is_closed = Question.state.in_([QuestionState.answered, QuestionState.skipped])
    return and_(Question.cohort_id == cohort_id, Question.account_id == account.id, is_closed)
