"""Publication of model versions, and resolution of the version that each caller is served."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, NotFoundError
from nearkin.db import cohort_log
from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import Cohort, EntryKind, LogEntry, Publication, Snapshot
from nearkin.db.snapshots import build_name_condition, replace_snapshot
from nearkin.services import audit
from nearkin.services.accounts import permissions
from nearkin.services.cohorts import refitting
from nearkin.services.context import AppContext
from nearkin.services.state.entries import is_erasure
from nearkin.services.state.replay import CohortState
from nearkin.services.state.version_cache import PUBLISHED_FIT_SNAPSHOT

_LATEST_PUBLICATION_QUERY = (
    select(Publication.version, Publication.withdrawn)
    .where(Publication.cohort_id == bindparam("cohort"))
    .order_by(Publication.id.desc())
    .limit(1)
)


class PublicationView(BaseModel):
    """One choice of the version that clients are served."""

    version: int | None = Field(description="Null where the admin chose to serve the latest again.")
    note: str
    by: str
    at: datetime
    withdrawn: bool = Field(description="It held a patient who has since been erased, and is served no more.")


class VersionHistory(BaseModel):
    """A cohort's latest and published versions, and all its publications."""

    latest: int
    published: int | None = Field(description="What clients are served. With null, they are served the latest.")
    history: list[PublicationView] = Field(description="Newest first.")


@contextmanager
def read_state(context: AppContext, cohort_id: str, version: int | None = None) -> Iterator[CohortState]:
    """Yield the state at a `version` from `resolve_version`. None is the latest, with all acknowledged answers."""
    if version is None:
        with context.get_cohort_cache(cohort_id).read_state() as state:
            if not refitting.is_refit_required_for_read(state):
                yield state
                return
        refitting.refit_cohort(context, cohort_id)
    with (
        context.get_cohort_cache(cohort_id) if version is None else context.get_version_cache(cohort_id, version)
    ).read_state() as state:
        yield state


def resolve_version(context: AppContext, account: Account, cohort_id: str, requested_version: int | None) -> int | None:
    """Return the version to serve to `account`, or None for the latest. The result is never cached.

    Raise `NotFoundError` if the version is unknown or not published to this account, and `ConflictError` if it is
    withdrawn.
    """
    if permissions.can_view_unpublished(account):
        if requested_version is not None:
            with context.sessions() as session:
                _require_available_version(session, session.get_one(Cohort, cohort_id), requested_version)
        return requested_version
    with context.engine.connect() as connection:
        query = (
            _LATEST_PUBLICATION_QUERY
            if requested_version is None
            else _LATEST_PUBLICATION_QUERY.where(Publication.version == requested_version)
        )
        publication = connection.execute(query, {"cohort": cohort_id}).first()
    if publication is None:
        if requested_version is None:
            return None
        raise NotFoundError(
            f"Version {requested_version} has not been published. The cohort's `versions` lists those that have."
        )
    version, is_withdrawn = publication
    if is_withdrawn:
        context.get_version_cache.cache_clear()  # another process may have performed the erasure
        raise _build_withdrawn_error(version)
    return version


def get_version_history(context: AppContext, cohort_id: str) -> VersionHistory:
    """Return the cohort's latest version and its publications, newest first."""
    with context.sessions() as session:
        query = select(Publication, Account.name).join(Account).where(Publication.cohort_id == cohort_id)
        history = [
            PublicationView(version=row.version, note=row.note, by=name, at=row.created_at, withdrawn=row.withdrawn)
            for row, name in session.execute(query.order_by(Publication.id.desc()))
        ]
        latest_version = session.get_one(Cohort, cohort_id).version
    return VersionHistory(latest=latest_version, published=history[0].version if history else None, history=history)


def is_published(context: AppContext, cohort_id: str, version: int) -> bool:
    """Return whether `version` was ever published, even if it has since been withdrawn."""
    with context.engine.connect() as connection:
        result = connection.execute(
            _LATEST_PUBLICATION_QUERY.where(Publication.version == version), {"cohort": cohort_id}
        )
        return result.first() is not None


def publish_version(context: AppContext, admin: Account, cohort_id: str, version: int | None, note: str) -> None:
    """Serve `version`, by default the current one, to clients. Publishing an earlier version rolls back."""
    with audit.suspend_audit():
        if version is None:
            refitting.refit_cohort(context, cohort_id)
        with read_state(context, cohort_id, resolve_version(context, admin, cohort_id, version)) as state:
            version, fit = state.version, cohort_log.serialize_arrays(state.model.parameters)
    audit.update_audit_record(version=version)
    with context.sessions.begin() as session:
        _require_available_version(session, cohort_log.lock_cohort(session, cohort_id), version)
        fit_query = select(LogEntry.sequence).filter_by(cohort_id=cohort_id, kind=EntryKind.fit)
        if fit_sequence := session.scalar(
            fit_query.where(LogEntry.sequence <= version).order_by(LogEntry.sequence.desc()).limit(1)
        ):
            replace_snapshot(session, cohort_id, fit_sequence, PUBLISHED_FIT_SNAPSHOT, fit)
        session.add(Publication(cohort_id=cohort_id, version=version, note=note, account_id=admin.id))


def serve_latest_version(context: AppContext, admin: Account, cohort_id: str) -> None:
    """Record that clients are served whichever version is the latest."""
    with context.sessions.begin() as session:
        cohort_log.lock_cohort(session, cohort_id)
        session.add(Publication(cohort_id=cohort_id, version=None, note="", account_id=admin.id))


def erase_patient(context: AppContext, session: Session, cohort: Cohort, key: int) -> None:
    """Withdraw all published versions, since each may depend on the patient. Clients need a new publication."""
    statement = update(Publication).filter_by(cohort_id=cohort.id).where(Publication.version.is_not(None))
    session.execute(statement.values(withdrawn=True))
    session.execute(delete(Snapshot).filter_by(cohort_id=cohort.id).where(build_name_condition(PUBLISHED_FIT_SNAPSHOT)))
    context.get_version_cache.cache_clear()


def _require_available_version(session: Session, cohort: Cohort, version: int) -> None:
    if version > cohort.version:
        raise NotFoundError(f"There is no version {version}. The latest is {cohort.version}.")
    later_tables = (
        select(LogEntry).filter_by(cohort_id=cohort.id, kind=EntryKind.table).where(LogEntry.sequence > version)
    )
    if any(map(is_erasure, session.scalars(later_tables))):
        raise _build_withdrawn_error(version)


def _build_withdrawn_error(version: int | None) -> ConflictError:
    return ConflictError(f"Version {version} was withdrawn when a patient was erased. An admin must publish a new one.")
