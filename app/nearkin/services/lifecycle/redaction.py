"""Redaction of an erased patient's values in text that users wrote: settings, notes and skip reasons."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from nearkin.db.models.cohorts import Cohort, EntryKind, LogEntry, Publication
from nearkin.db.models.jobs import JobResult
from nearkin.db.models.questions import Question
from nearkin.services.erased_values import PLACEHOLDER, ErasedValues, has_value
from nearkin.services.state.entries import SettingsPayload, rewrite_entry
from nearkin.tables.schema.schema import Schema


def redact_cohort(session: Session, cohort: Cohort, schema: Schema, erased_values: ErasedValues) -> None:
    """Redact the cohort's name, settings, job requests, notes and skip reasons. `schema` is post-erasure."""
    cohort.name = erased_values.redact_identifiers(cohort.name)
    cohort.settings = _redact_settings(cohort.settings, schema, erased_values)
    for entry in session.scalars(select(LogEntry).filter_by(cohort_id=cohort.id, kind=EntryKind.settings)).all():
        redacted_settings = _redact_settings(SettingsPayload.from_entry(entry).settings_document, schema, erased_values)
        rewrite_entry(entry, SettingsPayload(settings_document=redacted_settings))
    for request in session.scalars(select(JobResult).filter_by(cohort_id=cohort.id)).all():
        if changes := request.content.get("changes"):  # of the concept settings, by a job that has not succeeded
            request.content = request.content | {"changes": _redact_concept_settings(changes, erased_values)}
    for publication in session.scalars(select(Publication).filter_by(cohort_id=cohort.id)).all():
        publication.note = erased_values.redact_values(publication.note)
    skipped_query = select(Question).filter_by(cohort_id=cohort.id).where(Question.skip_reason.is_not(None))
    for question in session.scalars(skipped_query).all():
        question.skip_reason = question.skip_reason and erased_values.redact_values(question.skip_reason)


def _redact_settings(settings: dict[str, Any], schema: Schema, erased_values: ErasedValues) -> dict[str, Any]:
    """Return redacted settings. It edits the stored JSON, so that no default is added to an earlier entry."""
    settings = dict(settings)
    for name in settings.keys() & {"source", "instructions"}:
        settings[name] = erased_values.redact_identifiers(settings[name])
    if outcome_settings := settings.get("outcomes"):
        levels = {outcome.name: outcome.levels for outcome in schema.outcomes}
        settings["outcomes"] = {
            name: _redact_outcome_settings(config, name, levels.get(name, []), erased_values)
            for name, config in outcome_settings.items()
        }
    if concepts := settings.get("concepts"):
        settings["concepts"] = _redact_concept_settings(concepts, erased_values)
    if (factors := settings.get("factors")) and factors.get("keep"):
        # The name is replaced, not removed: an empty `keep` means all columns.
        uploaded_names = set(schema.list_column_names())
        selected_names = [
            PLACEHOLDER if name not in uploaded_names and _is_erased_feature(name, erased_values) else name
            for name in factors["keep"]
        ]
        settings["factors"] = factors | {"keep": selected_names}
    return settings


def _is_erased_feature(name: str, erased_values: ErasedValues) -> bool:
    """Return whether `name`, of the form `KIND: LABEL` or `KIND: LABEL (SUFFIX)`, contains an erased code."""
    kind, _, label = name.partition(": ")
    return any(map(erased_values.is_erased_code, (kind, label, label.rpartition(" (")[0] or label)))


def _redact_outcome_settings(
    settings: dict[str, Any], outcome: str, levels: list[str], erased_values: ErasedValues
) -> dict[str, Any]:
    settings = dict(settings)
    if erased_values.is_erased_level(outcome, settings.get("adverse")):
        settings["adverse"] = None
    if (prevalence := settings.get("prevalence")) and erased_values.levels.get(outcome):
        # The remaining levels keep their ratios. One level may be left out, and then has the remainder.
        retained_levels = {
            level: value for level, value in prevalence.items() if not erased_values.is_erased_level(outcome, level)
        }
        remainder = 0 if retained_levels.keys() >= set(levels) else 1 - sum(prevalence.values())
        total = sum(retained_levels.values()) + max(remainder, 0)
        new_prevalence = {level: value / total for level, value in retained_levels.items()}
        settings["prevalence"] = new_prevalence if new_prevalence and max(new_prevalence.values()) < 1 else None
    return settings


def _redact_concept_settings(concepts: dict[str, Any], erased_values: ErasedValues) -> dict[str, Any]:
    concepts = dict(concepts)
    if (level := concepts.get("level")) and has_value(set().union(*erased_values.levels.values()), level):
        concepts["level"] = None
    if kinds := concepts.get("kinds"):
        concepts["kinds"] = [kind for kind in kinds if not erased_values.is_erased_code(kind)]
    return concepts
