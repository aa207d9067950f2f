"""Filtering, sorting and pagination of the table on the Risks tab."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from nearkin.core.types import UNKNOWN_LABEL, Ints
from nearkin.pipeline.prediction import RiskPredictor
from nearkin.pipeline.risk_table import RiskBasis, format_risk_description
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.parsing.outcomes import get_level_of_interest
from nearkin.tables.schema.schema import Outcome

PAGE_SIZE = 25


SearchText = Annotated[str, Field(max_length=200)]
OutcomeFilter = Literal["all", "unknown", "known"]


class RiskListingQuery(BaseModel):
    """The filter, sort order and page of a risk listing."""

    search: SearchText = ""
    show: OutcomeFilter = "all"
    sort: str = ""  # a column of the listing; by default the first outcome's level of interest
    ascending: bool = False
    page: int = Field(1, ge=1)


@dataclass(frozen=True)
class RiskColumn:
    """One outcome level's column, with the row keys of its risk, its basis and the recorded level."""

    key: str
    basis_key: str
    known_key: str
    outcome: Outcome
    level: str

    @property
    def description(self) -> str:
        """The sentence that defines this column's probability."""
        return format_risk_description(self.outcome, self.level)


@dataclass(frozen=True)
class RiskListing:
    """One page of rows, with the effective page number and sort key."""

    columns: list[RiskColumn]
    rows: list[dict[str, Any]]
    match_count: int
    page: int
    page_count: int
    sort: str


def filter_positions(patients: CohortPatients, predictor: RiskPredictor, search: str, show: OutcomeFilter) -> Ints:
    """Return the positions of the patients whose id or alias contains `search`, ignoring case.

    `show="known"` keeps those whose outcomes are all known, and `show="unknown"` the others.
    """
    matches = np.ones(len(patients.aliases), dtype=bool)
    if text := search.strip().lower():
        names = pl.DataFrame({"id": patients.dataset.ids, "alias": patients.aliases})
        contains_text = pl.any_horizontal(pl.all().str.to_lowercase().str.contains(text, literal=True))
        matches &= names.select(contains_text).to_series().to_numpy()
    if show != "all":
        matches &= (predictor.dataset.labels != UNKNOWN_LABEL).all(axis=1) == (show == "known")
    return np.flatnonzero(matches)


def build_risk_listing(patients: CohortPatients, predictor: RiskPredictor, query: RiskListingQuery) -> RiskListing:
    """Return the page that `query` selects. An outcome has a column for its adverse level, or else for each level."""
    cells: dict[str, Any] = {"id": patients.dataset.ids, "alias": patients.aliases}
    columns = []
    for outcome_index, risks in enumerate(predictor.cohort_risks.outcomes):
        cells[f"basis-{outcome_index}"] = risks.basis
        cells[f"known-{outcome_index}"] = pl.Series(risks.outcome.levels).gather(risks.risks.argmax(axis=1))
        for index, level in enumerate(risks.outcome.levels):
            if risks.outcome.adverse in (None, level):
                columns.append(
                    RiskColumn(
                        f"risk-{outcome_index}-{index}",
                        f"basis-{outcome_index}",
                        f"known-{outcome_index}",
                        risks.outcome,
                        level,
                    )
                )
                cells[columns[-1].key] = risks.risks[:, index]
    table = pl.DataFrame(cells).with_row_index("position")[
        filter_positions(patients, predictor, query.search, query.show)
    ]

    column_by_key = {column.key: column for column in columns}
    default_sort = f"risk-0-{get_level_of_interest(predictor.schema.outcomes[0], predictor.dataset.labels[:, 0])}"
    sort = query.sort if query.sort in ("id", "alias", *column_by_key) else default_sort
    if sort in column_by_key:  # known outcomes sort last, since they are not predictions of 100%
        is_known = pl.col(column_by_key[sort].basis_key) == RiskBasis.known.value
        table = table.sort(is_known, sort, descending=[False, not query.ascending], maintain_order=True)
    else:
        table = table.sort(pl.col(sort).str.len_chars(), sort, descending=not query.ascending)  # P2 before P10

    page_count = max(1, math.ceil(len(table) / PAGE_SIZE))
    page = min(query.page, page_count)
    rows = table.slice((page - 1) * PAGE_SIZE, PAGE_SIZE).to_dicts()
    for row, patient_risks in zip(rows, predictor.get_patient_risks([row["position"] for row in rows]), strict=True):
        row["risks"] = {(risk["outcome"], risk["level"]): risk for risk in patient_risks}
    return RiskListing(columns, rows, len(table), page, page_count, sort)
