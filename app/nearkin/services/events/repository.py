"""Storage of events in the log. Each entry holds complete timelines, which replace its patients' earlier ones."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic import BaseModel
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from nearkin.core.types import Bools
from nearkin.db import cohort_log
from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import Cohort, EntryKind, LogEntry
from nearkin.db.models.jobs import JobResult
from nearkin.events.settings import EventSettings
from nearkin.events.timelines import TIMELINE_SCHEMA, EventBatch, Timelines, gather_values
from nearkin.services.context import AppContext
from nearkin.services.state.entries import EventOrigin, append_entry
from nearkin.services.state.patients import CohortPatients

SUMMARY_RESULT_NAME = "events"  # the job result that holds the last build's event summary


@dataclass(frozen=True)
class StoredEvents:
    """The current events of a list of patients."""

    timelines: Timelines  # the whole history before the index time
    has_records: Bools  # (patient_count,): whose records were uploaded, even if they hold no event


def build_entries_query(cohort_id: str) -> Select[LogEntry]:
    """Build the query for the cohort's `events` entries, oldest first."""
    return select(LogEntry).filter_by(cohort_id=cohort_id, kind=EntryKind.events).order_by(LogEntry.sequence)


def has_events(context: AppContext, cohort_id: str) -> bool:
    """Return whether the cohort was created from health records."""
    return get_origin(context, cohort_id) is not None


def get_origin(context: AppContext, cohort_id: str) -> EventOrigin | None:
    """Return the origin of the cohort's first `events` entry, or None if it has none."""
    with context.sessions() as session:
        first_entry = session.scalar(build_entries_query(cohort_id).limit(1))
        return EventOrigin.from_entry(first_entry) if first_entry else None


def append_events(
    session: Session,
    cohort: Cohort,
    admin: Account,
    source: EventOrigin,
    batch: EventBatch,
    keys: Sequence[int | None],
    dictionary: pl.DataFrame,
) -> None:
    """Append an `events` entry. `keys` has one key per patient of `batch`, and None drops that patient's events."""
    key_column = pl.Series("key", keys, dtype=pl.Int64)
    rows = batch.rows.sort("patient").select(gather_values(key_column, "patient").alias("key"), pl.exclude("patient"))
    keyed_batch = EventBatch(rows.drop_nulls("key"), batch.spellings).compact_spellings()
    frames = {
        "events": keyed_batch.rows,
        "spellings": keyed_batch.spellings,
        "keys": key_column.drop_nulls().to_frame(),
        "dictionary": dictionary,
    }
    snapshots = {name: serialize_frame(frame) for name, frame in frames.items()}
    append_entry(session, cohort, source, admin.id, snapshots)


def serialize_frame(frame: pl.DataFrame) -> bytes:
    """Return `frame` as Parquet."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def read_frames(session: Session, entries: Sequence[LogEntry], name: str) -> list[pl.DataFrame]:
    """Return the Parquet snapshot `name` of each of `entries`."""
    return [pl.read_parquet(cohort_log.read_entry_snapshot(session, entry, name)) for entry in entries]


def load_events(context: AppContext, cohort_id: str, patients: CohortPatients) -> StoredEvents | None:
    """Return the latest events of `patients`, indexed by their positions, or None if the cohort has none."""
    with context.sessions() as session:
        entries = session.scalars(build_entries_query(cohort_id)).all()
        parts = list(
            zip(*(read_frames(session, entries, name) for name in ("keys", "events", "spellings")), strict=True)
        )
    if not parts:
        return None
    pending_patients = pl.DataFrame({"key": patients.keys}, {"key": pl.Int64}).with_row_index("patient")
    batches = []
    for keys, events, spellings in reversed(parts):
        rows = events.join(pending_patients, on="key").select(TIMELINE_SCHEMA.names())
        batches.append(EventBatch(rows, spellings))
        pending_patients = pending_patients.join(keys, on="key", how="anti")
    has_records = ~np.isin(np.arange(len(patients.keys)), pending_patients["patient"].to_numpy())
    return StoredEvents(Timelines.from_batches(batches[::-1], len(patients.keys)), has_records)


def load_window_timelines(
    context: AppContext, cohort_id: str, patients: CohortPatients, settings: EventSettings
) -> Timelines | None:
    """Return the events in the window of `settings`, or None if the cohort has no events."""
    stored_events = load_events(context, cohort_id, patients)
    return stored_events.timelines.select_window(settings.from_days, settings.until_days) if stored_events else None


def load_vocabulary(
    context: AppContext, cohort_id: str, version: int | None = None
) -> tuple[list[EventBatch], pl.DataFrame]:
    """Return the spellings at `version`, as batches without events, and the dictionary of names and groups."""
    with context.sessions() as session:
        entries = [
            entry
            for entry in session.scalars(build_entries_query(cohort_id))
            if entry.sequence <= (version or entry.sequence)
        ]
        batches = [
            EventBatch(pl.DataFrame(schema=TIMELINE_SCHEMA), spellings)
            for spellings in read_frames(session, entries, "spellings")
        ]
        return batches, pl.concat(read_frames(session, entries, "dictionary"))


def save_result(context: AppContext, cohort_id: str, result: BaseModel) -> None:
    """Store `result` as the event summary of the latest build."""
    with context.sessions.begin() as session:
        cohort_log.lock_cohort(session, cohort_id)
        session.merge(JobResult(cohort_id=cohort_id, name=SUMMARY_RESULT_NAME, content=result.model_dump(mode="json")))
