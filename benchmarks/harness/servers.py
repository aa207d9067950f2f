"""A real server in a temporary directory, with polling for its jobs."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import select

from benchmarks.harness.timing import MemoryMonitor
from nearkin.core.settings import Settings
from nearkin.db.models.jobs import Job, JobState
from nearkin.services.context import AppContext
from tests.support import ApiClient, ServerHandle, assert_success, run_server_process

JOB_TIMEOUT_SECONDS = 900


@dataclass
class RunningServer(ServerHandle):
    process: psutil.Process

    @cached_property
    def admin(self) -> ApiClient:
        api = self.create_client("admin", "admin")
        api.timeout = JOB_TIMEOUT_SECONDS
        return api

    @property
    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def monitor_memory(self) -> MemoryMonitor:
        return MemoryMonitor(self.processes)

    def wait_for_all_jobs(self) -> None:
        """Wait until no job is queued, so that one measurement does not include the work of the last."""

        def is_idle() -> bool:
            with self.context.sessions() as session:
                return session.scalar(select(Job.id).where(Job.state != JobState.failed).limit(1)) is None

        _wait_until(is_idle)

    def wait_for_job(self, path: str) -> dict[str, Any]:
        """Poll `path` until its `progress` is null, and return the response."""
        status = _wait_until(lambda: (status := assert_success(self.admin.get(path)))["progress"] is None and status)
        if status["error"]:
            raise RuntimeError(f"The job at {path} failed: {status['error']}")
        return status

    def run_job(self, path: str, **request: Any) -> dict[str, Any]:
        """Start the job at `path`, and wait for it."""
        assert_success(self.admin.post(path, **request))
        return self.wait_for_job(path)

    def build_cohort(self, table: bytes, **settings: Any) -> str:
        """Upload `table`, wait for its build, and return the cohort's id."""
        cohort_id = assert_success(self.admin.upload_table(table, **settings))["id"]
        return self.wait_for_job(f"/cohorts/{cohort_id}")["id"]


@contextmanager
def run_temporary_server(
    *arguments: str, database_url: str | None = None, **process_options: Any
) -> Iterator[RunningServer]:
    """Run `nearkin serve`. It ignores NEARKIN_DATABASE_URL, which may name a production database."""
    with tempfile.TemporaryDirectory() as directory:
        settings = Settings(data_dir=Path(directory), database_url=database_url)
        with run_server_process(settings, "serve", *arguments, **process_options) as (process, root_url):
            yield RunningServer(AppContext(settings), root_url, psutil.Process(process.pid))


def _wait_until(condition: Callable[[], Any]) -> Any:
    """Poll `condition` at intervals of 1% of the elapsed time, which leaves the cores to a long job."""
    start = time.perf_counter()
    while not (result := condition()):
        if (elapsed_seconds := time.perf_counter() - start) > JOB_TIMEOUT_SECONDS:
            raise TimeoutError(f"A job has not finished after {elapsed_seconds:.0f} s.")
        time.sleep(max(0.03, elapsed_seconds / 100))
    return result
