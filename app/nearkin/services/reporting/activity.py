"""Annotator statistics: answer counts, durations, inter-annotator agreement and reliability."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import combinations
from statistics import median

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import LogEntry
from nearkin.db.models.questions import Question, QuestionState
from nearkin.model.base.annotations import Ordering
from nearkin.services import audit
from nearkin.services.cohorts import cohorts, versions
from nearkin.services.context import AppContext
from nearkin.services.state.entries import AnswerPayload


class AnswerStatistics(BaseModel):
    """Summary statistics of a set of active answers."""

    answers: int
    in_use: int = Field(description="How many of the answers the model uses.")
    median_seconds: float | None
    hit_rate: float | None = Field(description="The fraction of answers that changed their row of S.")
    agreement: float | None = Field(
        description="Of the pairs that two doctors both ordered, the fraction in the same order. Chance level is 0.5."
    )


class AnnotatorActivity(AnswerStatistics):
    """The answer statistics of one doctor."""

    id: int
    name: str
    skipped: int
    trust: float | None = Field(description="Reliability from 0 to 1: whether the answers are informative of outcomes.")
    set_aside: bool


class AnswerEvent(BaseModel):
    """The author, time and duration of one active answer."""

    doctor: int
    at: datetime
    seconds: float
    changed: bool
    in_use: bool


class CohortActivity(AnswerStatistics):
    """The answer statistics of a cohort, in total and by doctor."""

    doctors: list[AnnotatorActivity]
    skip_reasons: dict[str, int]
    timeline: list[AnswerEvent]


def get_cohort_activity(context: AppContext, cohort_id: str) -> CohortActivity:
    """Return the statistics of the cohort's active answers and skips, including those of excluded annotators."""
    with versions.read_state(context, cohort_id) as state:
        orderings = [*state.model.orderings.values(), *state.excluded_orderings.values()]
        method, fit, excluded_ids = state.model.method, state.model.parameters, state.settings.set_aside
        sequences_in_use = set(state.model.orderings)
    with context.sessions() as session:
        timeline = _build_timeline(session, cohort_id, sequences_in_use)
        skip_query = select(Question.account_id, Question.skip_reason).filter_by(state=QuestionState.skipped)
        skips = session.execute(skip_query.filter_by(cohort_id=cohort_id)).all()
        authors = {answer.doctor for answer in timeline} | {author for author, _ in skips} | set(excluded_ids)
        accounts = session.scalars(
            select(Account).where(Account.id.in_(authors)).order_by(Account.normalized_name)
        ).all()

    comparisons = _count_pair_agreements(orderings)
    doctors = [
        AnnotatorActivity(
            **_compute_statistics(
                [answer for answer in timeline if answer.doctor == account.id],
                (counts for pair, counts in comparisons.items() if account.id in pair),
            ).model_dump(),
            id=account.id,
            name=account.name,
            skipped=sum(author == account.id for author, _ in skips),
            trust=method.get_reliability(fit, account.id) if account.id not in excluded_ids else None,
            set_aside=account.id in excluded_ids,
        )
        for account in accounts
    ]
    reasons = dict(Counter(reason for _, reason in skips if reason).most_common())
    overall_statistics = _compute_statistics(timeline, comparisons.values()).model_dump()
    return CohortActivity(**overall_statistics, doctors=doctors, skip_reasons=reasons, timeline=timeline)


def set_annotator_excluded(
    context: AppContext, admin: Account, cohort_id: str, doctor: Account, is_excluded: bool
) -> None:
    """Add `doctor` to the cohort's `set_aside` setting, or remove them. A change enqueues a rebuild."""
    audit.update_audit_record(action="set answers aside" if is_excluded else "bring answers back")
    other_ids = set(cohorts.get_settings(context, cohort_id).set_aside) - {doctor.id}
    cohorts.update_settings(
        context, admin, cohort_id, {"set_aside": sorted(other_ids | {doctor.id} if is_excluded else other_ids)}
    )


def list_active_answers(session: Session, cohort_id: str) -> Sequence[LogEntry]:
    """Return the log entries of the answers that have not been retracted, oldest first."""
    active_sequences = select(Question.answer_sequence).filter_by(cohort_id=cohort_id)
    query = select(LogEntry).filter_by(cohort_id=cohort_id).where(LogEntry.sequence.in_(active_sequences))
    return session.scalars(query.order_by(LogEntry.sequence)).all()


def _build_timeline(session: Session, cohort_id: str, sequences_in_use: set[int]) -> list[AnswerEvent]:
    return [
        AnswerEvent(
            doctor=entry.author_id,
            at=entry.created_at,
            seconds=answer.duration_seconds,
            changed=answer.has_changed_weights,
            in_use=entry.sequence in sequences_in_use,
        )
        for entry in list_active_answers(session, cohort_id)
        for answer in [AnswerPayload.from_entry(entry)]
        if entry.author_id is not None
    ]


def _count_pair_agreements(orderings: Iterable[Ordering]) -> dict[frozenset[int], Counter[bool]]:
    """Return, for each two annotators, the counts of concordant (True) and discordant (False) pairs."""
    orderings_by_patient = defaultdict(list)
    for ordering in orderings:
        orderings_by_patient[ordering.patient].append(ordering)
    counts_by_authors: dict[frozenset[int], Counter[bool]] = defaultdict(Counter)
    for first, second in (
        ordering_pair for answers in orderings_by_patient.values() for ordering_pair in combinations(answers, 2)
    ):
        pairs, counts = set(first.iter_pairs()), counts_by_authors[frozenset((first.annotator_id, second.annotator_id))]
        counts[True] += sum(pair in pairs for pair in second.iter_pairs())
        counts[False] += sum(pair[::-1] in pairs for pair in second.iter_pairs())
    return counts_by_authors


def _compute_statistics(answers: Sequence[AnswerEvent], agreement_counts: Iterable[Counter[bool]]) -> AnswerStatistics:
    counts = sum(agreement_counts, Counter[bool]())
    return AnswerStatistics(
        answers=len(answers),
        in_use=sum(answer.in_use for answer in answers),
        median_seconds=median(answer.seconds for answer in answers) if answers else None,
        hit_rate=sum(answer.changed for answer in answers) / len(answers) if answers else None,
        agreement=counts[True] / counts.total() if counts else None,
    )
