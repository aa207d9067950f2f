"""Models of background jobs and their results."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from nearkin.db.models.base import Base, build_cohort_foreign_key, get_utc_now


class JobState(StrEnum):
    """The stage of a job that has not succeeded, stored by name."""

    queued = "queued"
    running = "running"
    failed = "failed"


class Job(Base):
    """A queued, running or failed job. A job that succeeds is deleted."""

    __tablename__ = "jobs"
    __table_args__ = ({"sqlite_autoincrement": True},)  # a cancelled job's id must not pass to its successor

    id: Mapped[int] = mapped_column(primary_key=True)
    cohort_id: Mapped[str] = build_cohort_foreign_key()
    kind: Mapped[str]
    state: Mapped[JobState] = mapped_column(default=JobState.queued)
    stage: Mapped[str] = mapped_column(default="Waiting to start")
    progress_fraction: Mapped[float] = mapped_column("done", default=0.0)
    error: Mapped[str | None]
    crash_count: Mapped[int] = mapped_column("crashes", default=0)
    due_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class JobResult(Base):
    """The latest result of a job for a cohort, such as a factor ranking. It contains no patient identifier."""

    __tablename__ = "results"

    cohort_id: Mapped[str] = build_cohort_foreign_key(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[dict[str, Any]]
