"""Blinded views of questions: patients' values, and never an outcome, risk, weight or distance."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError
from nearkin.core.types import Bools
from nearkin.db.models.accounts import Account
from nearkin.db.models.imaging import Scan
from nearkin.db.models.questions import Question
from nearkin.services import audit
from nearkin.services.accounts import permissions
from nearkin.services.annotation.card_fields import MISSING, PRESENT, CardField, CardFields, get_card_fields
from nearkin.services.events.features import get_empty_card_mask
from nearkin.services.imaging import catalog
from nearkin.services.imaging.catalog import ScanView
from nearkin.services.state.replay import CohortState
from nearkin.tables.schema.schema import Column, ColumnKind

MAX_CARD_ROWS = 250  # limits fields and codes separately; a search reaches the rest
INITIAL_QUERY_CODE_COUNT = 8
INITIAL_OTHER_CODE_COUNT = 4
MAX_OTHER_CODES = 100
MAX_TEXT_LENGTH = 1000


@dataclass(frozen=True)
class CardFilter:
    """The fields and codes to include in each card."""

    show_all: bool = False
    search: str = ""

    def is_match(self, column: Column) -> bool:
        """Return whether the label or code kind of `column` contains `search`, ignoring case."""
        return self.search.casefold() in f"{column.label} {column.code_kind or ''}".casefold()


class CardFieldView(BaseModel):
    """A column that is shown as a row of each card."""

    label: str
    unit: str | None
    kind: ColumnKind
    scale: float = Field(description="The cohort's standard deviation; for a date, in days.")


class CardCodeView(BaseModel):
    """A code that at least one card lists."""

    label: str
    kind: str | None


class CardCodes(BaseModel):
    """One patient's codes, as indices into the question's `codes`. Counts include omitted codes."""

    present: list[int] = []
    missing: list[int] = Field([], description="Those of the query patient's that were not recorded for this one.")
    count: int = 0
    shared: int = Field(0, description="How many the query patient has too.")


class PatientCard(BaseModel):
    """The values, codes and scans of one patient."""

    id: str = Field(description="The patient's id for an admin, and the alias for a clinician.")
    alias: str
    values: list[float | date | str | None] = Field(description="One for each of the question's findings.")
    codes: CardCodes
    scans: list[ScanView]


class QuestionView(BaseModel):
    """A query patient, and the neighbours to order by similarity to that patient."""

    id: str
    data_version: int = Field(description="The version of the values on the cards. Send it back with the answer.")
    findings: list[CardFieldView]
    codes: list[CardCodeView]
    left_out: int = Field(description="How many more findings and codes there are to ask for.")
    patient: PatientCard
    neighbors: list[PatientCard] = Field(description="Shuffled, and without any since erased or filtered out.")


def get_displayable_mask(session: Session, cohort_id: str, state: CohortState) -> Bools:
    """Return the mask, of shape (patient_count,), of patients whose cards have a value or a scan."""
    has_values = get_card_fields(session, cohort_id, state).has_values & ~get_empty_card_mask(session, cohort_id, state)
    if has_values.all():
        return has_values
    scanned_keys = session.scalars(select(Scan.patient_key).filter_by(cohort_id=cohort_id).distinct()).all()
    return has_values | np.isin(state.patients.keys, scanned_keys)


def build_question_view(
    session: Session, state: CohortState, account: Account, question: Question, card_filter: CardFilter
) -> QuestionView:
    """Return the cards of `question`. Raise `ConflictError` if a filter excludes its query patient."""
    patients, card_fields = state.patients, get_card_fields(session, question.cohort_id, state)
    names = patients.dataset.ids if permissions.can_view_patient_ids(account) else patients.aliases
    if question.patient_key not in patients.position_by_key:
        raise ConflictError("A filter excludes this question's patient. An answer is stored, and used if they return.")
    keys = [key for key in (question.patient_key, *question.displayed_keys) if key in patients.position_by_key]
    positions = [patients.position_by_key[key] for key in keys]
    audit.update_audit_record(aliases=[patients.aliases[position] for position in positions])

    def is_listed(column: Column) -> bool:
        # A learned rule may be a function of a hidden column.
        is_hidden = state.hidden_columns and (column.name in state.hidden_columns or column.code_kind == "rule")
        return not is_hidden and (not card_filter.search or card_filter.is_match(column))

    matching_rows = [row for row in card_fields.rows if is_listed(row.column)]
    rows = matching_rows[
        : MAX_CARD_ROWS if card_filter.show_all or card_filter.search else card_fields.initial_row_count
    ]
    values = [[_truncate_text(row.values[position]) for position in positions] for row in rows]
    codes, card_codes, omitted_code_count = _compare_codes(card_fields, positions, card_filter, is_listed)
    scans = catalog.list_scans_by_patient(session, question.cohort_id, keys)
    patient, *neighbors = (
        PatientCard(
            id=names[position],
            alias=patients.aliases[position],
            values=[row[index] for row in values],
            codes=card_codes[index],
            scans=scans[keys[index]],
        )
        for index, position in enumerate(positions)
    )
    return QuestionView(
        id=question.id,
        data_version=state.data_version,
        findings=list(map(_build_field_view, rows)),
        codes=codes,
        left_out=len(matching_rows) - len(rows) + omitted_code_count,
        patient=patient,
        neighbors=neighbors,
    )


def _build_field_view(row: CardField) -> CardFieldView:
    column = row.column
    kind = "category" if column.binary else column.kind
    return CardFieldView(label=column.label, unit=column.unit, kind=kind, scale=column.scale)


def _truncate_text(value: float | date | str | None) -> float | date | str | None:
    return value[:MAX_TEXT_LENGTH] + "…" if isinstance(value, str) and len(value) > MAX_TEXT_LENGTH else value


def _compare_codes(
    card_fields: CardFields, positions: list[int], card_filter: CardFilter, is_listed: Callable[[Column], bool]
) -> tuple[list[CardCodeView], list[CardCodes], int]:
    """Return the listed codes, each card's codes and the omitted count. `positions` starts with the query patient."""
    patient_codes = [card_fields.get_codes_with_status(position, PRESENT).tolist() for position in positions]
    patient_codes = [[code for code in codes if is_listed(card_fields.codes[code])] for codes in patient_codes]
    is_expanded = card_filter.show_all or card_filter.search
    max_query_codes, max_other_codes = (
        (MAX_CARD_ROWS, MAX_OTHER_CODES) if is_expanded else (INITIAL_QUERY_CODE_COUNT, INITIAL_OTHER_CODE_COUNT)
    )

    query_codes, listed_query_codes = set(patient_codes[0]), set(patient_codes[0][:max_query_codes])
    index_by_code: dict[int, int] = {}
    cards = []
    for position, codes in zip(positions, patient_codes, strict=True):
        other_codes = [code for code in codes if code not in query_codes]
        listed_codes = [code for code in codes if code in listed_query_codes] + other_codes[:max_other_codes]
        missing_codes = listed_query_codes.intersection(card_fields.get_codes_with_status(position, MISSING).tolist())
        cards.append(
            CardCodes(
                present=[index_by_code.setdefault(code, len(index_by_code)) for code in listed_codes],
                missing=sorted(index_by_code[code] for code in missing_codes),
                count=len(codes),
                shared=len(codes) - len(other_codes),
            )
        )
    code_views = [
        CardCodeView(label=card_fields.codes[code].label, kind=card_fields.codes[code].code_kind)
        for code in index_by_code
    ]
    return code_views, cards, len(set().union(*patient_codes)) - len(index_by_code)
