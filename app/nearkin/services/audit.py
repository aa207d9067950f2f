"""Writing of the audit log. Middleware creates a record for each request, and services add details to it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from sqlalchemy import Connection, Engine, event, insert
from sqlalchemy.orm import Session, sessionmaker

from nearkin.db.models.audit import AuditEvent, AuditKind
from nearkin.db.models.cohorts import Cohort

_INSERT_STATEMENT = insert(AuditEvent)


@dataclass
class AuditRecord:
    """A pending audit event. No field may hold a patient's id or data, since events cannot be erased."""

    kind: AuditKind
    route: str
    action: str
    status: int = 200
    account: str = ""
    address: str = ""
    cohort_id: str = ""
    patients: list[str] = field(default_factory=list)  # aliases
    model_version: int | None = None
    detail: str = ""
    request_id: str = ""
    is_transactional: bool = False  # insert it in the transaction of the change, so that both or neither commit
    is_written: bool = False


current_record: ContextVar[AuditRecord | None] = ContextVar("current_record", default=None)


def update_audit_record(
    *, aliases: Iterable[str] = (), version: int | None = None, detail: str = "", account: str = "", action: str = ""
) -> None:
    """Add details to the current request's record, if any. For a change, call this before the commit.

    `action` replaces the route's default action, for a route that has several.
    """
    if record := current_record.get():
        record.patients = list(dict.fromkeys([*record.patients, *aliases]))
        record.model_version = version or record.model_version
        record.detail = detail or record.detail
        record.account = account or record.account
        record.action = action or record.action


@contextmanager
def suspend_audit() -> Iterator[None]:
    """Keep commits in the block from writing the current record, for commits that only prepare a change."""
    token = current_record.set(None)
    try:
        yield
    finally:
        current_record.reset(token)


def write_audit_record(engine: Engine, record: AuditRecord) -> None:
    """Insert `record` in its own transaction."""
    with engine.begin() as connection:
        _insert_record(connection, record)


def register_session_listeners(sessions: sessionmaker[Session]) -> None:
    """Make commits of `sessions` insert a transactional record, with the id of any new cohort."""

    @event.listens_for(sessions, "pending_to_persistent")
    def record_cohort_id(_: Session, row: object) -> None:
        if isinstance(row, Cohort) and (record := current_record.get()):
            record.cohort_id = row.id

    @event.listens_for(sessions, "before_commit")
    def insert_pending_record(session: Session) -> None:
        if (record := current_record.get()) and record.is_transactional and not record.is_written:
            _insert_record(session.connection(), record)

    @event.listens_for(sessions, "after_commit")
    def mark_record_written(_: Session) -> None:
        if (record := current_record.get()) and record.is_transactional:
            record.is_written = True


def _insert_record(connection: Connection, record: AuditRecord) -> None:
    columns = {name: value for name, value in vars(record).items() if name in AuditEvent.__table__.columns}
    connection.execute(_INSERT_STATEMENT, columns | {"patients": " ".join(record.patients)})
