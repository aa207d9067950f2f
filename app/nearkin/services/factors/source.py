"""Factor selection as the last feature source."""

from collections.abc import Sequence
from functools import partial
from typing import override

from nearkin.services import jobs
from nearkin.services.factors import features, job
from nearkin.services.feature_source import FeatureSource, JobDefinition, JobQueue, PatientErasure
from nearkin.services.jobs import JobKind
from nearkin.services.state.revisions import CohortRevision


class FactorSource(FeatureSource):
    """Keeps the selected factors among the columns of the table and of `input_sources`."""

    add_features = staticmethod(features.select_features)

    def __init__(self, input_sources: Sequence[FeatureSource]) -> None:
        self._input_sources = input_sources

    @override
    def get_data_version(self, revision: CohortRevision) -> object:
        """Return the factor settings, which hold the selection."""
        return revision.settings.factors

    @override
    def erase_patient(self, erasure: PatientErasure) -> None:
        """Restart a ranking job, which may have read the patients. The stored ranking goes with the job results."""
        if jobs.get_current_job(erasure.session, erasure.cohort.id, JobKind.factors):
            jobs.restart_job(erasure.session, erasure.cohort, JobKind.factors)

    @override
    def list_jobs(self) -> list[JobDefinition]:
        """Return the job that ranks factors."""
        return [JobDefinition(JobKind.factors, partial(job.run_ranking_job, self._input_sources), JobQueue.analysis)]
