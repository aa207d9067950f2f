"""Locking and reading of a cohort's append-only log. `services.state.entries` defines and writes its payloads."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, select, update
from sqlalchemy.orm import Session

from nearkin.core.errors import NotFoundError, StorageFormatError
from nearkin.db.models.cohorts import Cohort, EntryKind, LogEntry
from nearkin.db.snapshots import read_snapshot

ARRAY_FORMAT_VERSION = 1  # increment, and migrate in `deserialize_arrays`, when an array's key or meaning changes
_FORMAT_KEY = "format version"  # absent in snapshots of schema 0003, which are version 1
_VERSION_QUERY = select(Cohort.version).where(Cohort.id == bindparam("cohort"))  # every read runs it


def lock_cohort(session: Session, cohort_id: str) -> Cohort:
    """Return the cohort, locked against other writers until the transaction ends, or raise `NotFoundError`.

    A no-op update locks the row in PostgreSQL, and the file in SQLite, which has no FOR UPDATE.
    """
    noop_update = update(Cohort).where(Cohort.id == cohort_id).values(version=Cohort.version).returning(Cohort)
    cohort = session.scalar(noop_update, execution_options={"populate_existing": True, "synchronize_session": False})
    if cohort is None:
        raise NotFoundError("There is no such cohort.")
    return cohort


def get_version(connection: Connection, cohort_id: str) -> int | None:
    """Return the sequence number of the cohort's last entry, or None if the cohort does not exist."""
    return connection.scalar(_VERSION_QUERY, {"cohort": cohort_id})


def list_entries_after(session: Session, cohort_id: str, sequence: int) -> list[LogEntry]:
    """Return the entries with a sequence number above `sequence`, in order."""
    query = select(LogEntry).where(LogEntry.cohort_id == cohort_id, LogEntry.sequence > sequence)
    return list(session.scalars(query.order_by(LogEntry.sequence)))


def get_latest_entry(session: Session, cohort_id: str, kind: EntryKind) -> LogEntry:
    """Return the last entry of `kind`. Raise `NoResultFound` if there is none."""
    query = select(LogEntry).where(LogEntry.cohort_id == cohort_id, LogEntry.kind == kind)
    return session.scalars(query.order_by(LogEntry.sequence.desc()).limit(1)).one()


def read_entry_snapshot(session: Session, entry: LogEntry, name: str) -> bytes:
    """Return the snapshot `name` of `entry`. Raise `NoResultFound` if there is none."""
    return read_snapshot(session, entry.cohort_id, entry.sequence, name)


def serialize_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Return `arrays` as an npz archive with a format version, and without pickle."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **{**arrays, _FORMAT_KEY: np.array(ARRAY_FORMAT_VERSION)})
    return buffer.getvalue()


def deserialize_arrays(data: bytes) -> dict[str, NDArray[Any]]:
    """Return the arrays of an npz archive. Raise `StorageFormatError` if its format version is too new."""
    arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
    if (format_version := int(arrays.pop(_FORMAT_KEY, 1))) > ARRAY_FORMAT_VERSION:
        raise StorageFormatError(
            f"The arrays have format version {format_version}, and this release reads up to {ARRAY_FORMAT_VERSION}."
        )
    return arrays
