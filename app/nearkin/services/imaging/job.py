"""The job that stores uploaded files as scans. Each scan is committed separately, so a retry resumes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sqlalchemy import update

from nearkin.core.errors import InputError, NotFoundError
from nearkin.core.types import ProgressCallback
from nearkin.db.models.imaging import ScanUpload, UploadState
from nearkin.services.context import AppContext
from nearkin.services.imaging import catalog, directories, storage, uploads
from nearkin.services.state.patients import CohortPatients

if TYPE_CHECKING:
    from nearkin.imaging.reading import ScanMatchResult

MAX_LISTED_FILES = 1000  # skipped files listed in an upload's report


def run_upload_job(context: AppContext, cohort_id: str, on_progress: ProgressCallback) -> None:
    """Store the scans of each waiting upload, and write its report."""
    with context.sessions() as session:
        pending_uploads = [
            upload for upload in uploads.list_uploads(session, cohort_id) if upload.state is UploadState.waiting
        ]
        patients = catalog.load_enrolled_patients(session, cohort_id)
    for upload in pending_uploads:
        on_progress("Matching files to patients", 0)
        try:
            with _match_upload(context, upload, patients) as matching:
                summary = _store_scans(context, upload, patients, matching, on_progress)
        except InputError as error:
            summary = {"error": str(error)}
        with context.sessions.begin() as session:
            statement = update(ScanUpload).filter_by(id=upload.id, state=UploadState.waiting)
            session.execute(statement.values(state=UploadState.done, files={}, report=summary))
        uploads.delete_expired_uploads(context)


@contextmanager
def _match_upload(context: AppContext, upload: ScanUpload, patients: CohortPatients) -> Iterator[ScanMatchResult]:
    from nearkin.imaging.reading import match_scans
    from nearkin.imaging.synthetic import build_synthetic_matches
    from nearkin.imaging.uploads import open_upload

    if upload.synthetic:
        yield build_synthetic_matches()
        return
    directory = directories.get_uploads_directory(context, upload.cohort_id) / upload.id
    with open_upload({name: directory / stored_name for stored_name, name in upload.files.items()}) as files:
        yield match_scans(files, patients.dataset.ids, upload.modality)


def _store_scans(
    context: AppContext,
    upload: ScanUpload,
    patients: CohortPatients,
    matching: ScanMatchResult,
    on_progress: ProgressCallback,
) -> dict[str, Any]:
    with context.sessions() as session:
        existing_scans = {
            (scan.patient_key, scan.modality): scan for scan in catalog.list_cohort_scans(session, upload.cohort_id)
        }
    skipped_files, stored_count = [(file.name, file.reason) for file in matching.skipped_files], 0
    for index, matched_scan in enumerate(matching.scans):
        on_progress(f"Storing scan {index + 1:,} of {len(matching.scans):,}", index / len(matching.scans))
        try:
            key = patients.keys[patients.get_position(matched_scan.patient_id)]
            existing_scan = existing_scans.get((key, matched_scan.modality))
            if existing_scan is None or (upload.replace and existing_scan.upload_id != upload.id):
                storage.add_scan(
                    context, upload.cohort_id, key, matched_scan.modality, matched_scan.read_volume(), upload.id
                )
            elif existing_scan.upload_id != upload.id:
                raise InputError(
                    f"The patient already has a {matched_scan.modality} scan. Choose to replace it, if you wish."
                )
            stored_count += 1
        except InputError as error:
            skipped_files.append((matched_scan.name, str(error).replace(matched_scan.name, "It", 1)))
        except NotFoundError:
            continue  # the patient was erased during the job, so the report must not name the file
    listed_files = [{"name": name, "reason": reason} for name, reason in skipped_files[:MAX_LISTED_FILES]]
    return {"stored": stored_count, "left_out_count": len(skipped_files), "left_out": listed_files}
