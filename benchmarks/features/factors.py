"""Feature selection by mutual information, against the R package praznik if an Rscript is given."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import synthetic
from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Goal, Measurement, PeerTiming
from benchmarks.harness.servers import RunningServer
from benchmarks.harness.synthetic import Integers
from benchmarks.harness.timing import run_command, time_calls, time_within_budget
from benchmarks.peers import praznik
from nearkin.factors.binning import discretize_numbers
from nearkin.factors.counting import Partition
from nearkin.factors.criteria import build_criterion
from nearkin.factors.criterion_names import CriterionName
from nearkin.factors.information import InformationEstimator
from nearkin.factors.selection import select_features
from tests.support import NEARKIN_EXECUTABLE

FACTOR_COUNT = 20
CRITERIA: dict[CriterionName, str] = {"jmi": "JMI", "disr": "DISR", "mrmr": "mRMR"}
GOAL = Goal(min_speedup=3, extra_condition="with the same picks")


@dataclass
class DiscreteTable:
    """Ordinal values of shape (column_count, patient_count).

    Only with `full_coverage` is it timed through every interface at both sizes.
    """

    name: str
    columns: Integers
    outcome: Integers
    full_coverage: bool = True

    @property
    def size(self) -> str:
        return "{1:,} × {0:,}".format(*self.columns.shape)

    def write_csv(self, file: Path) -> Path:
        named_columns = {f"v{index}": column for index, column in enumerate(self.columns)}
        pl.DataFrame(named_columns | {"outcome": self.outcome}).write_csv(file)
        return file

    def select_factors(self, name: CriterionName) -> list[int]:
        partition = Partition.from_codes(discretize_numbers(self.columns), self.outcome, int(self.outcome.max()) + 1)
        return list(select_features(InformationEstimator([partition]), build_criterion(name), FACTOR_COUNT).columns)

    def compare_with_peer(
        self, row: Measurement, name: CriterionName, selected_columns: list[int], peer_selection: praznik.PeerSelection
    ) -> Measurement:
        """Add the peer's timing and check its selection.

        Ties go to the earlier column, so with the peer's columns first both selections must match.
        """
        row = replace(row, peer=PeerTiming("praznik", peer_selection.timing))
        if selected_columns == peer_selection.columns:
            return replace(row, check="The same picks")
        order = [*peer_selection.columns, *np.setdiff1d(np.arange(len(self.columns)), peer_selection.columns)]
        is_tied = replace(self, columns=self.columns[order]).select_factors(name) == list(range(FACTOR_COUNT))
        return replace(row, check="The same picks but for ties" if is_tied else "Other picks", check_passed=is_tied)


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    for table in _iter_tables(fixture):
        file = table.write_csv(fixture.directory / "factors.csv")
        yield from _measure_library(fixture, table, file)
        if table.full_coverage:
            yield _measure_command(fixture, table, file)
        if table.full_coverage and not fixture.is_large_scale:
            cohort_id = fixture.server.build_cohort(file.read_bytes(), form={"id_column": ""}, method="paper")
            yield from _measure_server(fixture.server, cohort_id, table.name, table.size)
            fixture.server.admin.delete(f"/cohorts/{cohort_id}").raise_for_status()
    yield from _measure_server(fixture.server, fixture.served_cohort.id, "measurements", fixture.served_cohort.size)


def _iter_tables(fixture: BenchmarkFixture) -> Iterator[DiscreteTable]:
    for level_count in (5,) if fixture.is_large_scale else (3, 5, 10):
        yield DiscreteTable(
            f"tall, {level_count} levels",
            *synthetic.generate_ordinal_columns(fixture.scale_count(20_000), 200, level_count),
            level_count == 5,
        )
    column_count = max(200, round(7_070 * fixture.fraction))
    yield DiscreteTable("wide, 3 levels", *synthetic.generate_ordinal_columns(72 * fixture.scale, column_count, 3))
    if fixture.wide_table_file and not fixture.is_large_scale:
        outcome, *values = pl.read_csv(fixture.wide_table_file).to_numpy().T
        ranks = (np.unique(part, return_inverse=True)[1].astype(np.int32) for part in (values, outcome))
        yield DiscreteTable(fixture.wide_table_file.stem, *ranks)


def _measure_library(fixture: BenchmarkFixture, table: DiscreteTable, file: Path) -> Iterator[Measurement]:
    """Time selection in memory. Nearkin's time includes binning and bit packing."""
    run_count, goal = (3, None) if fixture.is_large_scale else (9, GOAL)
    peer_selections = (
        praznik.time_in_memory(fixture.rscript, file, FACTOR_COUNT, run_count) if fixture.rscript else None
    )
    for name, title in CRITERIA.items():
        timing, selected_columns = time_calls(partial(table.select_factors, name), run_count)
        row = Measurement(f"{FACTOR_COUNT} by {title}: {table.name}", "library", table.size, timing, goal=goal)
        yield table.compare_with_peer(row, name, selected_columns, peer_selections[name]) if peer_selections else row


def _measure_command(fixture: BenchmarkFixture, table: DiscreteTable, file: Path) -> Measurement:
    timing, output = time_within_budget(
        lambda: run_command([NEARKIN_EXECUTABLE, "factors", file, "--outcome", "outcome", "--top", str(FACTOR_COUNT)])
    )
    selected_columns = [int(factor["feature"].removeprefix("v")) for factor in json.loads(output)]
    row = Measurement(f"{FACTOR_COUNT} by JMI: {table.name}", "command", table.size, timing)
    return (
        table.compare_with_peer(
            row, "jmi", selected_columns, praznik.time_whole_process(fixture.rscript, file, FACTOR_COUNT)
        )
        if fixture.rscript
        else row
    )


def _measure_server(server: RunningServer, cohort_id: str, name: str, size: str) -> Iterator[Measurement]:
    """The job ranks by every criterion, resamples and cross-validates. A first visit to the page starts it."""
    path, task = f"/cohorts/{cohort_id}/factors", f"Rank, compare and validate: {name}"
    with open_signed_in_tab(server) as tab:
        yield Measurement(task, "page", size, tab.time_page_load(path, "table.factors tbody tr", run_count=1))
        yield Measurement(f"Open a ranking: {name}", "page", size, tab.time_page_load(path, "table.factors tbody tr"))
    yield Measurement(task, "REST", size, time_calls(lambda: server.run_job(path))[0])
