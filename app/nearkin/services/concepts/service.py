"""An admin's operations on a cohort's concepts: learn, read, rename and reject."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import delete
from sqlalchemy.orm import Session

from nearkin.concepts import sql
from nearkin.concepts.discovery import list_event_kinds, resolve_grouped_kinds, resolve_target
from nearkin.concepts.formatting import RuleFormatter
from nearkin.concepts.report import ConceptReport, build_concept_report
from nearkin.concepts.results import ConceptDecision, compute_concept_id
from nearkin.concepts.settings import ConceptSettings
from nearkin.core.errors import ConflictError, InputError, NotFoundError
from nearkin.core.string_types import SingleLineText
from nearkin.core.types import UNKNOWN_LABEL
from nearkin.db import cohort_log
from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import Cohort, EntryKind
from nearkin.db.models.jobs import JobResult
from nearkin.events.timelines import Timelines
from nearkin.pipeline.prediction import apply_outcome_settings
from nearkin.pipeline.settings import CohortSettings, parse_settings
from nearkin.services import jobs, provenance
from nearkin.services.cohorts import cohorts
from nearkin.services.concepts import features, repository
from nearkin.services.context import AppContext
from nearkin.services.events import repository as events
from nearkin.services.events.source import EventSource
from nearkin.services.jobs import JobProgress
from nearkin.services.provenance import ResultInput
from nearkin.services.state.replay import load_patients
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.schema.normalization import format_value, normalize_text

NO_EVENTS_MESSAGE = "This cohort has no events, and rules are learned from events. Create a cohort from health records."
INPUTS = (ResultInput.table, EventSource(), ResultInput.seed)
_REQUEST_RESULT_NAME = "concepts request"


class ConceptStatus(BaseModel):
    """The learning job and the learned rules of a cohort."""

    progress: JobProgress | None = Field(description="The progress of the queued or running learning job, if any.")
    error: str | None = Field(description="Why the last learning job failed. Earlier `findings` are kept.")
    outdated: bool = Field(description="Patients, events or their settings have changed since the rules were learned.")
    findings: ConceptReport | None = Field(description="Null until rules have been learned.")


class ConceptUpdate(BaseModel):
    """A decision about a rule."""

    model_config = ConfigDict(extra="forbid")

    rejected: bool = False


class GroupUpdate(ConceptUpdate):
    """A decision about a code group."""

    name: SingleLineText | None = Field(
        None, description="Doctors see it, so it should not hint at the outcome. Empty resets it."
    )


class LearningRequest(BaseModel):
    """The arguments of a learning job. `changes` reach the cohort's settings only when the job succeeds."""

    changes: dict[str, Any] = {}
    author_id: int | None = None

    def apply_changes(self, settings: CohortSettings) -> CohortSettings:
        """Return a copy of `settings` with `changes` applied to its concept settings."""
        concepts = parse_settings({"concepts": dict(settings.concepts) | self.changes}).concepts
        return settings.model_copy(update={"concepts": concepts})


def get_request(session: Session, cohort_id: str) -> LearningRequest:
    """Return the request of the queued, running or failed job, or an empty request if there is none."""
    result = session.get(JobResult, (cohort_id, _REQUEST_RESULT_NAME))
    return LearningRequest.model_validate(result.content if result else {})


def delete_request(session: Session, cohort: Cohort) -> None:
    """Delete the stored arguments of the learning job."""
    session.execute(delete(JobResult).filter_by(cohort_id=cohort.id, name=_REQUEST_RESULT_NAME))


@dataclass(frozen=True)
class LearningInput:
    """The data and settings that the learner reads, at model version `version`."""

    dataset: Dataset
    keys: list[int]
    timelines: Timelines
    settings: CohortSettings
    version: int


def load_learning_input(context: AppContext, cohort_id: str) -> LearningInput:
    """Return the cohort's latest table and windowed events. Raises `ConflictError` if it has no events."""
    with context.sessions() as session:
        cohort = session.get_one(Cohort, cohort_id)
        settings = CohortSettings.model_validate(cohort.settings)
        patients = load_patients(session, cohort_log.get_latest_entry(session, cohort_id, EntryKind.table))
    stored_events = events.load_events(context, cohort_id, patients)
    if stored_events is None:
        raise ConflictError(NO_EVENTS_MESSAGE)
    timelines = stored_events.timelines.select_window(settings.events.from_days, settings.events.until_days)
    # Mask the labels of patients whose events were never uploaded, who would look like patients with no events.
    labels = np.where(stored_events.has_records[:, None], patients.dataset.labels, UNKNOWN_LABEL)
    dataset = replace(patients.dataset, schema=apply_outcome_settings(patients.dataset.schema, settings), labels=labels)
    return LearningInput(dataset, patients.keys, timelines, settings, cohort.version)


@dataclass(frozen=True)
class LearningOptions:
    """The choices and current values of the learning form."""

    targets: list[tuple[str, str]]  # outcomes and levels
    target: tuple[str, str]
    kinds: dict[str, bool]  # whether each would be grouped
    settings: ConceptSettings  # with the changes of a job that has not succeeded


def get_learning_options(context: AppContext, cohort_id: str) -> LearningOptions | None:
    """Return the learning options, or None if the cohort has no events."""
    if not events.has_events(context, cohort_id):
        return None
    learning_input = load_learning_input(context, cohort_id)
    with context.sessions() as session:
        settings = get_request(session, cohort_id).apply_changes(learning_input.settings).concepts
    try:
        outcome, level = resolve_target(learning_input.dataset, settings)
        group_kinds = resolve_grouped_kinds(learning_input.timelines, settings)
    except InputError:  # the settings name something that the cohort lacks, so the form shows the defaults
        outcome, level = resolve_target(learning_input.dataset, ConceptSettings())
        group_kinds = resolve_grouped_kinds(learning_input.timelines, ConceptSettings())
    return LearningOptions(
        targets=[
            (candidate.name, level)
            for candidate in learning_input.dataset.schema.outcomes
            for level in candidate.levels
        ],
        target=(outcome.name, level),
        kinds={kind: kind in group_kinds for kind in list_event_kinds(learning_input.timelines)},
        settings=settings,
    )


def start_learning(
    context: AppContext, admin: Account, cohort_id: str, changes: Mapping[str, Any] | None = None
) -> None:
    """Queue a learning job, replacing any other. `changes` are stored in the concept settings if it succeeds."""
    learning_input = load_learning_input(context, cohort_id)
    request = LearningRequest(changes=dict(changes or {}), author_id=admin.id)
    settings = request.apply_changes(learning_input.settings).concepts
    # Validate the names now, so that the request fails and not the job.
    resolve_target(learning_input.dataset, settings)
    resolve_grouped_kinds(learning_input.timelines, settings)
    with context.sessions.begin() as session:
        jobs.restart_job(session, cohort_log.lock_cohort(session, cohort_id), jobs.JobKind.concepts)
        session.merge(
            JobResult(cohort_id=cohort_id, name=_REQUEST_RESULT_NAME, content=request.model_dump(mode="json"))
        )


def cancel_learning(context: AppContext, cohort_id: str) -> None:
    """Delete the learning job and its request."""
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        jobs.cancel_job(session, cohort, jobs.JobKind.concepts)
        delete_request(session, cohort)


def get_concept_status(context: AppContext, cohort_id: str) -> ConceptStatus:
    """Return the job's progress, the report on the rules, and whether the rules are outdated."""
    with context.sessions() as session:
        job = jobs.get_current_job(session, cohort_id, jobs.JobKind.concepts)
        concepts = repository.load_current_concepts(session, cohort_id)
        is_stale = concepts is not None and bool(
            provenance.find_changed_inputs(session, cohort_id, INPUTS, concepts.content.covered_sequence)
        )
    return ConceptStatus(
        progress=jobs.get_progress(job),
        error=job.error if job else None,
        outdated=is_stale,
        findings=concepts and build_concept_report(concepts.result, concepts.content.decisions),
    )


def update_concept(context: AppContext, admin: Account, cohort_id: str, concept_id: str, update: ConceptUpdate) -> None:
    """Apply the fields that `update` sets, to a group if it is a `GroupUpdate` and otherwise to a rule.

    Raises `NotFoundError` for an unknown `concept_id`, and `ConflictError` for a duplicate group name or a rejection
    that would remove every selected factor.
    """
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        concepts = _require_concepts(session, cohort_id)
        result, decisions = concepts.result, concepts.content.decisions
        is_group = isinstance(update, GroupUpdate)
        if concept_id not in map(compute_concept_id, result.groups if is_group else result.model.rules):
            concept_kind = "group" if is_group else "rule"
            raise NotFoundError(
                f"There is no {concept_kind} {format_value(concept_id)}. The rules may have been learned again."
            )
        factor_names = CohortSettings.model_validate(cohort.settings).factors.keep
        had_active_factor = features.has_active_factor(session, cohort_id, concepts, factor_names)
        old_decision = decisions.get(concept_id, ConceptDecision())
        new_decision = decisions[concept_id] = old_decision.model_copy(update=update.model_dump(exclude_unset=True))
        names = [normalize_text(name) for name in RuleFormatter(result, decisions).group_names.values()]
        if new_decision.name != old_decision.name and len(set(names)) < len(names):
            raise ConflictError("Another group has that name. Choose a different one.")
        if had_active_factor and not features.has_active_factor(session, cohort_id, concepts, factor_names):
            raise ConflictError(
                "Rejecting this would remove every factor that the model is built on. First choose other factors on "
                "the Factors tab, or go back to all columns."
            )
        if new_decision != old_decision:
            repository.record_decisions(session, cohort, concepts.content, admin.id)
            enqueue_build_if_used(session, cohort)


def enqueue_build_if_used(session: Session, cohort: Cohort) -> None:
    """Queue a build if the cohort uses concepts as features."""
    if CohortSettings.model_validate(cohort.settings).concepts.in_model:
        cohorts.enqueue_build(session, cohort)


def export_sqlite_database(context: AppContext, cohort_id: str) -> bytes:
    """Return a SQLite file on which each rule's SQL runs. Raises `ConflictError` before learning."""
    with context.sessions() as session:
        rules = _require_concepts(session, cohort_id).result.model.rules
    learning_input = load_learning_input(context, cohort_id)
    return sql.export_sqlite_database(learning_input.dataset, learning_input.timelines, rules)


def _require_concepts(session: Session, cohort_id: str) -> repository.StoredConcepts:
    concepts = repository.load_current_concepts(session, cohort_id)
    if concepts is None:
        raise ConflictError("No rules have been learned for this cohort yet. Learn them first.")
    return concepts
