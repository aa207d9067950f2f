"""Scans as a feature source."""

from functools import partial
from typing import override

from nearkin.db.models.cohorts import EntryKind
from nearkin.services.feature_source import FeatureSource, JobDefinition, JobQueue, PatientErasure
from nearkin.services.imaging import erasure as scan_erasure
from nearkin.services.imaging import features, job, uploads
from nearkin.services.jobs import JobKind
from nearkin.services.state.revisions import CohortRevision


class ImagingSource(FeatureSource):
    """Adds the mean of each atlas region, for each modality that is a feature."""

    add_features = staticmethod(features.add_features)
    delete_expired_files = staticmethod(uploads.delete_expired_uploads)

    @override
    def get_data_version(self, revision: CohortRevision) -> object:
        """Return the sequence number of the last `scans` entry, and the settings that measure scans."""
        return revision.get_last_sequence(EntryKind.scans), revision.settings.scans.get_build_settings()

    @override
    def erase_patient(self, erasure: PatientErasure) -> None:
        """Delete the patients' scans as the transaction's last step, since deleted files cannot be rolled back."""
        erasure.before_commit.extend(
            partial(scan_erasure.erase_patient, erasure.context, erasure.session, erasure.cohort, key)
            for key in erasure.keys
        )

    @override
    def list_jobs(self) -> list[JobDefinition]:
        """Return the job that stores uploaded scans."""
        return [JobDefinition(JobKind.scans, job.run_upload_job, JobQueue.build)]
