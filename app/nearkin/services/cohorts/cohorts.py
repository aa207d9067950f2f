"""Creation, summaries, settings and deletion of cohorts."""

import hashlib
import json
import secrets
import shutil
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from nearkin.core.errors import StaleVersionError
from nearkin.db import cohort_log
from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import Cohort, CohortStatus
from nearkin.db.models.jobs import JobResult
from nearkin.pipeline.settings import CohortSettings, parse_settings, validate_settings
from nearkin.services import audit, jobs
from nearkin.services.accounts import permissions
from nearkin.services.cohorts.deletions import flush_deletions
from nearkin.services.context import AppContext
from nearkin.services.jobs import JobProgress
from nearkin.services.state.entries import SettingsPayload, TablePayload, append_entry
from nearkin.services.state.patients import CohortPatients
from nearkin.services.state.source_table import SourceTable
from nearkin.tables.schema.schema import Schema

_LEAKAGE_RESULT_NAME = "held out"


class CohortSummary(BaseModel):
    """A cohort's name, size, build status and latest model version."""

    id: str
    name: str
    status: CohortStatus
    error: str | None = Field(description="Why the last build failed. A cohort that was ready before stays so.")
    patients: int
    model_version: int
    progress: JobProgress | None = Field(description="Of the build under way, if any.")
    created_at: datetime
    held_out: list[str] = Field(description="Columns that seem to give an outcome away, until an admin confirms them.")


def create_cohort(
    context: AppContext,
    admin: Account,
    name: str,
    patients: CohortPatients,
    settings: CohortSettings,
    source_table: SourceTable | None = None,
    before_commit: Callable[[Session, Cohort, CohortPatients], None] | None = None,
) -> CohortSummary:
    """Store the cohort, run `before_commit` and queue the build in one transaction. Return the summary."""
    settings_json = validate_settings(settings, patients.dataset.schema).model_dump(mode="json")
    payload, snapshots = serialize_table_entry(patients, source_table)
    with context.sessions.begin() as session:
        cohort = Cohort(id=secrets.token_hex(8), name=name, patient_count=len(patients.keys), settings=settings_json)
        session.add(cohort)
        session.flush()
        append_entry(session, cohort, payload, admin.id, snapshots)
        append_entry(session, cohort, SettingsPayload(settings_document=settings_json), admin.id)
        update_table_summary(session, cohort, patients)
        if before_commit:
            before_commit(session, cohort, patients)
        jobs.enqueue_job(session, cohort, jobs.JobKind.build)
        return _build_summary(session, cohort)


def serialize_table_entry(
    patients: CohortPatients, source_table: SourceTable | None
) -> tuple[TablePayload, dict[str, bytes]]:
    """Return the payload and snapshots of a table entry."""
    metadata, source_snapshots = source_table.to_entry_data() if source_table else (None, {})
    payload = TablePayload(
        schema_document=patients.dataset.schema.model_dump(mode="json"),
        source_table=metadata,
        next_key=source_table.next_key if source_table else None,
    )
    return payload, {"patients": patients.to_parquet()} | source_snapshots


def update_table_summary(session: Session, cohort: Cohort, patients: CohortPatients) -> None:
    """Store the patient count and the suspected leakage columns, which `CohortSummary` reports."""
    cohort.patient_count = len(patients.keys)
    leakage_columns = [column.name for column in patients.dataset.schema.excluded if column.held_out]
    session.merge(JobResult(cohort_id=cohort.id, name=_LEAKAGE_RESULT_NAME, content={"columns": leakage_columns}))


def get_summary(context: AppContext, cohort_id: str) -> CohortSummary:
    """Return the cohort's summary without loading its model."""
    with context.sessions() as session:
        return _build_summary(session, session.get_one(Cohort, cohort_id))


def list_accessible_cohorts(context: AppContext, account: Account) -> list[CohortSummary]:
    """Return the summaries of the cohorts that `account` may see, newest first."""
    with context.sessions() as session:
        cohorts = session.scalars(
            permissions.build_accessible_cohorts_query(account).order_by(Cohort.created_at.desc())
        ).all()
        return [_build_summary(session, cohort) for cohort in cohorts]


def get_settings(context: AppContext, cohort_id: str) -> CohortSettings:
    """Return the latest settings, which may be newer than the build in use."""
    with context.sessions() as session:
        return CohortSettings.model_validate(session.get_one(Cohort, cohort_id).settings)


def get_uploaded_schema(context: AppContext, cohort_id: str) -> Schema:
    """Return the schema of the latest table, without derived columns. It does not need a build."""
    with context.sessions() as session:
        return TablePayload.load_latest(session, cohort_id).parse_schema()


def hash_settings(settings: CohortSettings) -> str:
    """Return a digest of `settings`, which is their version in `expected_versions`."""
    return hashlib.sha256(json.dumps(settings.model_dump(mode="json"), sort_keys=True).encode()).hexdigest()[:32]


def update_settings(
    context: AppContext,
    admin: Account,
    cohort_id: str,
    changes: Mapping[str, Any],
    *,
    name: str | None = None,
    expected_versions: Collection[str] | None = None,
) -> CohortSettings:
    """Replace the settings in `changes` and the cohort's `name` atomically. Rebuild if the model depends on one."""
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        if expected_versions is not None and hash_settings(parse_settings(cohort.settings)) not in expected_versions:
            raise StaleVersionError("The settings have changed since the version in If-Match. Nothing was saved.")
        # Read under the lock, so that a concurrent plan change or erasure cannot change the outcomes' levels.
        schema = TablePayload.load_latest(session, cohort_id).parse_schema()
        new_settings = validate_settings(parse_settings({**cohort.settings, **changes}), schema)
        cohort.name = name or cohort.name
        store_settings(session, cohort, new_settings, admin.id)
    return new_settings


def store_settings(session: Session, cohort: Cohort, new_settings: CohortSettings, author_id: int | None) -> None:
    """Append a settings entry if `new_settings` differ from the current ones, and queue a build if needed."""
    old_settings = CohortSettings.model_validate(cohort.settings)
    if new_settings != old_settings:
        cohort.settings = new_settings.model_dump(mode="json")
        append_entry(session, cohort, SettingsPayload(settings_document=cohort.settings), author_id)
    if new_settings.get_build_settings() != old_settings.get_build_settings():
        enqueue_build(session, cohort)


def rename_cohort(context: AppContext, cohort_id: str, name: str) -> None:
    """Set the cohort's name. This appends no log entry."""
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        if cohort.name == name:
            audit.update_audit_record(action="keep cohort name")
        cohort.name = name


def rebuild_cohort(context: AppContext, cohort_id: str) -> None:
    """Queue a build from the latest table and settings."""
    with context.sessions.begin() as session:
        enqueue_build(session, cohort_log.lock_cohort(session, cohort_id))


def enqueue_build(session: Session, cohort: Cohort) -> None:
    """Queue a build in the transaction of `session`, and clear a failed status."""
    if cohort.status is CohortStatus.failed:
        cohort.status, cohort.error = CohortStatus.building, None
    jobs.enqueue_job(session, cohort, jobs.JobKind.build)


def delete_cohort(context: AppContext, cohort_id: str) -> None:
    """Delete the cohort with its patients, answers and files."""
    with context.sessions.begin() as session:
        session.delete(cohort_log.lock_cohort(session, cohort_id))
    context.get_cohort_cache.cache_clear()
    if get_cohort_directory(context, cohort_id).exists():
        shutil.rmtree(get_cohort_directory(context, cohort_id))
    flush_deletions(context)


def get_cohort_directory(context: AppContext, cohort_id: str) -> Path:
    """Return the directory of the cohort's files that are too large for the database."""
    return context.settings.data_dir / "cohorts" / cohort_id


def _build_summary(session: Session, cohort: Cohort) -> CohortSummary:
    job = jobs.get_current_job(session, cohort.id, jobs.JobKind.build)
    leakage_result = session.get(JobResult, (cohort.id, _LEAKAGE_RESULT_NAME))
    return CohortSummary(
        id=cohort.id,
        name=cohort.name,
        status=cohort.status,
        error=job.error if job else None,
        patients=cohort.patient_count,
        model_version=cohort.version,
        progress=jobs.get_progress(job),
        created_at=cohort.created_at,
        held_out=leakage_result.content["columns"] if leakage_result else [],
    )
