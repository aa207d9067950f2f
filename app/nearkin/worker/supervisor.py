"""The thread in the server that starts the worker process and restarts it after a crash."""

import logging
import multiprocessing
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import update
from sqlalchemy.exc import SQLAlchemyError

from nearkin.db.models.jobs import Job, JobState
from nearkin.services.context import AppContext
from nearkin.worker.runner import run_worker

RESTART_DELAY_SECONDS = 2  # between a worker's exit and its restart
LIVENESS_INTERVAL_SECONDS = 0.2  # between checks that the worker is alive

logger = logging.getLogger(__name__)


@contextmanager
def run_supervisor(context: AppContext) -> Iterator[None]:
    """Keep a worker process running for the duration of the block."""
    stop_event = threading.Event()
    supervisor = threading.Thread(target=_supervise_worker, args=(context, stop_event), daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stop_event.set()
        supervisor.join()


def _supervise_worker(context: AppContext, stop_event: threading.Event) -> None:
    while not stop_event.is_set():
        worker = multiprocessing.get_context("spawn").Process(target=run_worker, args=(context.settings,), daemon=True)
        worker.start()
        while worker.is_alive() and not stop_event.wait(LIVENESS_INTERVAL_SECONDS):
            pass
        worker.kill()
        worker.join()
        if not stop_event.wait(RESTART_DELAY_SECONDS):
            logger.error("The worker stopped with code %s, and is being restarted", worker.exitcode)
            _record_crash(context)


def _record_crash(context: AppContext) -> None:
    """Increment `crash_count` of the running jobs, so that one which crashes the worker cannot block its queue."""
    try:
        with context.sessions.begin() as session:
            session.execute(update(Job).filter_by(state=JobState.running).values(crash_count=Job.crash_count + 1))
    except SQLAlchemyError:
        logger.exception("The database is unavailable")
