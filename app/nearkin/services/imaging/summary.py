"""The summary of a cohort's scans for admins."""

from collections import Counter
from enum import StrEnum

from pydantic import BaseModel, Field

from nearkin.db.models.cohorts import Cohort
from nearkin.db.models.imaging import Scan, ScanDecision
from nearkin.imaging.settings import ScanSettings
from nearkin.pipeline.settings import CohortSettings
from nearkin.services import jobs
from nearkin.services.context import AppContext
from nearkin.services.imaging import catalog, storage, uploads
from nearkin.services.imaging.catalog import ScanView
from nearkin.services.imaging.uploads import UploadReport
from nearkin.services.jobs import JobProgress


class ScanUsage(StrEnum):
    """Whether a scan's region means are features, and if not, why."""

    shown = "shown only"
    waiting = "waiting"
    measured = "measured"
    flagged = "flagged"
    accepted = "accepted"
    left_out = "left out"


class ScanRecord(ScanView):
    """A stored scan, with its patient and registration status."""

    id: str
    patient_id: str
    use: ScanUsage = Field(
        description="Only a scan that is measured or accepted gives features. All are shown on cards."
    )
    problem: str | None = Field(description="Why it was flagged.")
    aligned: bool = Field(description="Whether Nearkin has tried to align it.")


class ScanJobStatus(BaseModel):
    """The state of the jobs that store and measure scans."""

    progress: JobProgress | None = Field(description="The progress of the pending upload or build, if any.")
    error: str | None = Field(description="Why the job that stores uploads failed. Another upload starts it again.")


class ScanSummary(ScanJobStatus):
    """The scans and uploads of a cohort."""

    modalities: dict[str, int] = Field(description="The number of patients with each modality.")
    measured: list[str] = Field(description="The modalities whose region means are features.")
    uploads: list[UploadReport]
    scans: list[ScanRecord]

    def group_by_patient(self, search: str = "") -> dict[str, dict[str, ScanRecord]]:
        """Return the scans by patient id and modality, for the ids that contain `search`, in any case."""
        patients: dict[str, dict[str, ScanRecord]] = {}
        for scan in self.scans:
            if search.strip().casefold() in scan.patient_id.casefold():
                patients.setdefault(scan.patient_id, {})[scan.modality] = scan
        return patients


def get_job_status(context: AppContext, cohort_id: str) -> ScanJobStatus:
    """Return the progress of the upload job or else the build, and the upload job's error."""
    with context.sessions() as session:
        upload_job = jobs.get_current_job(session, cohort_id, jobs.JobKind.scans)
        build_job = jobs.get_current_job(session, cohort_id, jobs.JobKind.build)
    progress = jobs.get_progress(upload_job) or jobs.get_progress(build_job)
    return ScanJobStatus(progress=progress, error=upload_job.error if upload_job else None)


def get_scan_summary(context: AppContext, cohort_id: str) -> ScanSummary:
    """Return every scan of the cohort's current patients, and the report of every upload."""
    job_status = get_job_status(context, cohort_id)  # first, so that an idle status is never newer than the scans
    with context.sessions() as session:
        settings = CohortSettings.model_validate(session.get_one(Cohort, cohort_id).settings).scans
        scans, patients = (
            catalog.list_cohort_scans(session, cohort_id),
            catalog.load_enrolled_patients(session, cohort_id),
        )
        modalities = dict(sorted(Counter(scan.modality for scan in scans).items()))
        feature_modalities = settings.get_feature_modalities(modalities, storage.has_table_features(session, cohort_id))
        reports = [uploads.build_upload_report(upload) for upload in uploads.list_uploads(session, cohort_id)]
    records = [
        ScanRecord(
            **dict(catalog.build_scan_view(scan)),
            id=scan.id,
            patient_id=patients.dataset.ids[patients.position_by_key[scan.patient_key]],
            use=_get_scan_usage(scan, settings, scan.modality in feature_modalities),
            problem=scan.problem,
            aligned=scan.alignment == "search",
        )
        for scan in scans
        if scan.patient_key in patients.position_by_key
    ]
    return ScanSummary(
        **dict(job_status), modalities=modalities, measured=feature_modalities, uploads=reports, scans=records
    )


def _get_scan_usage(scan: Scan, settings: ScanSettings, is_measured: bool) -> ScanUsage:
    if not is_measured and not (settings.align and scan.problem):
        return ScanUsage.shown
    if scan.decision is ScanDecision.leave_out:
        return ScanUsage.left_out
    if scan.problem:
        return ScanUsage.accepted if scan.decision is ScanDecision.accept else ScanUsage.flagged
    return ScanUsage.waiting if scan.region_means is None else ScanUsage.measured
