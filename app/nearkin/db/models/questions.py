"""The model of questions for annotators."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from nearkin.db.models.base import Base, build_cohort_foreign_key, get_utc_now


class QuestionState(StrEnum):
    """The stage of a question's lifecycle, stored by name."""

    open = "open"
    answered = "answered"
    skipped = "skipped"
    lapsed = "lapsed"  # its lease expired and it was reassigned, or a newer answer replaced it


class Question(Base):
    """A query patient and neighbors leased to one account. Only erasing the query patient deletes it."""

    __tablename__ = "questions"
    __table_args__ = (Index(None, "cohort_id", "account_id", "patient_key"), Index(None, "cohort_id", "state"))

    id: Mapped[str] = mapped_column(primary_key=True)
    cohort_id: Mapped[str] = build_cohort_foreign_key()
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    patient_key: Mapped[int]
    displayed_keys: Mapped[list[int]] = mapped_column("shown_keys")
    state: Mapped[QuestionState] = mapped_column(default=QuestionState.open)
    asked_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    leased_until: Mapped[datetime]
    closed_at: Mapped[datetime | None]
    answer_sequence: Mapped[int | None]  # the entry of its active answer
    skip_reason: Mapped[str | None]
    data_version: Mapped[int] = mapped_column(server_default="0")  # `CohortState.data_version` when first asked
    erased_aliases: Mapped[list[str]] = mapped_column(server_default="[]")  # of cards that an answer may still name
