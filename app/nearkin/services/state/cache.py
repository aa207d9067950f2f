"""Cached state of a cohort, which replays new log entries before each use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Engine
from sqlalchemy.exc import NoResultFound
from sqlalchemy.orm import Session, sessionmaker

from nearkin.core.errors import ConflictError, NotFoundError
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import Cohort, EntryKind
from nearkin.services.state.entries import is_erasure
from nearkin.services.state.replay import CohortState


class CohortCache:
    """The latest `CohortState` of one cohort, guarded by a lock."""

    def __init__(self, engine: Engine, sessions: sessionmaker[Session], cohort_id: str) -> None:
        self._engine = engine
        self._sessions = sessions
        self._cohort_id = cohort_id
        self._state: CohortState | None = None
        # Always taken before the database's lock, so that the two cannot deadlock.
        self._lock = threading.Lock()
        self.fit_lock = threading.Lock()
        # Serializes edits within this process. The cohort's database lock serializes them across processes.
        self.edit_lock = threading.Lock()

    def invalidate_cache(self) -> None:
        """Discard the state, so that the next use reloads it."""
        with self._lock:
            self._state = None

    @contextmanager
    def read_state(self) -> Iterator[CohortState]:
        """Yield the state with every entry committed so far, by any process."""
        with self._lock:
            yield self._get_current_state()

    @contextmanager
    def begin_write(self) -> Iterator[tuple[Session, Cohort, CohortState]]:
        """Yield a transaction that holds the cohort's lock, with the cohort and its current state.

        Append to the log, and do not modify the state: it changes only by replay, so a rollback cannot affect it.
        """
        with self._lock, self._sessions.begin() as session:
            state = self._get_current_state()  # may be slow, so it runs before the database lock is taken
            cohort = cohort_log.lock_cohort(session, self._cohort_id)
            yield session, cohort, state if state.version == cohort.version else self._replay_new_entries(session)

    def _get_current_state(self) -> CohortState:
        with self._engine.connect() as connection:
            version = cohort_log.get_version(connection, self._cohort_id)
        if self._state and self._state.version == version:
            return self._state
        with self._sessions() as session:
            return self._replay_new_entries(session)

    def _replay_new_entries(self, session: Session) -> CohortState:
        entries = cohort_log.list_entries_after(session, self._cohort_id, self._state.version if self._state else 0)
        state, self._state = self._state, None  # discard the state if the replay fails
        if state and any(entry.kind is EntryKind.build or is_erasure(entry) for entry in entries):
            state, entries = None, cohort_log.list_entries_after(session, self._cohort_id, 0)
        try:
            if state is None:
                build_entry = next((entry for entry in reversed(entries) if entry.kind is EntryKind.build), None)
                if build_entry is None:
                    raise self._build_not_ready_error(session)
                state = CohortState.from_build_entry(session, build_entry)
            state.replay_entries(session, entries)
        except NoResultFound:  # an erasure has just deleted the snapshot
            raise self._build_not_ready_error(session) from None
        self._state = state
        return state

    def _build_not_ready_error(self, session: Session) -> Exception:
        cohort = session.get(Cohort, self._cohort_id)
        if cohort is None:
            return NotFoundError("There is no such cohort.")
        if cohort.error:
            return ConflictError(f"The cohort could not be built. {cohort.error}")
        return ConflictError("The cohort is still being built. Try again when its status is ready.")
