"""The schema of a cohort's input columns. It is stored as JSON, so new fields need defaults."""

from typing import Literal

from pydantic import BaseModel, Field

from nearkin.tables.schema.dates import DateOrder
from nearkin.tables.schema.numbers import DecimalMark

ColumnKind = Literal["number", "category", "date"]


class Column(BaseModel):
    """The type and statistics of an input column. A date's statistics are in days since 1970-01-01."""

    name: str
    kind: ColumnKind
    label: str = Field(description="The name as shown on cards.")
    unit: str | None = None
    code_kind: str | None = Field(None, description="The event type of a 0/1 column, such as drug or diagnosis.")
    minimum: float | None = None
    maximum: float | None = None
    plausible_minimum: float | None = Field(None, description="A new patient's value below this is flagged.")
    plausible_maximum: float | None = Field(None, description="A new patient's value above this is flagged.")
    has_zeros: bool = Field(False, description="The cohort has zeros here, so a zero is never flagged.")
    levels: list[str] = Field(default_factory=list, description="A category's levels, spelled as uploaded.")
    rare_levels: list[str] = Field(default_factory=list, description="The levels that are pooled into one feature.")
    missing_share: float = 0.0
    mean: float = Field(0.0, description="The value imputed for a missing number or date.")
    scale: float = Field(1.0, description="The standard deviation.")
    whole: bool = Field(False, description="Whether all values are integers.")
    binary: bool = Field(False, description="Whether all values are 0 or 1. Such a column is not standardised.")
    missing_indicator: bool = Field(False, description="Whether the column has a missing-value indicator feature.")
    decimal_mark: DecimalMark | None = Field(None, description="Resolves text such as 1,234; null rejects it.")
    date_order: DateOrder | None = Field(None, description="Resolves text such as 01/02/2024; null rejects it.")
    missing_values: list[str] = Field(default_factory=list, description="Codes, such as 0 or 999, that mean missing.")
    optional: bool = Field(False, description="Whether a new patient's record may omit it. It is then missing.")
    note: str | None = Field(None, description="A parsing rule that was applied to the column.")


_HORIZON_PREPOSITIONS = {"within", "in", "at", "by", "before", "after", "during", "over", "until", "up"}


class Outcome(BaseModel):
    """A prediction target: its levels, and optionally its adverse level, horizon and population prevalence."""

    name: str
    levels: list[str]
    adverse: str | None = None
    horizon: str | None = None
    prevalence: dict[str, float] | None = None

    @property
    def horizon_phrase(self) -> str:
        """Return `horizon` with exactly one preposition: "within 5 years" for "5 years" or "Within 5 years"."""
        first_word, separator, remainder = (self.horizon or "").strip().partition(" ")
        if first_word.lower() in _HORIZON_PREPOSITIONS:
            return f"{first_word.lower()}{separator}{remainder}"
        return f"within {first_word}{separator}{remainder}" if first_word else ""


class ExcludedColumn(BaseModel):
    """An uploaded column that is excluded from features and cards."""

    name: str
    reason: str
    held_out: bool = Field(False, description="Whether it is excluded for suspected leakage, until it is confirmed.")


class Schema(BaseModel):
    """The columns of a cohort, by role."""

    id_column: str
    columns: list[Column]
    outcomes: list[Outcome]
    excluded: list[ExcludedColumn]
    displayed: list[Column] = Field(
        default_factory=list, description="Columns on cards only: not features, and not required for scoring."
    )
    numbered: bool = Field(False, description="The table has no id column: ids are row numbers, from 1.")
    group_column: str | None = Field(None, description="Identifies the person of each row.")

    def list_column_names(self) -> list[str]:
        """Return the names of the id, group, feature, display, outcome and excluded columns."""
        return [
            self.id_column,
            *([self.group_column] if self.group_column else []),
            *(column.name for column in self.columns + self.displayed),
            *(outcome.name for outcome in self.outcomes),
            *(excluded.name for excluded in self.excluded),
        ]
