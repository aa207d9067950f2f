"""Learning rules and groups from events, and how well the groups match those that were planted."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.features.events import get_event_cohort, get_event_files
from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.cohorts import COLUMN_OPTIONS
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement
from benchmarks.harness.timing import run_command, time_calls
from tests.support import NEARKIN_EXECUTABLE


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    records, task = get_event_files(fixture), "Learn rules and groups"
    options = [*COLUMN_OPTIONS, "--index-date", "index_date", "--format", "json"]
    timing, output = time_calls(
        lambda: run_command([NEARKIN_EXECUTABLE, "concepts", records.patients_file, records.events_file, *options])
    )
    yield Measurement(
        task, "command", records.size, timing, check=_summarize_result(json.loads(output), records.true_groups)
    )

    path, _ = get_event_cohort(fixture)
    # Kept out of the model, since the build that would follow is timed with the events.
    timing, response = time_calls(lambda: fixture.server.run_job(f"{path}/concepts", json={"in_model": False}))
    yield Measurement(
        task, "REST", records.size, timing, check=_summarize_result(response["findings"], records.true_groups)
    )
    fixture.wait_for_all_jobs()
    with open_signed_in_tab(fixture.server) as tab:
        yield Measurement("The Concepts tab", "page", records.size, tab.time_page_load(f"{path}/concepts", "main h2"))


def _summarize_result(result: dict[str, Any], true_groups: list[set[str]]) -> str:
    groups = [set(group["codes"]) for group in result["groups"]]
    overlaps = [
        max((len(group & true_group) / len(group | true_group) for group in groups), default=0)
        for true_group in true_groups
    ]
    auc_pr_text = ", ".join(f"{curve['auc_pr']:.3f} {curve['name'].lower()}" for curve in result["curves"])
    summary = f"{len(result['rules'])} rules; overlap with the planted groups {np.mean(overlaps):.2f}"
    return f"{summary}; AUC-PR {auc_pr_text}" if auc_pr_text else summary
