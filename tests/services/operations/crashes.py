"""A scenario in which simulated clinicians answer while a real two-process server is killed repeatedly."""

import multiprocessing
import random
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import httpx
import numpy as np
import uvicorn
from sqlalchemy import func, select

from nearkin.db import cohort_log
from nearkin.db.models.audit import AuditEvent
from nearkin.db.models.cohorts import EntryKind
from nearkin.db.models.jobs import Job, JobState
from nearkin.services.context import AppContext
from nearkin.web.application import create_app
from nearkin.worker import runner
from tests.support import ServerHandle, assert_success, build_display_order_tiers, generate_cohort_table, wait_until

CLINICIAN_COUNT = 20
TIMEOUT_SECONDS = 300

# The same processes as `nearkin serve --workers 2`, but forked with their imports preloaded, for fast restarts.
_PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
_PROCESS_CONTEXT.set_forkserver_preload(["sqlalchemy.dialects.postgresql", "psycopg", "osqp", "pytest", __name__])


def _run_server(settings, listener):
    config = uvicorn.Config(create_app(AppContext(settings)), log_config=None, timeout_keep_alive=TIMEOUT_SECONDS)
    uvicorn.Server(config).run([listener])


@dataclass
class CrashTestResult:
    kill_count: int = 0
    build_kill_count: int = 0
    answer_kill_count: int = 0
    acknowledged_count: int = 0
    retry_count: int = 0
    difference_from_rebuild: float = 0


class CrashScenario:
    def __init__(self, settings, patient_count=100, seed=0):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.settings, self.patient_count, self.random = settings, patient_count, random.Random(seed)
        self.server = ServerHandle(AppContext(settings), f"http://127.0.0.1:{self.port}")
        self.admin = self.server.create_client("admin", "admin")
        self.admin.timeout = TIMEOUT_SECONDS
        self.ready_event, self.stop_event, self.in_flight = threading.Event(), threading.Event(), set()
        self.answer_permits = threading.Semaphore(0)  # makes the answer count independent of machine speed
        self.acknowledged_answers, self.retried_ids, self.result = {}, [], CrashTestResult()

    def run_scenario(self, kill_count, on_progress=lambda outcome: None):
        self._start_processes()
        try:
            self.cohort = self.admin.build_cohort(generate_cohort_table(self.patient_count, self.patient_count // 4))
            with ThreadPoolExecutor(CLINICIAN_COUNT) as pool:
                futures = [pool.submit(self._simulate_clinician, number) for number in range(CLINICIAN_COUNT)]
                try:
                    for kill_index in range(kill_count):
                        if kill_index % 2 == 0:
                            self._wait_for_running_build()
                        self._wait_for_in_flight_answer(
                            answer_count=self.random.randint(0, 2 if kill_index % 2 == 0 else 5)
                        )
                        self._crash_server()
                        on_progress(self.result)
                        self._start_processes()
                        assert not any(future.done() and future.result() for future in futures)
                    # The last answers follow the last build, so that the final risks are not a fresh rebuild's.
                    wait_until(lambda: not self._list_jobs(kind="build"), TIMEOUT_SECONDS)
                finally:
                    self.stop_event.set()
                    self.ready_event.set()
                    self.answer_permits.release(CLINICIAN_COUNT)
            for future in futures:
                future.result()
            self._assert_consistency()
        finally:
            self._kill_processes()
            self.server.context.close_connections()
        return self.result

    def _start_processes(self):
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.processes = [
                _PROCESS_CONTEXT.Process(target=_run_server, args=(self.settings, listener)) for _ in range(2)
            ]
            self.processes.append(_PROCESS_CONTEXT.Process(target=runner.run_worker, args=(self.settings,)))
            for process in self.processes:
                process.start()

        def is_ready():
            assert all(process.is_alive() for process in self.processes), "the server did not start"
            with suppress(httpx.TransportError):
                return self.admin.get(f"{self.server.root_url}/readyz").is_success

        wait_until(is_ready, TIMEOUT_SECONDS)
        self.ready_event.set()

    def _crash_server(self):
        self.ready_event.clear()
        self.result.answer_kill_count += bool(self.in_flight)
        self._kill_processes()
        self.result.kill_count += 1
        self.result.build_kill_count += any(
            job.progress_fraction > 0 for job in self._list_jobs(kind="build", state=JobState.running)
        )

    def _kill_processes(self):
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.join()

    def _wait_for_running_build(self):
        """Wait for a random point in a resumed build, a first build or a rebuild."""
        if self.result.kill_count % 20 == 2:
            assert_success(
                self.admin.upload_table(
                    generate_cohort_table(self.patient_count, self.patient_count // 4, seed=self.result.kill_count)
                )
            )
        elif not self._list_jobs(kind="build"):
            assert_success(self.admin.post(f"/cohorts/{self.cohort}/rebuild"))
        progress_threshold = self.random.uniform(0, 0.9)
        wait_until(
            lambda: (
                [job.progress_fraction > progress_threshold for job in self._list_jobs(kind="build")][:1] != [False]
            ),
            TIMEOUT_SECONDS,
        )

    def _wait_for_in_flight_answer(self, answer_count):
        """Release a burst of answers, and wait until `answer_count` are acknowledged and one is in flight."""
        target_count, deadline = len(self.acknowledged_answers) + answer_count, time.monotonic() + TIMEOUT_SECONDS
        self.answer_permits.release(answer_count + 2)
        while len(self.acknowledged_answers) < target_count or not self.in_flight:
            assert time.monotonic() < deadline
            if len(self.acknowledged_answers) >= target_count + 2:  # all were acknowledged between two polls
                target_count += 2
                self.answer_permits.release(2)
            time.sleep(0.001)
        time.sleep(self.random.uniform(0, 0.005))

    def _simulate_clinician(self, number):
        rng = random.Random(number)
        with self.server.create_client(f"doctor {number}", "clinician", self.cohort) as client:
            client.timeout = TIMEOUT_SECONDS
            while not self.stop_event.is_set():
                question = self._retry_request(lambda: client.post(f"/cohorts/{self.cohort}/questions/next"))
                if question is None:
                    return
                tiers = rng.sample(build_display_order_tiers(question), len(question["neighbors"]))

                def send_answer(question=question, tiers=tiers):
                    self.in_flight.add(number)
                    try:
                        return client.submit_answer(question, tiers)
                    except httpx.TransportError:
                        self.retried_ids.append(question["id"])
                        raise
                    finally:
                        self.in_flight.discard(number)

                self.answer_permits.acquire()
                self.acknowledged_answers[question["id"]] = (tiers, self._retry_request(send_answer))

    def _retry_request(self, request):
        while True:
            assert self.ready_event.wait(TIMEOUT_SECONDS)
            try:
                return assert_success(request())
            except httpx.TransportError:
                if self.stop_event.wait(0.05) and not all(process.is_alive() for process in self.processes):
                    raise

    def _list_jobs(self, **filters):
        with self.server.context.sessions() as session:
            jobs = session.scalars(select(Job).filter_by(**filters)).all()
        assert not [job.error for job in jobs if job.error]
        return jobs

    def _assert_consistency(self):
        context = self.server.context
        wait_until(lambda: not self._list_jobs(), TIMEOUT_SECONDS)
        assert {cohort["status"] for cohort in assert_success(self.admin.get("/cohorts"))} == {"ready"}
        with context.get_cohort_cache(self.cohort).read_state() as state, context.sessions() as session:
            alias_by_key = dict(zip(state.patients.keys, state.patients.aliases, strict=True))
            entries = cohort_log.list_entries_after(session, self.cohort, 0)
            audit_count = session.scalar(select(func.count()).where(AuditEvent.action == "answer question"))
        assert [entry.sequence for entry in entries] == list(range(1, len(entries) + 1))
        answers = [entry for entry in entries if entry.kind is EntryKind.answer]
        assert Counter(entry.content["question"] for entry in answers) == Counter(self.acknowledged_answers.keys())
        for entry in answers:
            tiers, result = self.acknowledged_answers[entry.content["question"]]
            assert [[alias_by_key[key] for key in tier] for tier in entry.content["tiers"]] == tiers
            assert result["model_version"] == entry.sequence
        assert audit_count >= len(answers)

        served_risks = self.admin.get_risks(self.cohort).risk
        assert_success(self.admin.post(f"/cohorts/{self.cohort}/rebuild"))
        wait_until(lambda: not self._list_jobs(), TIMEOUT_SECONDS)
        self.result.difference_from_rebuild = float(np.abs(self.admin.get_risks(self.cohort).risk - served_risks).max())
        self.result.acknowledged_count, self.result.retry_count = (
            len(self.acknowledged_answers),
            len(set(self.retried_ids)),
        )
        assert self.result.difference_from_rebuild < 1e-4, self.result
