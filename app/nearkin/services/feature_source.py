"""The interface between a source of features, such as events or scans, and the code that builds, scores and erases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from sqlalchemy.orm import Session

from nearkin.core.types import ProgressCallback
from nearkin.db.models.cohorts import Cohort
from nearkin.events.features.scoring_input import ExternalEventSamples
from nearkin.pipeline.settings import CohortSettings
from nearkin.services.context import AppContext
from nearkin.services.erased_values import ErasedValues
from nearkin.services.jobs import JobKind
from nearkin.services.state.patients import CohortPatients
from nearkin.services.state.revisions import CohortRevision
from nearkin.tables.schema.schema import Schema

# Takes the cohort's id. A handler must be idempotent, since a job runs again after a crash.
type JobHandler = Callable[[AppContext, str, ProgressCallback], None]


class JobQueue(Enum):
    """Each queue runs one job at a time, so that a long analysis blocks no upload, and neither blocks a fit."""

    fit = auto()
    build = auto()
    analysis = auto()


@dataclass(frozen=True)
class JobDefinition:
    """A kind of job, the function that runs it, and its queue."""

    kind: JobKind
    handler: JobHandler
    queue: JobQueue


@dataclass(frozen=True)
class PatientErasure:
    """One erasure in progress. `session` holds its transaction and the lock on `cohort`."""

    context: AppContext
    session: Session
    cohort: Cohort
    keys: Sequence[int]
    patient_ids: Sequence[str]
    values: ErasedValues  # a source adds the values that only these patients had, for the later sources to redact
    # Steps that cannot be rolled back, such as deleting files. They run last in the transaction.
    before_commit: list[Callable[[], None]] = field(default_factory=list)
    # Steps that must not hold the cohort's lock.
    after_commit: list[Callable[[], None]] = field(default_factory=list)


class FeatureSource(ABC):
    """Stored data that a build turns into columns. A subclass without `erase_patient` cannot be instantiated."""

    @abstractmethod
    def add_features(
        self,
        context: AppContext,
        cohort_id: str,
        patients: CohortPatients,
        settings: CohortSettings,
        on_progress: ProgressCallback,
    ) -> CohortPatients:
        """Return `patients` with this source applied. They already have the columns of the earlier sources."""

    @abstractmethod
    def get_data_version(self, revision: CohortRevision) -> object:
        """Return a value that is equal for two revisions only if this source's data and settings are the same."""

    @abstractmethod
    def erase_patient(self, erasure: PatientErasure) -> None:
        """Delete all that this source stores about `erasure.keys`, and stop its jobs that may have read them."""

    def compute_scoring_features(
        self, context: AppContext, cohort_id: str, schema: Schema, samples: ExternalEventSamples
    ) -> Mapping[str, Sequence[float | None]]:
        """Return the columns of the built `schema` that this source derives from events, with one value per sample."""
        return {}

    def list_jobs(self) -> list[JobDefinition]:
        """Return the jobs that the worker runs for this source."""
        return []

    def delete_expired_files(self, context: AppContext) -> None:
        """Delete the files of abandoned uploads. The worker calls this periodically."""
        return


def apply_sources(
    sources: Iterable[FeatureSource],
    context: AppContext,
    cohort_id: str,
    patients: CohortPatients,
    settings: CohortSettings,
    on_progress: ProgressCallback,
) -> CohortPatients:
    """Return `patients` after `add_features` of each of `sources`, in order."""
    for source in sources:
        patients = source.add_features(context, cohort_id, patients, settings, on_progress)
    return patients
