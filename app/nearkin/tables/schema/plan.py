"""The import plan: an admin's settings for a table. It is stored as JSON, and shared by the pages, REST and CLI."""

import json
from collections.abc import Callable, Iterable
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StringConstraints, ValidationError

from nearkin.core.errors import InputError
from nearkin.tables.schema.normalization import ColumnNameResolver, format_value

ColumnRole = Literal["number", "category", "date", "display", "ignored"]
ShortText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\x00-\x1f]*$")]

MAX_FILTERS = 50
MAX_OUTCOMES = 50


class _PlanModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ColumnPlan(_PlanModel):
    """Overrides of one column's inferred role, label, unit and missing values."""

    role: ColumnRole | None = Field(None, description="Inferred if null. `display` is on cards, but is not a feature.")
    label: ShortText | None = None
    unit: ShortText | None = None
    missing: list[ShortText] = Field(default_factory=list, max_length=50, description="Codes, such as 0, for missing.")
    known_at_prediction: bool = Field(True, description="If false, the column is excluded from features and cards.")
    confirmed: bool = Field(False, description="If true, the column is exempt from leakage screening and warnings.")


class RowFilter(_PlanModel):
    """Keeps or drops rows whose cell is in `values` or within the inclusive bounds. With neither, it has no effect."""

    column: str
    action: Literal["keep", "drop"]
    values: list[str] = Field(default_factory=list, description="An empty string matches every missing value.")
    minimum: FiniteFloat | date | None = None
    maximum: FiniteFloat | date | None = None


class ImportPlan(_PlanModel):
    """Settings that convert a table to a cohort. Unset fields are inferred from the table."""

    sheet: str | None = Field(None, description="If null, the workbook's only large sheet that holds a table.")
    header: bool | None = Field(None, description="Whether the file has a header row. Inferred if null.")
    id_column: str | None = Field(None, description="If null, rows are numbered from 1.")
    group_column: str | None = Field(None, description="Identifies the person of each row. Inferred if null.")
    outcomes: list[str] = Field(default_factory=list, max_length=MAX_OUTCOMES)
    merged: dict[str, dict[str, ShortText | None]] = Field(
        default_factory=dict, description="For an outcome, the new name of each level to merge. Null makes it unknown."
    )
    filters: list[RowFilter] = Field(default_factory=list, max_length=MAX_FILTERS, description="Applied in order.")
    columns: dict[str, ColumnPlan] = Field(default_factory=dict, description="Overrides, by column name.")

    def get_column_plan(self, name: str) -> ColumnPlan:
        """Return the overrides of column `name`, or the defaults if it has none."""
        return self.columns.get(name, _DEFAULT_COLUMN_PLAN)

    def update_columns(self, names: Iterable[str], **updates: object) -> Self:
        """Return a copy with `updates` applied to the `ColumnPlan` of each column in `names`."""
        column_plans = {name: ColumnPlan.model_validate(dict(self.get_column_plan(name)) | updates) for name in names}
        return self.model_copy(update={"columns": self.columns | column_plans})

    def apply_overrides(self, **overrides: object) -> ImportPlan:
        """Return a validated copy with `overrides`, such as CLI options or form fields. None values are ignored."""
        updates = {name: value for name, value in overrides.items() if value is not None}
        return parse_plan(json.dumps(self.model_dump(mode="json") | updates))

    def resolve_column_names(self, headers: Iterable[str]) -> Self:
        """Return a copy with column names spelled as in `headers`.

        Raise `InputError` if a name matches no header, or if a column has conflicting roles.
        """
        resolve_name = ColumnNameResolver(headers).resolve_name
        plan = self.model_copy(
            update={
                "id_column": _resolve_optional_name(resolve_name, self.id_column),
                "group_column": _resolve_optional_name(resolve_name, self.group_column),
                "outcomes": list(dict.fromkeys(map(resolve_name, self.outcomes))),
                "merged": {resolve_name(name): levels for name, levels in self.merged.items() if levels},
                "filters": [
                    row_filter.model_copy(update={"column": resolve_name(row_filter.column)})
                    for row_filter in self.filters
                ],
                "columns": self._resolve_column_plans(resolve_name),
            }
        )
        plan._validate_column_roles()
        return plan

    def _resolve_column_plans(self, resolve_name: Callable[[str], str]) -> dict[str, ColumnPlan]:
        fields_by_name: dict[str, dict[str, object]] = {}
        for name, column in self.columns.items():
            fields_by_name.setdefault(resolve_name(name), {}).update(column.model_dump(exclude_defaults=True))
        return {
            name: ColumnPlan.model_validate(column_fields)
            for name, column_fields in fields_by_name.items()
            if column_fields
        }

    def _validate_column_roles(self) -> None:
        roles: dict[str | None, str] = dict.fromkeys(self.outcomes, "an outcome")
        for name, role in ((self.id_column, "the id"), (self.group_column, "the group column")):
            if name is not None and roles.setdefault(name, role) != role:
                raise InputError(
                    f"Column {format_value(name)} cannot be both {role} and {roles[name]}. Choose another for one."
                )
        if non_outcome_names := self.merged.keys() - self.outcomes:
            raise InputError(
                f"Column {format_value(min(non_outcome_names))} has levels to merge, but is not an outcome."
            )


def parse_plan(text: str | bytes) -> ImportPlan:
    """Return the plan in the JSON `text`. Raise `InputError` with the location of the first invalid field."""
    try:
        return ImportPlan.model_validate_json(text)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise InputError(
            f"The plan is not valid{f' at {format_value(location)}' if location else ''}. {first_error['msg']}."
        ) from None


def _resolve_optional_name(resolve_name: Callable[[str], str], name: str | None) -> str | None:
    return None if name is None else resolve_name(name)


_DEFAULT_COLUMN_PLAN = ColumnPlan()
