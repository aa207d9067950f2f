"""Study design settings, which define each patient's index time and outcome, and event selection settings."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from nearkin.tables.schema.limits import MAX_COLUMNS

Days = Annotated[float, Field(ge=0, le=100_000)]
CodeList = Annotated[list[Annotated[str, Field(min_length=1, max_length=400)]], Field(max_length=500)]
ColumnNameList = Annotated[list[str], Field(max_length=MAX_COLUMNS, fail_fast=True)]

YES, NO = "yes", "no"


class MatchingConfig(BaseModel):
    """Settings for frequency matching of controls to cases within strata."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    by: ColumnNameList = Field(
        [], description="Columns that a control must share with its case, such as sex or clinic."
    )
    age_years: int | None = Field(5, ge=1, le=100, description="The width of an age band, in years. Null ignores age.")
    controls: int = Field(10, ge=1, le=1000, description="The maximum number of controls per case.")
    seed: int = Field(0, ge=0, lt=2**32)


class StudyDesign(BaseModel):
    """The definition of each patient's index time and outcome.

    `kind` is `columns` (both are columns of the patient table), `exposure` (a cohort study from the first exposure) or
    `onset` (a case-control study indexed at the first diagnosis). A prefix in a field's description lists the kinds
    that use the field.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["columns", "exposure", "onset"] = "columns"
    index_column: str | None = Field(None, description="columns: the index time. With offsets, null means offset 0.")
    outcome_column: str | None = Field(None, description="columns: the outcome. An empty cell is unknown.")
    adverse: str | None = Field(None, description="columns: the outcome level that defines a case.")
    exposure: CodeList = Field([], description="exposure: the first event with one of these codes is the index.")
    outcome: CodeList = Field([], description="exposure, onset: the codes that define a case.")
    confirmation: CodeList = Field([], description="onset: if not empty, a case must also have one of these drugs.")
    diagnoses: int = Field(2, ge=1, le=100, description="onset: the minimum number of days with an outcome code.")
    horizon_days: float = Field(90, gt=0, le=100_000, description="exposure: the time at risk after the index.")
    follow_up: Literal["own records", "all records"] = Field(
        "own records",
        description="exposure: follow-up ends at the patient's last record, or at the last record of any patient. "
        "Observation periods, `end_column` and deaths take precedence.",
    )
    end_column: str | None = Field(
        None, description="The time of the outcome or the end of follow-up. Patients past it at the index are excluded."
    )
    delay_days: Days = Field(0, description="columns, exposure: days added to the index time, such as 1 for day 1.")
    history_days: Days = Field(0, description="The minimum days of records before the index. Others are excluded.")
    outcome_name: str = Field("outcome", min_length=1, max_length=100, description="exposure, onset: the outcome name.")
    known: ColumnNameList | None = Field(
        None, description="The baseline columns, known at the index. Null infers them from headers such as age and sex."
    )
    confirmed: ColumnNameList = Field([], description="Baseline columns to use despite suspected outcome leakage.")
    matching: MatchingConfig | None = None
    keep_empty: bool = Field(True, description="Whether to keep patients who have no event in the window.")

    def list_codes(self) -> list[str]:
        """Return the exposure, outcome and confirmation codes that this `kind` of design uses."""
        codes_by_kind = {
            "columns": [],
            "exposure": self.exposure + self.outcome,
            "onset": self.outcome + self.confirmation,
        }
        return codes_by_kind[self.kind]

    def get_missing_setting(self) -> str | None:
        """Return a description of the first required setting that is unset, or None if the design is complete."""
        if self.kind == "columns" and self.outcome_column is None:
            return "the outcome's column"
        if self.kind == "exposure" and not self.exposure:
            return "the codes of the exposure"
        if self.kind != "columns" and not self.outcome:
            return "the codes of the outcome"
        if self.kind == "columns" and self.matching and self.adverse is None:
            return "the outcome's adverse level, so that controls can be matched to cases"
        return None


class EventSelection(BaseModel):
    """The lookback window, and the filters that select which codes become feature columns."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    from_days: Days | None = Field(None, description="The window's start, in days before the index. Null is unbounded.")
    until_days: Days = Field(0, description="The window's end, in days before the index.")
    use_groups: bool = Field(True, description="Whether to replace a code by its groups, if it has any.")
    use_unnamed: bool = Field(True, description="Whether a code that has no name may have a column.")
    fewest_patients: int = Field(3, ge=1, le=1_000_000, description="The minimum patient count for a code's column.")
    most_codes: int = Field(400, ge=0, le=10_000)
    most_measurements: int = Field(30, ge=0, le=1_000)

    @model_validator(mode="after")
    def _validate_window(self) -> Self:
        if self.from_days is not None and self.from_days <= self.until_days:
            raise ValueError("the window must open before it closes, as from 540 until 180 days before the index")
        return self
