"""Feature extraction from event files, against pandas, and building a cohort from them."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.harness import synthetic
from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.fixture import BASE_PATIENT_COUNT, BenchmarkFixture
from benchmarks.harness.report import Measurement, PeerTiming
from benchmarks.harness.synthetic import EventFiles
from benchmarks.harness.timing import MemoryMonitor, Timing, time_calls
from benchmarks.peers import pandas_events
from nearkin.events.design.cohort_builder import read_study
from nearkin.events.design.design import EventSelection
from nearkin.events.features.encoding import add_event_features
from tests.support import assert_success

MAX_CODES, MAX_MEASUREMENTS = 240, 30

FeatureExtractor = Callable[[Path, Path, int, int], int]


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    records = get_event_files(fixture)
    (timing, memory, event_count), (peer_timing, peer_memory, expected_count) = (
        _measure_in_subprocess(task, records) for task in (_extract_features, pandas_events.extract_features)
    )
    task, peer = f"Files to {MAX_CODES + MAX_MEASUREMENTS} columns", PeerTiming("pandas", peer_timing)
    check = f"{event_count:,} events count, {expected_count:,} for the peer; {memory}, the peer {peer_memory}"
    yield Measurement(
        task, "library", records.size, timing, peer, check=check, check_passed=event_count == expected_count
    )

    path, steps = get_event_cohort(fixture)
    yield from (Measurement(step, "REST", records.size, timing) for step, timing in steps.items())
    with open_signed_in_tab(fixture.server) as tab:
        yield Measurement("The Events tab", "page", records.size, tab.time_page_load(f"{path}/events", "main h2"))


@cache
def get_event_files(fixture: BenchmarkFixture) -> EventFiles:
    """Return the fixture's synthetic event files, generating them on first use."""
    return synthetic.generate_event_files(fixture.directory, fixture.scale_count(BASE_PATIENT_COUNT))


@cache
def get_event_cohort(fixture: BenchmarkFixture) -> tuple[str, dict[str, Timing]]:
    """Return the URL path of a cohort built from the event files, and the timing of each step."""
    records, server, steps = get_event_files(fixture), fixture.server, {}

    def time_request(name: str, method: str, path: str, **request: Any) -> Any:
        steps[name], response = time_calls(partial(server.admin.request, method, path, **request))
        return assert_success(response)

    with records.patients_file.open("rb") as patients, records.events_file.open("rb") as events:
        upload = time_request("Upload", "POST", "/event-uploads", files=[("file", patients), ("file", events)])
    upload_path = f"/event-uploads/{upload['id']}"
    time_request("Search for codes", "GET", f"{upload_path}/codes", params={"search": "C001"})
    time_request("Preview a design", "POST", f"{upload_path}/preview", json={})
    cohort = time_request("Store the cohort", "POST", f"{upload_path}/cohort", json={"name": "Synthetic events"})
    path = f"/cohorts/{cohort['id']}"
    steps["Build, with every outcome known"], _ = time_calls(partial(server.wait_for_job, path))
    return path, steps


def _extract_features(patients_file: Path, events_file: Path, max_codes: int, max_measurements: int) -> int:
    dataset, timelines = read_study(patients_file, events_file, "patient_id", "outcome", "index_date")
    selection = EventSelection(most_codes=max_codes, most_measurements=max_measurements)
    return add_event_features(dataset, timelines, selection, np.ones(len(dataset.ids), dtype=bool))[1].events


def _measure_in_subprocess(extractor: FeatureExtractor, records: EventFiles) -> tuple[Timing, str, int]:
    """Run `extractor` in a new process, so that its peak memory is measured alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_time_and_memory, extractor, records).result()


def _measure_time_and_memory(extractor: FeatureExtractor, records: EventFiles) -> tuple[Timing, str, int]:
    with MemoryMonitor([psutil.Process()]) as memory:
        timing, event_count = time_calls(
            partial(extractor, records.patients_file, records.events_file, MAX_CODES, MAX_MEASUREMENTS)
        )
    return timing, str(memory), event_count
