"""The concept section of a cohort's settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from nearkin.core.string_types import NameText


class ConceptSettings(BaseModel):
    """Settings for rule learning, and for the use of learned concepts as features."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    outcome: NameText | None = Field(None, description="The outcome to find rules for. By default, the first.")
    level: NameText | None = Field(
        None, description="The level to predict. By default the adverse one, else a synonym of 'yes', else the rarest."
    )
    gap_days: float = Field(7, ge=0, le=36_500, description="Events fewer days before the index date are excluded.")
    groups: bool = Field(True, description="Whether to invent groups. Without them the method is plain VISTA.")
    kinds: list[NameText] | None = Field(
        None, max_length=100, description="The kinds of code that may be grouped. By default, all but measurements."
    )
    margin: float = Field(
        0.01, ge=0, le=1, description="The relative AUC-PR gain that a rule needs in both the training and tuning sets."
    )
    most_rules: int = Field(20, ge=1, le=40)
    most_conditions: int = Field(3, ge=1, le=5, description="The maximum number of conditions in one rule.")
    in_model: bool = Field(True, description="Whether accepted rules and groups are features, shown on patient cards.")

    def get_build_settings(self) -> dict[str, Any]:
        """Return the settings whose change requires a new build. The others apply when rules are next learned."""
        return {"in_model": self.in_model}
