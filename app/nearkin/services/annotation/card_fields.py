"""A cohort's columns as card rows and codes, each in order of display priority."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse
from sqlalchemy.orm import Session

from nearkin.core.types import Bools, Ints
from nearkin.factors.display_order import rank_card_columns
from nearkin.services.state.entries import TablePayload
from nearkin.services.state.replay import CohortState, cache_per_build
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.schema.schema import Column

INITIAL_ROW_COUNT = 18  # rows that fit on a laptop screen
INITIAL_ROW_COUNT_WITH_CODES = 6
INITIAL_DISPLAY_ONLY_COUNT = 6
PRIORITY_UPLOADED_COUNT = 8  # uploaded columns listed before derived ones, which are harder to interpret
PRIORITY_LABELS = ("age", "sex", "gender")
# This many binary columns below the prevalence limit are displayed as codes, even if not marked as such.
MIN_UNMARKED_CODES = 20
MAX_UNMARKED_CODE_PREVALENCE = 1 / 3

PRESENT, MISSING = 1, 2


@dataclass(frozen=True)
class CardField:
    """A column with its value for every patient."""

    column: Column
    values: pl.Series


@dataclass(frozen=True)
class CardFields:
    """The rows and codes of all cards of one build."""

    rows: list[CardField]
    initial_row_count: int  # rows shown before the card is expanded
    codes: list[Column]
    code_status: sparse.csr_array  # (patient_count, code_count): PRESENT, MISSING or 0
    has_values: Bools  # (patient_count,): whether the card has any value

    @classmethod
    def from_dataset(cls, dataset: Dataset, uploaded_names: Collection[str]) -> Self:
        """Return the card fields of `dataset`. Columns not in `uploaded_names` are derived, and rank lower."""
        feature_rows = list(map(CardField, dataset.schema.columns, dataset.values, strict=True))
        display_rows = list(map(CardField, dataset.schema.displayed, dataset.displayed, strict=True))
        code_names = _find_code_columns(dataset.schema.columns)
        if len(feature_rows) > INITIAL_ROW_COUNT or code_names:  # otherwise all rows fit, and keep the table's order
            feature_rows = [feature_rows[index] for index in rank_card_columns(dataset)]
        codes = [row for row in feature_rows if row.column.name in code_names]
        rows = [row for row in feature_rows if row.column.name not in code_names]
        priority_names = [row.column.name for row in rows if row.column.name in uploaded_names][
            :PRIORITY_UPLOADED_COUNT
        ]
        rows.sort(
            key=lambda row: (row.column.label.casefold() not in PRIORITY_LABELS, row.column.name not in priority_names)
        )
        row_limit = INITIAL_ROW_COUNT_WITH_CODES if codes else INITIAL_ROW_COUNT
        initial_row_count = len(rows[:row_limit]) + len(display_rows[:INITIAL_DISPLAY_ONLY_COUNT])
        rows[row_limit:row_limit] = display_rows

        code_status = _build_code_status(codes, len(dataset.ids))
        has_values = (code_status == PRESENT).sum(axis=1) > 0
        for row in rows:
            if not has_values.all():
                has_values |= row.values.is_not_null().to_numpy()
        return cls(rows, initial_row_count, [row.column for row in codes], code_status, has_values)

    def get_codes_with_status(self, patient: int, status: int) -> Ints:
        """Return the ascending indices into `codes` that have `status` for the row `patient`."""
        row_slice = slice(*self.code_status.indptr[patient : patient + 2])
        return np.asarray(
            self.code_status.indices[row_slice][self.code_status.data[row_slice] == status], dtype=np.int64
        )


@cache_per_build
def get_card_fields(session: Session, cohort_id: str, state: CohortState) -> CardFields:
    """Return the card fields of the build in `state`."""
    uploaded_names = set(TablePayload.load_latest(session, cohort_id).list_feature_names())
    return CardFields.from_dataset(state.patients.dataset, uploaded_names)


def _find_code_columns(columns: Sequence[Column]) -> set[str]:
    marked_names = {column.name for column in columns if column.code_kind}
    prevalences = {column.name: column.mean * (1 - column.missing_share) for column in columns if column.binary}
    rare_names = {
        name for name, prevalence in prevalences.items() if prevalence < MAX_UNMARKED_CODE_PREVALENCE
    } - marked_names
    return marked_names | rare_names if len(rare_names) >= MIN_UNMARKED_CODES else marked_names


def _build_code_status(codes: Sequence[CardField], patient_count: int) -> sparse.csr_array:
    row_indices, statuses = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=np.int8)]
    for code in codes:
        values = code.values.to_numpy()
        row_indices.append(np.flatnonzero(values != 0))
        statuses.append(np.where(np.isnan(values[row_indices[-1]]), MISSING, PRESENT).astype(np.int8))
    index_pointers = np.cumsum([len(rows) for rows in row_indices])
    return sparse.csc_array(
        (np.concatenate(statuses), np.concatenate(row_indices), index_pointers), (patient_count, len(codes))
    ).tocsr()
