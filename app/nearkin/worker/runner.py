"""The worker process, which polls for due jobs and runs them."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError
from functools import partial

from filelock import FileLock
from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import aliased

from nearkin.core.errors import UserError
from nearkin.core.logging_config import configure_logging
from nearkin.core.settings import Settings
from nearkin.core.types import ProgressCallback
from nearkin.db.errors import is_outage
from nearkin.db.models.base import get_utc_now
from nearkin.db.models.cohorts import Cohort, CohortStatus
from nearkin.db.models.jobs import Job, JobState
from nearkin.services import jobs
from nearkin.services.cohorts import deletions, refitting
from nearkin.services.context import AppContext
from nearkin.services.feature_source import JobDefinition, JobHandler, JobQueue
from nearkin.services.jobs import JobKind
from nearkin.services.lifecycle import build
from nearkin.services.operations import backup
from nearkin.services.reporting import quality
from nearkin.services.sources import FEATURE_SOURCES

POLL_INTERVAL_SECONDS = 0.05  # between queries of an empty queue
PROGRESS_INTERVAL_SECONDS = 0.25  # minimum time between stored progress updates within one stage
RETRY_DELAY_SECONDS = 2  # after an exception in a polling loop
CLEANUP_INTERVAL_SECONDS = 60  # between scans for expired files
CHECKPOINT_INTERVAL_SECONDS = 5  # between attempts to truncate SQLite's write-ahead log
MAX_JOB_CRASHES = 3  # worker exits during one job, after which the job is marked as failed

_JOB_DEFINITIONS = (
    JobDefinition(JobKind.build, build.build_cohort, JobQueue.build),
    JobDefinition(JobKind.fit, refitting.refit_cohort, JobQueue.fit),
    JobDefinition(JobKind.quality, quality.run_quality_job, JobQueue.analysis),
    *(definition for source in FEATURE_SOURCES for definition in source.list_jobs()),
)
JOB_HANDLERS: dict[str, JobHandler] = {definition.kind: definition.handler for definition in _JOB_DEFINITIONS}
JOB_QUEUES = {
    queue: [definition.kind for definition in _JOB_DEFINITIONS if definition.queue is queue] for queue in JobQueue
}

# A quality job waits for a pending build, which would outdate its estimate.
_BUILD_JOB = aliased(Job)
_IS_BLOCKED = (Job.kind == JobKind.quality) & exists().where(
    _BUILD_JOB.cohort_id == Job.cohort_id, _BUILD_JOB.kind == JobKind.build, _BUILD_JOB.state != JobState.failed
)

logger = logging.getLogger(__name__)


def run_next_job(context: AppContext, kinds: Collection[str] = JOB_HANDLERS) -> bool:
    """Run the oldest due job of `kinds`, and return whether there was one.

    Only one thread runs each kind, so a job in state `running` was interrupted, and runs again.
    """
    with context.sessions() as session:
        query = select(Job).where(
            Job.state != JobState.failed, Job.due_at <= get_utc_now(), Job.kind.in_(kinds), ~_IS_BLOCKED
        )
        job = session.scalar(query.order_by(Job.due_at, Job.id).limit(1))
    if job is None:
        return False
    try:
        if job.crash_count >= MAX_JOB_CRASHES:
            raise UserError(
                f"The {job.kind} job failed: the worker process exited {job.crash_count} times. "
                "The server may have run out of memory."
            )
        on_progress = _build_progress_callback(context, job)
        on_progress("Starting", 0)
        start_time = time.perf_counter()
        with jobs.guard_commits(job):
            JOB_HANDLERS[job.kind](context, job.cohort_id, on_progress)
    except CancelledError:
        pass
    except UserError as error:
        _mark_job_failed(context, job, str(error))
    except Exception as error:
        if is_outage(error):
            raise  # a database outage, so the job stays due
        logger.exception("Job %s (%s) failed", job.id, job.kind)
        _mark_job_failed(context, job, "An internal error stopped the work. The server's log says where.")
    else:
        with context.sessions.begin() as session:
            session.execute(delete(Job).filter_by(id=job.id))
        if job.kind != JobKind.fit:
            log_fields = {
                "job": job.kind,
                "cohort_id": job.cohort_id,
                "seconds": round(time.perf_counter() - start_time, 2),
            }
            logger.info("A job finished", extra={"facts": log_fields})
    return True


def _build_progress_callback(context: AppContext, job: Job) -> ProgressCallback:
    """Return a callback that stores each new stage at once, and throttles updates within a stage."""
    stored_stage, stored_at = "", 0.0

    def store_progress(stage: str, fraction: float) -> None:
        nonlocal stored_stage, stored_at
        if stage == stored_stage and time.monotonic() - stored_at < PROGRESS_INTERVAL_SECONDS:
            return
        with context.sessions.begin() as session:
            statement = (
                update(Job).filter_by(id=job.id).values(state=JobState.running, stage=stage, progress_fraction=fraction)
            )
            if session.scalar(statement.returning(Job.id)) is None:
                raise CancelledError  # the row was deleted: the job was cancelled, or its cohort deleted
        stored_stage, stored_at = stage, time.monotonic()

    return store_progress


def _mark_job_failed(context: AppContext, job: Job, error: str) -> None:
    with context.sessions.begin() as session:
        if job.kind == JobKind.build:  # a cohort with an earlier build keeps serving it
            # The error of a job that an erasure has cancelled may quote the patient.
            is_uncancelled = exists().where(Job.id == job.id)
            cohort_update = (
                update(Cohort).filter_by(id=job.cohort_id, status=CohortStatus.building).where(is_uncancelled)
            )
            session.execute(cohort_update.values(status=CohortStatus.failed, error=error))
        job_update = update(Job).filter_by(id=job.id)
        session.execute(job_update.values(state=JobState.failed, error=error))


def run_worker(settings: Settings) -> None:
    """Run the worker process until the server exits: one thread per queue, plus periodic maintenance."""
    if sys.platform != "win32":
        os.nice(10)  # before any thread starts, so that all inherit a lower priority than requests
    configure_logging()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server handles SIGINT, and then stops this process
    threading.Thread(target=_exit_with_server, daemon=True).start()
    context = AppContext(settings)
    # The operating system releases the lock when its holder exits, and another server's worker then acquires it.
    with FileLock(settings.data_dir / "worker.lock"):
        for kinds in JOB_QUEUES.values():
            threading.Thread(
                target=_run_polling_loop,
                args=(partial(run_next_job, context, kinds), POLL_INTERVAL_SECONDS),
                daemon=True,
            ).start()
        threading.Thread(
            target=_run_polling_loop, args=(partial(_run_checkpoint, context), CHECKPOINT_INTERVAL_SECONDS), daemon=True
        ).start()
        _run_polling_loop(partial(_delete_expired_files, context), CLEANUP_INTERVAL_SECONDS)


def _run_polling_loop(step: Callable[[], bool | None], poll_interval_seconds: float) -> None:
    """Call `step` forever, and sleep for `poll_interval_seconds` whenever it returns a false value."""
    while True:
        try:
            if not step():
                time.sleep(poll_interval_seconds)
        except Exception:
            logger.exception("A polling step failed, and is retried in %s s", RETRY_DELAY_SECONDS)
            time.sleep(RETRY_DELAY_SECONDS)


def _run_checkpoint(context: AppContext) -> None:
    """Truncate the write-ahead log. Returns None, so that `_run_polling_loop` sleeps after every attempt."""
    deletions.truncate_wal(context)


def _delete_expired_files(context: AppContext) -> None:
    """Delete the files of abandoned uploads and backups."""
    for source in FEATURE_SOURCES:
        source.delete_expired_files(context)
    backup.delete_stale_staging(context.settings)


def _exit_with_server() -> None:
    server = multiprocessing.parent_process()
    assert server is not None
    server.join()
    os._exit(0)
