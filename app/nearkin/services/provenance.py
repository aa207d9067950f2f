"""Detects whether a derived result is outdated.

A result stores the model version at which it read its inputs, and its module declares those inputs. The version of
each input is a function of the log, so it is computed for that model version and for the latest, and compared.
"""

from collections.abc import Callable, Collection
from enum import Enum, auto

from sqlalchemy.orm import Session

from nearkin.core.errors import NotFoundError
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import EntryKind
from nearkin.services import jobs
from nearkin.services.feature_source import FeatureSource
from nearkin.services.state.revisions import CohortRevision


class ResultInput(Enum):
    """An input of a derived result that is not a feature source."""

    table = auto()
    seed = auto()
    build = auto()  # covers every input of the model, since a change to one queues a build in the same transaction
    adverse_levels = auto()
    answers = auto()


def _get_adverse_levels(revision: CohortRevision) -> dict[str, str]:
    return {name: settings.adverse for name, settings in revision.settings.outcomes.items() if settings.adverse}


# Each returns a value that compares equal for two revisions only if the input is the same in both.
_VERSION_GETTERS: dict[ResultInput, Callable[[CohortRevision], object]] = {
    ResultInput.table: lambda revision: revision.get_last_sequence(EntryKind.table),
    ResultInput.seed: lambda revision: revision.settings.seed,
    ResultInput.build: lambda revision: revision.get_last_sequence(EntryKind.build),
    ResultInput.adverse_levels: _get_adverse_levels,
    ResultInput.answers: lambda revision: revision.get_last_sequence(EntryKind.answer, EntryKind.retraction),
}


def _get_input_version(result_input: ResultInput | FeatureSource, revision: CohortRevision) -> object:
    if isinstance(result_input, FeatureSource):
        return result_input.get_data_version(revision)
    return _VERSION_GETTERS[result_input](revision)


def get_model_version(session: Session, cohort_id: str) -> int:
    """Return the version to store with a result. Call it before reading the inputs, so that no change is missed."""
    model_version = cohort_log.get_version(session.connection(), cohort_id)
    if model_version is None:
        raise NotFoundError("There is no such cohort.")
    return model_version


def find_changed_inputs(
    session: Session, cohort_id: str, inputs: Collection[ResultInput | FeatureSource], model_version: int | None
) -> set[ResultInput | FeatureSource]:
    """Return those of `inputs` that have changed since `model_version`, or all of them if it is None (unknown).

    `ResultInput.build` counts as changed as soon as a build is queued.
    """
    if model_version is None:
        return set(inputs)
    # Read before the log: a build job is deleted only after its entry is committed.
    is_build_pending = jobs.get_progress(jobs.get_current_job(session, cohort_id, jobs.JobKind.build)) is not None
    original_revision = CohortRevision(session, cohort_id, model_version)
    latest_revision = CohortRevision(session, cohort_id, get_model_version(session, cohort_id))
    return {
        result_input
        for result_input in inputs
        if (result_input is ResultInput.build and is_build_pending)
        or _get_input_version(result_input, original_revision) != _get_input_version(result_input, latest_revision)
    }
