"""Adding, replacing and deleting one scan, and recording an admin's decision about it."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, NotFoundError
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import Cohort
from nearkin.db.models.imaging import Scan, ScanDecision
from nearkin.db.models.questions import Question
from nearkin.imaging.file_matching import normalize_modality
from nearkin.pipeline.settings import CohortSettings
from nearkin.services import jobs
from nearkin.services.cohorts import cohorts
from nearkin.services.context import AppContext
from nearkin.services.imaging import catalog, directories
from nearkin.services.imaging.catalog import ScanView
from nearkin.services.state.entries import ScansPayload, TablePayload, append_entry

if TYPE_CHECKING:
    from nearkin.imaging.volume import Volume

REBUILD_DELAY_SECONDS = 2  # debounces the build, so that consecutive scans share one


def import_scan(
    context: AppContext, cohort_id: str, patient_id: str, modality: str, files: Mapping[str, Path]
) -> ScanView:
    """Read one scan from `files` and store it, replacing the patient's scan of `modality`. Return its view."""
    from nearkin.imaging.reading import read_scan

    key, modality = catalog.get_patient_key(context, cohort_id, patient_id), normalize_modality(modality)
    return catalog.build_scan_view(add_scan(context, cohort_id, key, modality, read_scan(files)))


def add_scan(
    context: AppContext, cohort_id: str, key: int, modality: str, volume: Volume, upload_id: str | None = None
) -> Scan:
    """Store `volume`, replacing the patient's scan of `modality`. Raises `NotFoundError` if `key` was erased."""
    from nearkin.imaging.display import store_scan

    scan = Scan(id=secrets.token_hex(8), cohort_id=cohort_id, patient_key=key, modality=modality)
    scan.oriented, scan.upload_id = volume.oriented, upload_id
    directory = directories.get_scan_directory(context, scan)
    try:
        store_scan(volume, directory)
        directories.sync_directory(context, directory)
        with context.sessions.begin() as session:
            cohort = cohort_log.lock_cohort(session, cohort_id)
            if key not in catalog.load_enrolled_patients(session, cohort_id).position_by_key:
                raise NotFoundError("The patient has been erased.")
            if replaced_scan := catalog.find_scan(session, cohort_id, key, modality):
                session.delete(replaced_scan)
                session.flush()
            session.add(scan)
            _enqueue_build_if_used(session, cohort, modality, key if replaced_scan else None)
    except BaseException:
        directories.remove_directory(directory)
        raise
    if replaced_scan:
        directories.remove_directory(directories.get_scan_directory(context, replaced_scan))
    return scan


def delete_scan(context: AppContext, cohort_id: str, scan_id: str) -> None:
    """Delete the scan and its files, and queue a build if it was in use."""
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        scan = catalog.get_scan(session, cohort_id, scan_id)
        session.delete(scan)
        _enqueue_build_if_used(session, cohort, scan.modality, scan.patient_key)
    directories.remove_directory(directories.get_scan_directory(context, scan))


def set_scan_decision(context: AppContext, cohort_id: str, scan_id: str, decision: ScanDecision) -> None:
    """Store `decision` and queue a build. Raises `ConflictError` on accepting a scan that is not flagged."""
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        scan = catalog.get_scan(session, cohort_id, scan_id)
        if decision is ScanDecision.accept and not scan.problem:
            raise ConflictError("This scan is not flagged, so there is nothing to accept.")
        scan.decision = decision
        _record_change(session, cohort)


def has_table_features(session: Session, cohort_id: str) -> bool:
    """Return whether the latest table has feature columns of its own."""
    return bool(TablePayload.load_latest(session, cohort_id).list_feature_names())


def _enqueue_build_if_used(session: Session, cohort: Cohort, modality: str, corrected_key: int | None) -> None:
    """`corrected_key` is the patient's key if a scan was replaced or deleted, which outdates answers that saw it."""
    settings = CohortSettings.model_validate(cohort.settings).scans
    if corrected_key is not None and _is_in_question(session, cohort.id, corrected_key):
        _record_change(session, cohort, corrected_key)
    elif settings.align or settings.get_feature_modalities([modality], has_table_features(session, cohort.id)):
        _record_change(session, cohort)


def _is_in_question(session: Session, cohort_id: str, key: int) -> bool:
    questions = session.execute(select(Question.patient_key, Question.displayed_keys).filter_by(cohort_id=cohort_id))
    return any(key == patient_key or key in displayed_keys for patient_key, displayed_keys in questions.all())


def _record_change(session: Session, cohort: Cohort, corrected_key: int | None = None) -> None:
    """Append a `scans` entry, which outdates derived results, and queue a build."""
    append_entry(session, cohort, ScansPayload(corrected_key=corrected_key))
    jobs.enqueue_job(session, cohort, jobs.JobKind.build, REBUILD_DELAY_SECONDS)
    cohorts.enqueue_build(session, cohort)  # reuses the job above, and resets the status of a failed cohort
