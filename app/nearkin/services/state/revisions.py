"""Read access to a cohort's log as it was at one model version."""

from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from nearkin.db.models.cohorts import EntryKind, LogEntry
from nearkin.pipeline.settings import CohortSettings
from nearkin.services.state.entries import SettingsPayload


@dataclass(frozen=True)
class CohortRevision:
    """The entries of `cohort_id` whose sequence number is at most `model_version`."""

    session: Session
    cohort_id: str
    model_version: int

    def get_last_sequence(self, *kinds: EntryKind) -> int | None:
        """Return the sequence number of the last entry of one of `kinds`, or None if there is none."""
        conditions = (
            LogEntry.cohort_id == self.cohort_id,
            LogEntry.kind.in_(kinds),
            LogEntry.sequence <= self.model_version,
        )
        return self.session.scalar(select(func.max(LogEntry.sequence)).where(*conditions))

    @cached_property
    def settings(self) -> CohortSettings:
        """The settings in effect at `model_version`."""
        entry = self.session.get_one(LogEntry, (self.cohort_id, self.get_last_sequence(EntryKind.settings)))
        return SettingsPayload.from_entry(entry).parse_settings()
