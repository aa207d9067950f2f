"""Scoring of external patients from their raw events."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from nearkin.core.errors import ConflictError
from nearkin.events.features.scoring_input import EventParsingConfig, RawPatient, read_external_samples
from nearkin.services import audit
from nearkin.services.context import AppContext
from nearkin.services.events import repository
from nearkin.services.feature_source import FeatureSource
from nearkin.services.predictions import risks
from nearkin.services.predictions.risks import ScoredPatient
from nearkin.tables.parsing.scoring_input import Flag
from nearkin.tables.schema.limits import validate_limit
from nearkin.tables.schema.normalization import format_value_list

MAX_SCORED_PATIENTS = 5_000  # per request
MAX_SCORED_EVENTS = 500_000  # per request


class EventScoredPatient(ScoredPatient):
    """The risks of one patient, and which of their events were used."""

    events_used: int = Field(description="The number of events in the window whose codes the cohort knows.")
    unknown_codes: list[str] = Field(description="Codes in the window that the cohort has never seen.")


class EventScoringResult(BaseModel):
    """The scored patients, in the order of the request."""

    model_version: int
    results: list[EventScoredPatient]


def score_patients(
    context: AppContext,
    cohort_id: str,
    patients: Sequence[RawPatient],
    version: int | None,
    sources: Sequence[FeatureSource],
) -> EventScoringResult:
    """Return the risks of `patients` under model `version`, with the columns that each of `sources` derives.

    Raises `ConflictError` if the cohort has no events.
    """
    hint = "Send them in several requests."
    validate_limit(MAX_SCORED_PATIENTS, len(patients), "patients", hint, "The request")
    validate_limit(MAX_SCORED_EVENTS, sum(len(patient.events) for patient in patients), "events", hint, "The request")
    origin = repository.get_origin(context, cohort_id)
    if origin is None:
        raise ConflictError("This cohort was not made from events. Score patients by their columns, at /score.")
    _, predictor = risks.load_predictor(context, cohort_id, version)
    audit.update_audit_record(detail=f"{len(patients):,} scored")
    parsing_config = EventParsingConfig(
        origin.layout,
        origin.design,
        predictor.build_settings.events,
        *repository.load_vocabulary(context, cohort_id, predictor.version),
    )
    samples = read_external_samples(patients, parsing_config, predictor.schema)

    columns = {
        name: values
        for source in sources
        for name, values in source.compute_scoring_features(context, cohort_id, predictor.schema, samples).items()
    }
    records = [
        attributes | {name: cells[row] for name, cells in columns.items()}
        for row, attributes in enumerate(samples.attributes)
    ]
    risk_table, flags = predictor.score_records(records)
    results = [
        EventScoredPatient(
            risks=patient_risks,
            flags=row_flags + _build_event_flags(unknown_codes, event_count),
            events_used=event_count,
            unknown_codes=unknown_codes,
        )
        for patient_risks, row_flags, unknown_codes, event_count in zip(
            risk_table.group_by_patient(), flags, samples.unknown_codes, samples.event_counts, strict=True
        )
    ]
    return EventScoringResult(model_version=predictor.version, results=results)


def _build_event_flags(unknown_codes: list[str], event_count: int) -> list[Flag]:
    flags = []
    if unknown_codes:
        message = (
            f"No patient in the cohort has {format_value_list(unknown_codes, 5)}, so the risks do not take "
            f"that into account."
        )
        flags.append(Flag(column=None, problem="unseen level", message=message))
    if not event_count:
        message = "No known event is in the window, so the risks rest on the patient's attributes alone."
        flags.append(Flag(column=None, problem="mostly missing", message=message))
    return flags
