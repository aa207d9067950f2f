"""The factor section of a cohort's settings."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from nearkin.tables.schema.limits import MAX_COLUMNS

ColumnName = Annotated[str, StringConstraints(min_length=1, max_length=10_000, pattern="^[^\x00]*$")]
SelectionScope = Literal["all", "two thirds", "none"]


class FactorSettings(BaseModel):
    """The selected columns, and which patients' outcomes were used to select them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    keep: tuple[ColumnName, ...] = Field(
        (), max_length=MAX_COLUMNS, description="The only columns that the model is built on. Empty means all."
    )
    outcomes_seen: SelectionScope = Field(
        "all", description="The outcomes used to select `keep`. They are excluded from the model's evaluation."
    )
    patients_seen: int | None = Field(
        None, ge=0, le=2**53, description="The enrolled patient count at selection. Later patients were not used."
    )

    def get_build_settings(self) -> dict[str, Any]:
        """Return the settings whose change requires a new build, or an empty dict if all columns are used."""
        return self.model_dump() | {"keep": sorted(self.keep)} if self.keep else {}
