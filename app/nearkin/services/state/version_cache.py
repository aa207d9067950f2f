"""Cached state of a cohort at an earlier version, with the build and fit that were then in use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import select
from sqlalchemy.exc import NoResultFound
from sqlalchemy.orm import Session, sessionmaker

from nearkin.core.errors import NotFoundError
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import EntryKind, LogEntry
from nearkin.services.state.entries import FitPayload
from nearkin.services.state.replay import CohortState

PUBLISHED_FIT_SNAPSHOT = "published fit"  # unlike "fit" snapshots, it is not pruned


class CohortVersionCache:
    """The immutable `CohortState` at one version. `cohorts.versions` decides whether it may be served."""

    def __init__(self, sessions: sessionmaker[Session], cohort_id: str, version: int) -> None:
        self._sessions = sessions
        self._cohort_id = cohort_id
        self._version = version
        self._state: CohortState | None = None
        self._lock = threading.Lock()

    @contextmanager
    def read_state(self) -> Iterator[CohortState]:
        """Yield the state, loading it on first use. Raise `NotFoundError` if it has no build."""
        with self._lock:
            if self._state is None:
                with self._sessions() as session:
                    try:
                        self._state = self._load_state(session)
                    except NoResultFound:
                        raise NotFoundError(f"The cohort has no model at version {self._version}.") from None
            yield self._state

    def _load_state(self, session: Session) -> CohortState:
        entry_query = select(LogEntry).where(LogEntry.cohort_id == self._cohort_id, LogEntry.sequence <= self._version)
        entries = session.scalars(entry_query.order_by(LogEntry.sequence)).all()
        build_entry = next((entry for entry in reversed(entries) if entry.kind is EntryKind.build), None)
        if build_entry is None:
            raise NoResultFound
        state = CohortState.from_build_entry(session, build_entry)
        fit_entry = next(
            (
                entry
                for entry in reversed(entries)
                if entry.kind is EntryKind.fit and entry.sequence > build_entry.sequence
            ),
            None,
        )
        covered_sequence = FitPayload.from_entry(fit_entry).covered_sequence if fit_entry else 0
        non_fit_entries = [entry for entry in entries if entry.kind is not EntryKind.fit]

        state.replay_entries(session, [entry for entry in non_fit_entries if entry.sequence <= covered_sequence])
        if fit_entry:
            for name in (PUBLISHED_FIT_SNAPSHOT, "fit"):
                with suppress(NoResultFound):
                    state.model.parameters = cohort_log.deserialize_arrays(
                        cohort_log.read_entry_snapshot(session, fit_entry, name)
                    )
                    break
            else:
                state.model.refit_parameters()
        state.replay_entries(session, [entry for entry in non_fit_entries if entry.sequence > covered_sequence])
        state.version, state.fit_sequence = self._version, covered_sequence
        return state
