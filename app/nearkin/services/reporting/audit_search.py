"""Search and export of the audit log."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Annotated, Any

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from sqlalchemy import ColumnElement, false, or_, select

from nearkin.core.errors import NotFoundError
from nearkin.core.string_types import SingleLineText
from nearkin.db.models.audit import AuditEvent, AuditKind
from nearkin.db.models.cohorts import Cohort
from nearkin.pipeline.csv_export import iter_csv_chunks
from nearkin.services.accounts import accounts
from nearkin.services.context import AppContext
from nearkin.services.reporting import audit_subjects

PAGE_SIZE = 100
EXPORT_BATCH_SIZE = 10_000  # rows read in one transaction

QueryDate = Annotated[date, Field(gt=date(1970, 1, 1))]


class AuditQuery(BaseModel):
    """Filters on audit events, which must all match. An empty value is ignored."""

    account: SingleLineText = Field("", description="An account's name.")
    cohort: SingleLineText = Field("", description="A cohort's id.")
    patient: SingleLineText = Field("", description="An id or an alias. An erased patient is found only by alias.")
    kind: AuditKind | None = None
    refused: bool = Field(False, description="Only events with a status of 400 or more.")
    since: QueryDate | None = Field(None, description="The first day, in UTC.")
    until: QueryDate | None = Field(None, description="The last day, in UTC.")
    before: int | None = Field(None, ge=1, lt=2**53, description="Only events older than the one with this id.")

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value != ""}


class AuditEventView(BaseModel):
    """One audit event."""

    model_config = ConfigDict(from_attributes=True)

    id: int
    at: datetime
    account: str = Field(description="Empty for an unauthenticated caller.")
    address: str
    kind: AuditKind
    action: str
    status: int = Field(description="The HTTP status of the response.")
    cohort_id: str
    patients: list[str] = Field(description="Patient aliases. Empty for a listing or export of a whole cohort.")
    model_version: int | None = Field(description="The version whose risks were served or published.")
    detail: str
    route: str
    request_id: str

    @field_validator("patients", mode="before")
    @classmethod
    def _split_aliases(cls, alias_text: str) -> list[str]:
        return alias_text.split()


class AuditEventPage(BaseModel):
    """One page of audit events."""

    events: list[AuditEventView] = Field(description="Newest first.")
    before: int | None = Field(description="The value of `before` for the next page, or null on the last page.")


def search_events(context: AppContext, query: AuditQuery) -> AuditEventPage:
    """Return up to `PAGE_SIZE` events that match `query`, newest first."""
    events = [
        AuditEventView.model_validate(row)
        for row in _fetch_rows(context, _build_conditions(context, query), query.before, PAGE_SIZE + 1)
    ]
    return AuditEventPage(
        events=events[:PAGE_SIZE], before=events[PAGE_SIZE - 1].id if len(events) > PAGE_SIZE else None
    )


def export_events_csv(context: AppContext, query: AuditQuery) -> Iterator[str]:
    """Yield all matching events as CSV chunks. Each batch has its own transaction, so a slow client holds none open."""
    conditions, before_id, names = _build_conditions(context, query), query.before, list(AuditEventView.model_fields)
    yield ",".join(names) + "\n"
    while rows := _fetch_rows(context, conditions, before_id, EXPORT_BATCH_SIZE):
        table = pl.DataFrame({name: [getattr(row, name) for row in rows] for name in names})
        table = table.with_columns(pl.col("at").dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ"))
        yield "".join(iter_csv_chunks(table)).partition("\n")[2]
        before_id = rows[-1].id


def _fetch_rows(
    context: AppContext, conditions: list[ColumnElement[bool]], before_id: int | None, max_count: int
) -> list[Any]:
    query = select(AuditEvent.__table__).where(*conditions, *([AuditEvent.id < before_id] if before_id else []))
    with context.engine.connect() as connection:
        return list(connection.execute(query.order_by(AuditEvent.id.desc()).limit(max_count)))


def _build_conditions(context: AppContext, query: AuditQuery) -> list[ColumnElement[bool]]:
    conditions = []
    if query.account:
        account = accounts.find_account(context, query.account)
        conditions.append(AuditEvent.account == account.name if account else false())
    if query.cohort:
        conditions.append(AuditEvent.cohort_id == query.cohort)
    if query.patient:
        conditions.append(_build_patient_condition(context, query))
    if query.kind:
        conditions.append(AuditEvent.kind == query.kind)
    if query.refused:
        conditions.append(AuditEvent.status >= 400)
    if query.since:
        conditions.append(AuditEvent.at >= datetime.combine(query.since, time.min, UTC))
    if query.until:
        conditions.append(AuditEvent.at <= datetime.combine(query.until, time.max, UTC))
    return conditions


def _build_patient_condition(context: AppContext, query: AuditQuery) -> ColumnElement[bool]:
    def build_alias_condition(alias: str) -> ColumnElement[bool]:
        return (" " + AuditEvent.patients + " ").contains(f" {alias} ", autoescape=True)

    with context.sessions() as session:
        cohort_ids = [query.cohort] if query.cohort else session.scalars(select(Cohort.id)).all()
    conditions = [build_alias_condition(query.patient.upper())]
    for cohort_id in cohort_ids:
        with suppress(NotFoundError):
            alias = audit_subjects.get_alias_from_table(context, cohort_id, query.patient)
            conditions.append((AuditEvent.cohort_id == cohort_id) & build_alias_condition(alias))
    return or_(*conditions)
