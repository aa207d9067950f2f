"""Learned rules and code groups as a feature source."""

from typing import override

from nearkin.db.models.cohorts import EntryKind
from nearkin.services import jobs
from nearkin.services.concepts import erasure as concept_erasure
from nearkin.services.concepts import features, job
from nearkin.services.feature_source import FeatureSource, JobDefinition, JobQueue, PatientErasure
from nearkin.services.jobs import JobKind
from nearkin.services.state.revisions import CohortRevision


class ConceptSource(FeatureSource):
    """Adds a 0/1 column for each accepted rule and code group."""

    add_features = staticmethod(features.add_features)
    compute_scoring_features = staticmethod(features.compute_scoring_features)

    @override
    def get_data_version(self, revision: CohortRevision) -> object:
        """Return the sequence number of the last `concepts` entry, or None while concepts are not features."""
        return revision.get_last_sequence(EntryKind.concepts) if revision.settings.concepts.in_model else None

    @override
    def erase_patient(self, erasure: PatientErasure) -> None:
        """Redact the stored rules, and restart a learning job, which may have read the patients."""
        concept_erasure.erase_patients(erasure.session, erasure.cohort, erasure.keys, erasure.values)
        if jobs.get_current_job(erasure.session, erasure.cohort.id, JobKind.concepts):
            jobs.restart_job(erasure.session, erasure.cohort, JobKind.concepts)

    @override
    def list_jobs(self) -> list[JobDefinition]:
        """Return the job that learns rules."""
        return [JobDefinition(JobKind.concepts, job.run_learning_job, JobQueue.analysis)]
