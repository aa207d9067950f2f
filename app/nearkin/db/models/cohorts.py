"""Models of cohorts, their members, logs and published versions."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from nearkin.db.models.base import Base, build_cohort_foreign_key, get_utc_now


class CohortStatus(StrEnum):
    """Whether a cohort has a model to serve."""

    building = "building"
    ready = "ready"
    failed = "failed"


class Cohort(Base):
    """A cohort's current summary. Its row is also the lock for appending to its log."""

    __tablename__ = "cohorts"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    status: Mapped[CohortStatus] = mapped_column(default=CohortStatus.building)
    error: Mapped[str | None]
    patient_count: Mapped[int] = mapped_column("patients")
    version: Mapped[int] = mapped_column(default=0)  # the sequence number of the log's last entry
    settings: Mapped[dict[str, Any]]  # those of the log's last settings entry
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class Membership(Base):
    """The access of a non-admin account to a cohort."""

    __tablename__ = "memberships"

    cohort_id: Mapped[str] = build_cohort_foreign_key(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), primary_key=True)


class EntryKind(StrEnum):
    """The type of a log entry, stored by name. Each has a payload class in `services.state.entries`."""

    table = "table"
    settings = "settings"
    build = "build"
    answer = "answer"
    retraction = "retraction"
    fit = "fit"
    events = "events"
    scans = "scans"
    concepts = "concepts"


class LogEntry(Base):
    """An entry of a cohort's log, which only an erasure rewrites. Access `content` through `services.state.entries`."""

    __tablename__ = "entries"
    __table_args__ = (Index(None, "cohort_id", "kind", "sequence"),)

    cohort_id: Mapped[str] = build_cohort_foreign_key(primary_key=True)
    sequence: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[EntryKind]
    author_id: Mapped[int | None] = mapped_column(ForeignKey("accounts.id"))
    content: Mapped[dict[str, Any]]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class Snapshot(Base):
    """One chunk of an entry's binary data, such as its patients, graph or fit."""

    __tablename__ = "snapshots"

    cohort_id: Mapped[str] = build_cohort_foreign_key(primary_key=True)
    sequence: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    data: Mapped[bytes]


class Publication(Base):
    """An admin's choice of the version that clients are served. A cohort's newest row applies."""

    __tablename__ = "publications"
    __table_args__ = (Index(None, "cohort_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    cohort_id: Mapped[str] = build_cohort_foreign_key()
    version: Mapped[int | None]  # None: whichever is the latest
    note: Mapped[str]
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    withdrawn: Mapped[bool] = mapped_column(default=False)  # it held a patient who has since been erased
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
