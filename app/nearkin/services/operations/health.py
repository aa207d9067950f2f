"""Readiness checks and job queue statistics."""

import shutil
from dataclasses import dataclass

from sqlalchemy import func, select

from nearkin.db.errors import is_outage
from nearkin.db.models.base import get_utc_now
from nearkin.db.models.jobs import Job, JobState
from nearkin.services.context import AppContext

MIN_FREE_BYTES = 16 * 2**20  # with less free space in the data directory, the server reports that it is not ready


@dataclass(frozen=True)
class JobQueueStats:
    """Statistics of the jobs that are queued, running or failed."""

    counts: dict[tuple[str, str], int]  # by kind and state
    max_wait_seconds: float  # time since the oldest job that has not failed became due


def get_free_bytes(context: AppContext) -> int:
    """Return the free space on the data directory's file system."""
    return shutil.disk_usage(context.settings.data_dir).free


def get_job_queue_stats(context: AppContext) -> JobQueueStats | None:
    """Return the queue's statistics, or None if the database is unreachable."""
    query = select(Job.kind, Job.state, func.count(), func.min(Job.due_at)).group_by(Job.kind, Job.state)
    try:
        with context.sessions() as session:
            rows = session.execute(query).all()
    except Exception as error:
        if is_outage(error):
            return None
        raise
    wait_seconds = [
        (get_utc_now() - due_at).total_seconds() for _, state, _, due_at in rows if state is not JobState.failed
    ]
    return JobQueueStats({(kind, state.value): count for kind, state, count, _ in rows}, max([0, *wait_seconds]))


def get_readiness_error(context: AppContext) -> str | None:
    """Return the reason why the server cannot serve requests, or None if it is ready."""
    if get_free_bytes(context) < MIN_FREE_BYTES:
        return f"The data directory's disk is full: it has less than {MIN_FREE_BYTES >> 20} MiB free."
    return None if get_job_queue_stats(context) else "The database is unreachable."
