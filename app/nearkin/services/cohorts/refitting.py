"""Scheduling and storage of refits of the parameters that all patients share."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from nearkin.core.types import Arrays, ProgressCallback, ignore_progress
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import Cohort, Snapshot
from nearkin.db.snapshots import build_name_condition
from nearkin.model.active_model import is_refit_due
from nearkin.services import jobs
from nearkin.services.context import AppContext
from nearkin.services.state.entries import FitPayload, append_entry
from nearkin.services.state.replay import CohortState

# Up to these sizes a refit runs within the request. Above them it is left to a job.
MAX_SYNC_FIT_PATIENTS = 2000
MAX_SYNC_FIT_ANSWERS = 500
MAX_STORED_FITS = 8  # older fits are recomputed from the log; a few remain for processes about to load them
FIT_DELAY_SECONDS = 2  # a burst of answers shares one fit
FIT_BACKOFF_SECONDS = 8  # keeps continuous refits from occupying a whole core while answers arrive


def refit_cohort(context: AppContext, cohort_id: str, on_progress: ProgressCallback = ignore_progress) -> None:
    """Refit the shared parameters if they are stale, and append a fit entry. The cohort is unlocked meanwhile."""
    cache = context.get_cohort_cache(cohort_id)
    with cache.read_state() as state:
        required_sequence = state.answer_sequence  # read before waiting, so that one fit serves all waiting callers
    with cache.fit_lock:
        with cache.read_state() as state:
            if not _is_stale(state) or state.fit_sequence >= required_sequence:
                return
            build_sequence, covered_sequence = state.build_sequence, state.version
            method, orderings = state.model.method, [*state.model.orderings.values()]
        fit = method.fit_parameters(orderings)
        with cache.begin_write() as (session, cohort, state):
            if state.build_sequence == build_sequence and state.fit_sequence < covered_sequence:
                store_fit(session, cohort, fit, covered_sequence)


def is_refit_required_for_read(state: CohortState) -> bool:
    """Return whether the fit is stale, and either the cohort is small or an answer was since retracted."""
    return _is_stale(state) and (_is_small(state) or state.retraction_sequence > state.fit_sequence)


def refit_before_question(context: AppContext, cohort_id: str) -> None:
    """Refit a small cohort if a refit is due, since rapid answers outpace the job that selection relies on."""
    with context.get_cohort_cache(cohort_id).read_state() as state:
        answers = state.model.orderings
        unfitted_counts = (
            range(sum(key <= state.fit_sequence for key in answers) + 1, len(answers) + 1) if _is_small(state) else ()
        )
        is_due = _is_stale(state) and any(map(is_refit_due, unfitted_counts))
    if is_due and not context.get_cohort_cache(cohort_id).fit_lock.locked():  # never wait for another request's fit
        refit_cohort(context, cohort_id)


def enqueue_refit(session: Session, cohort: Cohort, state: CohortState) -> None:
    """Queue a delayed fit job, if the method has shared parameters."""
    if state.model.parameters:
        jobs.enqueue_job(session, cohort, jobs.JobKind.fit, FIT_DELAY_SECONDS, FIT_BACKOFF_SECONDS)


def store_fit(session: Session, cohort: Cohort, fit: Arrays, covered_sequence: int) -> None:
    """Append a fit entry unless `fit` is empty, and keep only the newest `MAX_STORED_FITS` snapshots."""
    if not fit:
        return
    fit_conditions = (Snapshot.cohort_id == cohort.id, build_name_condition("fit"))
    retained_sequences = (
        select(Snapshot.sequence)
        .where(*fit_conditions)
        .distinct()
        .order_by(Snapshot.sequence.desc())
        .limit(MAX_STORED_FITS - 1)
    )
    session.execute(delete(Snapshot).where(*fit_conditions, Snapshot.sequence.not_in(retained_sequences)))
    append_entry(
        session,
        cohort,
        FitPayload(covered_sequence=covered_sequence),
        snapshots={"fit": cohort_log.serialize_arrays(fit)},
    )


def _is_small(state: CohortState) -> bool:
    patient_count, answer_count = len(state.patients.keys), len(state.model.orderings)
    return patient_count <= MAX_SYNC_FIT_PATIENTS and answer_count <= MAX_SYNC_FIT_ANSWERS


def _is_stale(state: CohortState) -> bool:
    """Return whether an answer is newer than the fit. Without shared parameters, a fit is never stale."""
    return state.fit_sequence < state.answer_sequence and bool(state.model.parameters)
