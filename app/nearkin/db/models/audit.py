"""The model of the audit log."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import BigInteger, Integer
from sqlalchemy.orm import Mapped, mapped_column

from nearkin.db.models.base import Base, get_utc_now


class AuditKind(StrEnum):
    """The category of an audit event, stored by name."""

    view = "view"
    answer = "answer"
    change = "change"
    export = "export"
    score = "score"
    sign_in = "sign_in"


class AuditEvent(Base):
    """An audited request. Triggers make rows immutable. Without foreign keys, a row outlives what it refers to."""

    __tablename__ = "audit_events"

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    at: Mapped[datetime] = mapped_column(default=get_utc_now)
    kind: Mapped[AuditKind]
    account: Mapped[str]
    address: Mapped[str]
    route: Mapped[str]  # the method and the path's template, never the path
    action: Mapped[str]
    status: Mapped[int]
    cohort_id: Mapped[str]
    patients: Mapped[str]  # aliases, separated by spaces; an erased patient's alias resolves to nothing
    model_version: Mapped[int | None]
    detail: Mapped[str]
    request_id: Mapped[str]
