"""Erasure of a patient's scans."""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from nearkin.db.models.cohorts import Cohort
from nearkin.db.models.imaging import Scan, UploadState
from nearkin.services import jobs
from nearkin.services.context import AppContext
from nearkin.services.imaging import directories, uploads


def erase_patient(context: AppContext, session: Session, cohort: Cohort, key: int) -> None:
    """Delete the scans of `key`, stop all uploads and delete their reports, which may name the patient."""
    session.execute(delete(Scan).filter_by(cohort_id=cohort.id, patient_key=key))
    jobs.cancel_job(session, cohort, jobs.JobKind.scans)
    for upload in uploads.list_uploads(session, cohort.id):
        if upload.state is UploadState.waiting:
            upload.state, upload.files = UploadState.done, {}
            upload.report = {"error": "It was stopped because a patient was erased. Send it again to store the rest."}
        else:
            session.delete(upload)
    directories.remove_directory(directories.get_patient_directory(context, cohort.id, key))
    directories.remove_directory(directories.get_uploads_directory(context, cohort.id))
