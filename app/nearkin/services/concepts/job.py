"""The job that learns a cohort's rules and groups."""

from itertools import compress

from nearkin.concepts.discovery import discover_concepts
from nearkin.concepts.results import transfer_decisions
from nearkin.core.types import ProgressCallback
from nearkin.db import cohort_log
from nearkin.db.models.jobs import JobState
from nearkin.pipeline.settings import CohortSettings
from nearkin.services import jobs
from nearkin.services.cohorts import cohorts
from nearkin.services.concepts import repository, service
from nearkin.services.context import AppContext


def run_learning_job(context: AppContext, cohort_id: str, on_progress: ProgressCallback) -> None:
    """Learn rules, store them with the requested settings, transfer earlier decisions, and queue a build."""
    on_progress("Reading the events", 0.01)
    source = service.load_learning_input(context, cohort_id)
    with context.sessions() as session:
        request = service.get_request(session, cohort_id)
    settings = request.apply_changes(source.settings)
    discovery = discover_concepts(source.dataset, source.timelines, settings.concepts, settings.seed, on_progress)
    on_progress("Saving", 0.98)
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        job = jobs.get_current_job(session, cohort_id, jobs.JobKind.concepts)
        if job is None or job.state is not JobState.running:
            return  # cancelled since the last progress update
        current_settings = CohortSettings.model_validate(cohort.settings)
        cohorts.store_settings(session, cohort, request.apply_changes(current_settings), request.author_id)
        service.delete_request(session, cohort)
        previous = repository.load_current_concepts(session, cohort_id)
        decisions = (
            transfer_decisions(previous.content.decisions, previous.result.groups, discovery.result.groups)
            if previous
            else {}
        )
        selection_keys = list(compress(source.keys, discovery.used_for_selection))
        repository.record_learning_result(session, cohort, discovery.result, selection_keys, source.version, decisions)
        if discovery.result.model.admitted or (previous and previous.result.model.admitted):
            service.enqueue_build_if_used(session, cohort)
