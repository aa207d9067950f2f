"""The job that builds a cohort's model from its log."""

from concurrent.futures import CancelledError

from sqlalchemy.orm import Session

from nearkin.core import cluster
from nearkin.core.errors import InputError
from nearkin.core.types import UNKNOWN_LABEL, ProgressCallback
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import Cohort, CohortStatus, EntryKind
from nearkin.pipeline.training import build_model
from nearkin.services.cohorts import refitting
from nearkin.services.context import AppContext
from nearkin.services.feature_source import apply_sources
from nearkin.services.sources import FEATURE_SOURCES
from nearkin.services.state.entries import SettingsPayload, append_entry, is_erasure
from nearkin.services.state.replay import CohortState, load_patients
from nearkin.tables.parsing.dataset import Dataset


def build_cohort(context: AppContext, cohort_id: str, on_progress: ProgressCallback) -> None:
    """Build the model from the log alone, and append its build and fit entries. Concurrent answers are kept."""
    on_progress("Encoding the findings", 0.05)
    with context.sessions() as session:
        patients = load_patients(session, cohort_log.get_latest_entry(session, cohort_id, EntryKind.table))
        settings = SettingsPayload.load_latest(session, cohort_id).parse_settings()
    _require_known_outcomes(patients.dataset)
    with cluster.connect_scheduler():
        patients = apply_sources(FEATURE_SOURCES, context, cohort_id, patients, settings, on_progress)
        patients = patients.downcast_binary_columns()
        model = build_model(patients.dataset, settings, on_progress)

    on_progress("Taking in the answers", 0.9)
    with context.sessions() as session:
        entries = cohort_log.list_entries_after(session, cohort_id, 0)
        state = CohortState(patients, model, settings, build_sequence=entries[-1].sequence + 1)
        state.replay_entries(session, entries)
    model.refit_parameters()

    on_progress("Saving", 0.97)
    payload, snapshots = state.to_build_entry_data()
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        _cancel_if_erased(session, cohort, state)
        append_entry(session, cohort, payload, snapshots=snapshots)
        refitting.store_fit(session, cohort, model.parameters, covered_sequence=state.version)
        cohort.status, cohort.error = CohortStatus.ready, None


def _require_known_outcomes(dataset: Dataset) -> None:
    """Raise InputError if an outcome has no known label, which only an erasure can cause."""
    for outcome, labels in zip(dataset.schema.outcomes, dataset.labels.T, strict=True):
        if (labels == UNKNOWN_LABEL).all():
            raise InputError(f"No patient's {outcome.name!r} is known any more. Record some, and it will be built.")


def _cancel_if_erased(session: Session, cohort: Cohort, state: CohortState) -> None:
    """Raise `CancelledError` if a patient was erased after the table that `state` was built from."""
    if any(map(is_erasure, cohort_log.list_entries_after(session, cohort.id, state.patients.table_sequence))):
        raise CancelledError  # the erasure queued another build
