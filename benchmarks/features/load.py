"""Load test: reliable simulated doctors answer while clients read risks, long enough to include background fits.

Each request is timed from its scheduled start, which avoids coordinated omission. All callers share one event loop and
keep-alive connections, because they compete with the server for the cores.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import numpy as np

from benchmarks.harness.cohorts import ServedCohort
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Goal, Measurement
from benchmarks.harness.timing import Timing

CLINICIAN_COUNT, SECONDS_BETWEEN_ANSWERS = 50, 5
READER_COUNT, READS_PER_SECOND = 10, 200
DURATION_SECONDS, TIMEOUT_SECONDS = 30, 30
GOAL = Goal(max_seconds=0.1, extra_condition="and no error")

RequestTask = Callable[[], Awaitable[None]]


@dataclass
class LoadGenerator:
    """Callers that each send a request at a fixed interval, with evenly staggered start times."""

    tasks: list[RequestTask]
    interval_seconds: float
    latencies: list[float] = field(default_factory=list)
    error_count: int = 0

    async def generate_load(self, seconds: float) -> None:
        start = time.perf_counter()
        schedule = start + np.arange(0, seconds, self.interval_seconds / len(self.tasks))
        await asyncio.gather(
            *(self._run_schedule(schedule[index :: len(self.tasks)], task) for index, task in enumerate(self.tasks))
        )

    async def _run_schedule(self, schedule: np.ndarray, task: RequestTask) -> None:
        for due_time in schedule.tolist():
            await asyncio.sleep(due_time - time.perf_counter())
            try:
                await task()
            except aiohttp.ClientError, TimeoutError:
                self.error_count += 1
            self.latencies.append(time.perf_counter() - due_time)

    def to_measurement(self, task: str, size: str, remark: str) -> Measurement:
        check = f"{self.error_count} errors in {len(self.latencies):,}; {remark}"
        return Measurement(
            task, "REST", size, Timing(self.latencies), goal=GOAL, check=check, check_passed=not self.error_count
        )


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort, seconds = fixture.get_answered_cohort(), fixture.scale_run_count(DURATION_SECONDS)
    version = served_cohort.send_get("").json()["model_version"]
    doctors, readers, client_cpu_fraction = asyncio.run(_run_load_generators(served_cohort, seconds))
    # Every entry in the log that is not an answer is a fit.
    fit_count = (
        served_cohort.send_get("").json()["model_version"] - version - (len(doctors.latencies) - doctors.error_count)
    )
    answer_label = f"{CLINICIAN_COUNT} doctors answer every {SECONDS_BETWEEN_ANSWERS} s"
    yield doctors.to_measurement(answer_label, served_cohort.size, f"{fit_count} fits in {seconds} s")
    read_label = f"Clients read {READS_PER_SECOND} risks a second meanwhile"
    yield readers.to_measurement(
        read_label, served_cohort.size, f"the callers took {client_cpu_fraction:.0%} of a core"
    )


async def _run_load_generators(
    served_cohort: ServedCohort, seconds: float
) -> tuple[LoadGenerator, LoadGenerator, float]:
    """The doctors, the readers, and the share of a core that they took."""
    async with AsyncExitStack() as sessions:

        async def create_session(name: str, role: str) -> aiohttp.ClientSession:
            with served_cohort.server.create_client(name, role, served_cohort.id) as api:
                session = aiohttp.ClientSession(
                    str(api.base_url),
                    headers={"Authorization": api.headers["Authorization"]},
                    raise_for_status=True,
                    timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS),
                )
            return await sessions.enter_async_context(session)

        answer_tasks = [
            await _create_answer_task(await create_session(f"simulated doctor {n}", "clinician"), served_cohort)
            for n in range(CLINICIAN_COUNT)
        ]
        read_tasks = [
            _create_read_task(await create_session(f"client {n}", "client"), served_cohort, seed=n)
            for n in range(READER_COUNT)
        ]
        doctors, readers = (
            LoadGenerator(answer_tasks, SECONDS_BETWEEN_ANSWERS),
            LoadGenerator(read_tasks, READER_COUNT / READS_PER_SECOND),
        )
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        await asyncio.gather(doctors.generate_load(seconds), readers.generate_load(seconds))
        return doctors, readers, (time.process_time() - cpu_start) / (time.perf_counter() - wall_start)


async def _create_answer_task(session: aiohttp.ClientSession, served_cohort: ServedCohort) -> RequestTask:
    async def post_json(path: str, body: object = None) -> Any:
        async with session.post(path, json=body) as response:
            return await response.json()

    async def answer_question() -> None:
        nonlocal question
        await post_json(f"questions/{question['id']}/answer", {"tiers": served_cohort.simulate_tiers(question)})
        question = await post_json(next_question_path)

    next_question_path = f"cohorts/{served_cohort.id}/questions/next"
    question = await post_json(next_question_path)
    return answer_question


def _create_read_task(session: aiohttp.ClientSession, served_cohort: ServedCohort, seed: int) -> RequestTask:
    ids, rng = list(served_cohort.cohort.true_outcomes), random.Random(seed)

    async def read_risk() -> None:
        async with session.get(f"cohorts/{served_cohort.id}/patients/{rng.choice(ids)}/risk") as response:
            await response.read()

    return read_risk
