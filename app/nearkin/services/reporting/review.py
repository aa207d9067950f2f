"""The data of the report for a review board. It contains aggregates only, and identifies no patient."""

from dataclasses import dataclass

import numpy as np

from nearkin.core.errors import ConflictError
from nearkin.core.types import UNKNOWN_LABEL
from nearkin.pipeline.prediction import apply_outcome_settings
from nearkin.pipeline.settings import CohortSettings
from nearkin.services import jobs, provenance
from nearkin.services.cohorts import tables
from nearkin.services.context import AppContext
from nearkin.services.events.summary import EventSummary, get_event_summary
from nearkin.services.reporting import quality
from nearkin.tables.preview import TablePreview
from nearkin.tables.schema.schema import Schema

_NO_ESTIMATE_MESSAGE = "The report needs an estimate of the latest build's quality. Ask for one, and wait for it."


@dataclass(frozen=True)
class ReviewReport:
    """The values that the review report's template renders."""

    schema: Schema
    settings: CohortSettings
    known_level_counts: list[list[int]]  # for each outcome, the number of patients known to have each level
    table: TablePreview
    events: EventSummary | None
    answer_count: int  # answers currently in use, which can differ from `estimate.answers`
    author_count: int
    estimate: quality.QualityEstimate
    is_current: bool


def build_review_report(context: AppContext, cohort_id: str) -> ReviewReport:
    """Return the report's data. Raise `ConflictError` if the last build failed or has no quality estimate."""
    status = quality.get_quality_status(context, cohort_id)
    if status.estimate is None:
        raise ConflictError(_NO_ESTIMATE_MESSAGE)
    with context.get_cohort_cache(cohort_id).read_state() as state:
        dataset, settings = state.patients.dataset, state.settings
        authors = [ordering.annotator_id for ordering in state.model.orderings.values()]
    known_level_counts = [
        np.bincount(labels[labels != UNKNOWN_LABEL], minlength=len(outcome.levels)).tolist()
        for outcome, labels in zip(dataset.schema.outcomes, dataset.labels.T, strict=True)
    ]
    review = ReviewReport(
        schema=apply_outcome_settings(dataset.schema, settings),
        settings=settings,
        known_level_counts=known_level_counts,
        table=tables.preview_stored_table(context, cohort_id, None),
        events=get_event_summary(context, cohort_id),
        answer_count=len(authors),
        author_count=len(set(authors)),
        estimate=status.estimate,
        is_current=status.current,
    )
    # Checked after every read, so that all parts of the report describe the estimate's build.
    with context.sessions() as session:
        build_job = jobs.get_current_job(session, cohort_id, jobs.JobKind.build)
        if build_job and build_job.error:
            raise ConflictError("The last build failed, so the model lacks the latest changes. Rebuild it first.")
        if provenance.find_changed_inputs(session, cohort_id, quality.MODEL_INPUTS, status.estimate.model_version):
            raise ConflictError(_NO_ESTIMATE_MESSAGE)
    return review
