"""Reads and writes snapshots, which can be larger than one database value.

SQLite and PostgreSQL limit a value to about 1 GB, and PostgreSQL cannot return one over 512 MiB as text. A snapshot
is therefore stored in chunks: the row `NAME`, then `NAME#000001` and so on.
"""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, LargeBinary, delete, func, insert, or_, select
from sqlalchemy.exc import NoResultFound
from sqlalchemy.orm import Session

from nearkin.db.models.cohorts import Snapshot

MAX_CHUNK_BYTES = 64 * 2**20
_SEPARATOR = "#"


def build_name_condition(name: str) -> ColumnElement[bool]:
    """Build the condition that matches every chunk of the snapshots called `name`."""
    return or_(Snapshot.name == name, Snapshot.name.startswith(name + _SEPARATOR, autoescape=True))


def read_snapshot(database: Session | Connection, cohort_id: str, sequence: int, name: str) -> bytes:
    """Return the whole snapshot. Raises `NoResultFound` if there is none."""
    key = Snapshot.cohort_id == cohort_id, Snapshot.sequence == sequence
    row_size = func.length(Snapshot.data)
    # One statement reads all chunks, so a concurrent replacement cannot mix two versions.
    rows = database.execute(
        select(Snapshot.name, row_size, _slice_data(0)).where(*key, build_name_condition(name))
    ).all()
    if not rows:
        raise NoResultFound(f"Entry {sequence} has no snapshot {name!r}.")
    chunks = []
    for row_name, byte_count, first_slice in sorted(rows, key=lambda row: row[0]):
        chunks.append(first_slice or b"")  # SQLite's substr of an empty blob is NULL
        # Release 0.2.0 stored each snapshot in one row, whatever its size.
        for offset in range(MAX_CHUNK_BYTES, byte_count, MAX_CHUNK_BYTES):
            statement = select(_slice_data(offset)).where(*key, Snapshot.name == row_name, row_size == byte_count)
            chunks.append(database.execute(statement).scalar_one())
    return b"".join(chunks)


def add_snapshot(session: Session, cohort_id: str, sequence: int, name: str, data: bytes) -> None:
    """Add `data` to the session as rows of at most `MAX_CHUNK_BYTES`."""
    session.add_all(Snapshot(**row) for row in _iter_chunk_rows(cohort_id, sequence, name, data))


def replace_snapshot(session: Session, cohort_id: str, sequence: int, name: str, data: bytes) -> None:
    """Store `data`, and delete every chunk of an existing snapshot with this key."""
    session.execute(
        delete(Snapshot).filter_by(cohort_id=cohort_id, sequence=sequence).where(build_name_condition(name))
    )
    add_snapshot(session, cohort_id, sequence, name, data)


def copy_snapshots(source: Connection, target: Connection) -> None:
    """Copy every snapshot, one at a time, splitting rows that exceed `MAX_CHUNK_BYTES`."""
    keys = select(Snapshot.cohort_id, Snapshot.sequence, Snapshot.name).where(~Snapshot.name.contains(_SEPARATOR))
    for cohort_id, sequence, name in source.execute(keys).all():
        for row in _iter_chunk_rows(cohort_id, sequence, name, read_snapshot(source, cohort_id, sequence, name)):
            target.execute(insert(Snapshot), row)


def _slice_data(offset: int) -> ColumnElement[bytes]:
    return func.substr(Snapshot.data, offset + 1, MAX_CHUNK_BYTES, type_=LargeBinary)


def _iter_chunk_rows(cohort_id: str, sequence: int, name: str, data: bytes) -> Iterator[dict[str, Any]]:
    for index, offset in enumerate(range(0, max(len(data), 1), MAX_CHUNK_BYTES)):
        row_name = f"{name}{_SEPARATOR}{index:06}" if index else name
        chunk = data[offset : offset + MAX_CHUNK_BYTES]
        yield {"cohort_id": cohort_id, "sequence": sequence, "name": row_name, "data": chunk}
