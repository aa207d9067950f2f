"""A cohort's settings, and their validation against its schema."""

from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nearkin.concepts.settings import ConceptSettings
from nearkin.core.errors import InputError
from nearkin.core.string_types import MultilineText, SingleLineText
from nearkin.core.types import Floats
from nearkin.events.settings import EventSettings
from nearkin.factors.settings import FactorSettings
from nearkin.imaging.settings import ScanSettings
from nearkin.model.options import ModelOptions
from nearkin.model.registry import get_capabilities
from nearkin.tables.schema.schema import Outcome, Schema


class OutcomeSettings(BaseModel):
    """The meaning of one outcome: its adverse level, time horizon and population prevalence."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    adverse: SingleLineText | None = Field(None, description="The level that is bad for the patient.")
    horizon: SingleLineText | None = Field(None, description="The prediction horizon, such as '5 years'.")
    prevalence: dict[str, Annotated[float, Field(gt=0, lt=1)]] | None = Field(
        None,
        description="Each level's population fraction, for a sampled or matched cohort. One may be omitted.",
    )

    def restrict_to_levels(self, levels: list[str]) -> OutcomeSettings:
        """Return a copy spelled as in `levels`, without an adverse level or prevalence that names any other level."""
        spellings = {level.casefold(): level for level in levels}

        def find_level(level: str) -> str | None:
            return level if level in levels else spellings.get(level.casefold())

        prevalence = {find_level(level): fraction for level, fraction in (self.prevalence or {}).items()}
        return self.model_copy(
            update={
                "adverse": find_level(self.adverse) if self.adverse else None,
                "prevalence": prevalence if prevalence and None not in prevalence else None,
            }
        )

    def get_prevalences(self, levels: list[str]) -> Floats | None:
        """Return the population fraction of each of `levels`, or None if unset. An omitted level gets the remainder."""
        if not self.prevalence:
            return None
        remainder = 1 - sum(self.prevalence.values())
        return np.array([self.prevalence.get(level, remainder) for level in levels])


class CohortSettings(ModelOptions):
    """All settings of a cohort: the model's options, the outcomes' meanings and each feature source's settings."""

    outcomes: dict[str, OutcomeSettings] = Field(default_factory=dict, description="By the outcome column's name.")
    source: MultilineText = Field("", description="Where the data came from, for the review board's report.")
    instructions: MultilineText = Field("", description="What doctors should take 'similar' to mean.")
    overlap: float = Field(0, ge=0, le=1, description="The fraction of questions that a second doctor is asked too.")
    set_aside: list[int] = Field(default_factory=list, description="Accounts whose answers the model leaves out.")
    scans: ScanSettings = ScanSettings()
    events: EventSettings = EventSettings()
    factors: FactorSettings = FactorSettings()
    concepts: ConceptSettings = ConceptSettings()

    def get_outcome_settings(self, outcome: str) -> OutcomeSettings:
        """Return the settings of the outcome column `outcome`, or the defaults if it has none."""
        return self.outcomes.get(outcome, OutcomeSettings())

    def get_build_settings(self) -> dict[str, Any]:
        """Return the settings that a build depends on. A change to any other needs no rebuild."""
        prevalences = {name: config.prevalence for name, config in self.outcomes.items() if config.prevalence}
        features = [section.get_build_settings() for section in (self.scans, self.events, self.factors, self.concepts)]
        return self.model_dump(include={*ModelOptions.model_fields, "set_aside"}) | {
            "prevalences": prevalences,
            "features": features,
        }


def parse_settings(raw_settings: str | Mapping[str, Any]) -> CohortSettings:
    """Return the settings in a JSON string or a mapping. Raise InputError if they are invalid."""
    try:
        if isinstance(raw_settings, str):
            return CohortSettings.model_validate_json(raw_settings)
        return CohortSettings.model_validate(raw_settings)
    except ValidationError as error:
        raise InputError(f"The settings are not valid. {format_validation_errors(error.errors())}") from None


def format_validation_errors(errors: Iterable[Mapping[str, Any]], max_count: int = 5) -> str:
    """Return the first `max_count` pydantic errors as sentences that name their fields."""
    sentences = [f"{'.'.join(map(str, error['loc']))}: {error['msg']}.".removeprefix(": ") for error in errors]
    return " ".join(sentences[:max_count])


def validate_settings(settings: CohortSettings, schema: Schema) -> CohortSettings:
    """Return `settings` with outcomes and levels spelled as in `schema`.

    Raise InputError for an outcome or level that `schema` lacks, and for a prevalence that is invalid or that the
    method cannot apply.
    """
    outcomes = {outcome.name: outcome for outcome in schema.outcomes}
    validated_outcomes = {}
    for input_name, outcome_settings in settings.outcomes.items():
        name = _resolve_name(input_name, outcomes, "an outcome of this cohort")
        validated_outcomes[name] = _validate_outcome_settings(outcome_settings, outcomes[name])
        if outcome_settings.prevalence and not get_capabilities(settings.method).corrects_prevalence:
            raise InputError("The paper's method cannot correct to a prevalence. Use the full method.")
    return settings.model_copy(update={"outcomes": validated_outcomes})


def _validate_outcome_settings(settings: OutcomeSettings, outcome: Outcome) -> OutcomeSettings:
    def resolve_level(input_level: str) -> str:
        return _resolve_name(input_level, outcome.levels, f"a level of {outcome.name!r}")

    validated_settings = OutcomeSettings(
        adverse=resolve_level(settings.adverse) if settings.adverse else None,
        horizon=settings.horizon or None,
        prevalence={
            resolve_level(input_level): fraction for input_level, fraction in (settings.prevalence or {}).items()
        }
        or None,
    )
    prevalences = validated_settings.get_prevalences(outcome.levels)
    if prevalences is not None and (prevalences.min() <= 0 or abs(prevalences.sum() - 1) > 1e-6):
        raise InputError(f"The prevalence of {outcome.name!r} must give every level, or all but one, and total 100%.")
    return validated_settings


def _resolve_name(input_name: str, valid_names: Collection[str], description: str) -> str:
    if input_name in valid_names:  # The estimator's classes can differ only in case.
        return input_name
    name_by_key = {name.casefold(): name for name in valid_names}
    if input_name.strip().casefold() not in name_by_key:
        raise InputError(
            f"{input_name!r} is not {description}. Choose from {', '.join(map(repr, name_by_key.values()))}."
        )
    return name_by_key[input_name.strip().casefold()]
