"""The job queue. A job is a row, inserted in the transaction that requires it, so that none is lost."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from enum import StrEnum

from pydantic import BaseModel, Field
from sqlalchemy import delete, event, select
from sqlalchemy.orm import Session

from nearkin.db.models.base import get_utc_now
from nearkin.db.models.cohorts import Cohort
from nearkin.db.models.jobs import Job, JobState

_running_job_id: ContextVar[int | None] = ContextVar("running_job_id", default=None)


class JobKind(StrEnum):
    """The type of a job, stored by value."""

    build = "build"
    fit = "fit"
    scans = "scans"
    factors = "factors"
    concepts = "concepts"
    quality = "quality"


class JobProgress(BaseModel):
    """The progress of a queued or running job."""

    stage: str
    done: float = Field(description="From 0 to 1.")


def enqueue_job(
    session: Session, cohort: Cohort, kind: JobKind, delay_seconds: float = 0, backoff_seconds: float = 0
) -> None:
    """Queue a job to start after `delay_seconds`, unless one of this kind is already queued.

    A job reads the cohort when it starts, so one queued job serves every request. If a job of this kind is running, the
    new one is delayed by `backoff_seconds` more.
    """
    conditions = (Job.cohort_id == cohort.id, Job.kind == kind)
    # Locked, so that the worker cannot start it before this transaction's changes can be seen.
    if session.scalar(select(Job.id).where(*conditions, Job.state == JobState.queued).with_for_update()) is None:
        session.execute(delete(Job).where(*conditions, Job.state == JobState.failed))
        if backoff_seconds and get_current_job(session, cohort.id, kind):
            delay_seconds += backoff_seconds
        session.add(Job(cohort_id=cohort.id, kind=kind, due_at=get_utc_now() + timedelta(seconds=delay_seconds)))


def get_current_job(session: Session, cohort_id: str, *kinds: JobKind) -> Job | None:
    """Return the cohort's oldest queued, running or failed job of one of `kinds`, or None."""
    return session.scalar(select(Job).where(Job.cohort_id == cohort_id, Job.kind.in_(kinds)).order_by(Job.id).limit(1))


def get_progress(job: Job | None) -> JobProgress | None:
    """Return the progress of `job`, or None if it is absent or has failed."""
    return JobProgress(stage=job.stage, done=job.progress_fraction) if job and not job.error else None


def restart_job(session: Session, cohort: Cohort, kind: JobKind) -> None:
    """Cancel the cohort's jobs of `kind`, and queue a new one."""
    cancel_job(session, cohort, kind)
    enqueue_job(session, cohort, kind)


def cancel_job(session: Session, cohort: Cohort, kind: JobKind) -> None:
    """Delete the cohort's jobs of `kind`. A running one stops at its next progress report or commit."""
    session.execute(delete(Job).where(Job.cohort_id == cohort.id, Job.kind == kind))


@contextmanager
def guard_commits(job: Job) -> Iterator[None]:
    """Make every commit in the block raise `CancelledError` once `job` is cancelled, as by an erasure."""
    token = _running_job_id.set(job.id)
    try:
        yield
    finally:
        _running_job_id.reset(token)


@event.listens_for(Session, "before_commit")
def _reject_cancelled_commit(session: Session) -> None:
    if (job_id := _running_job_id.get()) is not None and session.scalar(select(Job.id).filter_by(id=job_id)) is None:
        raise CancelledError
