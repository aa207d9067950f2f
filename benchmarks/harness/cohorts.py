"""A synthetic cohort as a file and on a server, with its true outcomes."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.harness import synthetic
from benchmarks.harness.servers import RunningServer
from benchmarks.harness.timing import Timing, time_calls, time_within_budget
from nearkin.services.imaging import catalog
from tests.support import assert_success

COLUMN_OPTIONS = ("--id", "patient_id", "--outcome", "outcome")


@dataclass
class CohortFile:
    """A cohort whose `table` has every outcome, and whose `file` has a tenth of them."""

    table: pl.DataFrame
    file: Path

    @classmethod
    def from_table(cls, table: pl.DataFrame, file: Path) -> CohortFile:
        synthetic.mask_outcomes(table).write_csv(file)
        return cls(table, file)

    @property
    def size(self) -> str:
        return f"{len(self.table):,} × {self.table.width - 2}"

    @cached_property
    def true_outcomes(self) -> dict[str, str]:
        return dict(self.table.select("patient_id", "outcome").iter_rows())

    def compute_auc(self, risks_csv: bytes) -> float:
        """Return the AUC of `risks_csv` among the patients whose outcomes the file omits."""
        risks = pl.read_csv(io.BytesIO(risks_csv), columns=["level", "risk"]).filter(level="ill")["risk"].fill_null(0)
        is_unknown = synthetic.mask_outcomes(self.table)["outcome"].is_null()
        return float(roc_auc_score((self.table["outcome"] == "ill").filter(is_unknown), risks.filter(is_unknown)))


@dataclass
class ServedCohort:
    """A built cohort. `timing` is from its upload to its first question."""

    server: RunningServer
    cohort: CohortFile
    id: str
    timing: Timing
    auc: float
    gigabytes: float
    outcome_by_alias: dict[str, str]
    answer_count: int = 0

    @classmethod
    def build_cohort(cls, server: RunningServer, cohort: CohortFile) -> ServedCohort:
        def build_and_get_question() -> str:
            cohort_id = server.build_cohort(cohort.file.read_bytes())
            server.admin.get_next_question(cohort_id)
            return cohort_id

        with server.monitor_memory() as memory:
            timing, cohort_id = time_calls(build_and_get_question)
            risks = server.admin.get(f"/cohorts/{cohort_id}/risks?format=csv").raise_for_status().content
        with server.context.sessions() as session:
            patients = catalog.load_enrolled_patients(session, cohort_id)
        outcome_by_alias = {
            alias: cohort.true_outcomes[patient_id]
            for alias, patient_id in zip(patients.aliases, patients.dataset.ids, strict=True)
        }
        return cls(
            server, cohort, cohort_id, timing, cohort.compute_auc(risks), memory.peak_gigabytes, outcome_by_alias
        )

    @property
    def path(self) -> str:
        return f"/cohorts/{self.id}"

    @property
    def size(self) -> str:
        return self.cohort.size

    def send_get(self, route: str) -> httpx.Response:
        return self.server.admin.get(self.path + route).raise_for_status()

    def send_post(self, route: str, **request: Any) -> httpx.Response:
        return self.server.admin.post(self.path + route, **request).raise_for_status()

    def time_reads(self, route: str, run_count: int = 20) -> tuple[Timing, httpx.Response]:
        return time_within_budget(lambda: self.send_get(route), run_count)

    def time_patient_reads(self, route: str, run_count: int) -> tuple[Timing, httpx.Response]:
        """Time reads of `route`, whose {} is filled with a different patient id each time."""
        ids = iter(self.cohort.true_outcomes)
        return time_calls(lambda: self.send_get(route.format(next(ids))), run_count)

    def get_next_question(self) -> dict[str, Any]:
        return self.server.admin.get_next_question(self.id)

    def simulate_tiers(self, question: dict[str, Any]) -> list[list[str]]:
        """Return a simulated clinician's tiers, with the neighbors that share the true outcome first."""
        outcomes, aliases = self.outcome_by_alias, [card["alias"] for card in question["neighbors"]]
        outcome = outcomes[question["patient"]["alias"]]
        tiers = [[alias for alias in aliases if (outcomes[alias] == outcome) == is_same] for is_same in (True, False)]
        return [tier for tier in tiers if tier]

    def submit_answer(self, question: dict[str, Any]) -> dict[str, Any]:
        """Answer `question`, and return the next one."""
        assert_success(self.server.admin.submit_answer(question, self.simulate_tiers(question)))
        self.answer_count += 1
        return self.get_next_question()

    def ensure_answer_count(self, answer_count: int) -> None:
        """Answer until there are `answer_count` answers, so that a feature run alone has the state of a full run."""
        question = self.get_next_question()
        while self.answer_count < answer_count:
            question = self.submit_answer(question)
        self.server.wait_for_all_jobs()
