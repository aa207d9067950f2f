"""Cross-validated model quality, which a job computes and stores as a result."""

from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field
from sklearn.metrics import roc_curve

from nearkin.core.types import UNKNOWN_LABEL, Bools, Floats, Ints, ProgressCallback
from nearkin.db import cohort_log
from nearkin.db.models.jobs import JobResult, JobState
from nearkin.evaluation.cross_validation import (
    HeldOutPredictions,
    ModelQuality,
    predict_held_out_risks,
    summarize_quality,
)
from nearkin.evaluation.subgroups import iter_subgroups
from nearkin.pipeline.prediction import apply_outcome_settings
from nearkin.services import jobs, provenance
from nearkin.services.context import AppContext
from nearkin.services.jobs import JobProgress
from nearkin.services.provenance import ResultInput
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.parsing.outcomes import get_level_of_interest
from nearkin.tables.schema.schema import Outcome

RESULT_NAME = "quality"
MODEL_INPUTS = (ResultInput.build, ResultInput.adverse_levels)
INPUTS = (*MODEL_INPUTS, ResultInput.answers)
# An estimate is due again when the answer count has changed by this fraction. A smaller change barely affects the
# metrics, and an estimate can take minutes.
STALE_ANSWER_FRACTION = 0.1
ROC_POINT_COUNT = 101  # the stored ROC curve is subsampled to at most this many points
MIN_BIN_SIZE, MAX_BINS = 25, 10  # of the calibration curve, which always has at least 2 bins


class CurvePoints(BaseModel):
    """The coordinates of a curve's points."""

    x: list[float]
    y: list[float]


class QualityCurves(BaseModel):
    """The ROC and calibration curves of held-out predictions."""

    roc: CurvePoints = Field(description="The true positive rate against the false positive rate.")
    calibration: CurvePoints = Field(description="The observed rate against the mean risk, in bins of equal size.")


class SubgroupQuality(BaseModel):
    """Model quality within the subgroup `name` of the column `column`."""

    column: str
    name: str
    quality: ModelQuality


class OutcomeQuality(BaseModel):
    """Cross-validated quality for one outcome, overall and by subgroup."""

    outcome: str
    level: str = Field(description="The level that the curves describe: the adverse level, or else the rarest.")
    overall: ModelQuality
    sampled: bool = Field(False, description="Whether only a random sample of the known outcomes was scored.")
    without_answers: QualityCurves | None
    with_answers: QualityCurves | None
    subgroups: list[SubgroupQuality]


class QualityEstimate(BaseModel):
    """Cross-validated quality of every outcome at one model version."""

    model_version: int
    answers: int
    spent: int = Field(description="Patients not scored because their outcomes were used to select factors or rules.")
    outcomes: list[OutcomeQuality]


class QualityStatus(BaseModel):
    """The latest quality estimate, whether it is up to date, and the state of its job."""

    estimate: QualityEstimate | None
    current: bool = Field(description="Whether the estimate is not outdated, and includes every answer.")
    outdated: bool = Field(description="Whether a build has ended or been queued since, or an adverse level changed.")
    due: bool = Field(description="Whether it is absent or outdated, or lacks a tenth of the answers.")
    progress: JobProgress | None
    error: str | None


def get_quality_status(context: AppContext, cohort_id: str) -> QualityStatus:
    """Return the stored estimate, its staleness, and the progress or error of the quality job."""
    with context.get_cohort_cache(cohort_id).read_state() as state:
        answer_count = len(state.model.orderings)
    with context.sessions() as session:
        # The job is read first: it is deleted only after its estimate is committed.
        job = jobs.get_current_job(session, cohort_id, jobs.JobKind.quality)
        build_progress = jobs.get_progress(jobs.get_current_job(session, cohort_id, jobs.JobKind.build))
        result = session.get(JobResult, (cohort_id, RESULT_NAME))
        estimate = QualityEstimate.model_validate(result.content) if result else None
        changed_inputs = provenance.find_changed_inputs(
            session, cohort_id, INPUTS, estimate.model_version if estimate else None
        )
    is_outdated = estimate is not None and not changed_inputs.isdisjoint(MODEL_INPUTS)
    is_close = estimate is not None and abs(answer_count - estimate.answers) < STALE_ANSWER_FRACTION * estimate.answers
    progress = jobs.get_progress(job)
    if job and job.state is JobState.queued and build_progress:
        progress = JobProgress(stage="Waiting for the model to be rebuilt", done=0)
    return QualityStatus(
        estimate=estimate,
        current=not changed_inputs,
        outdated=is_outdated,
        due=is_outdated or (bool(changed_inputs) and not is_close),
        progress=progress,
        error=job.error if job else None,
    )


def request_estimate(context: AppContext, cohort_id: str) -> QualityStatus:
    """Enqueue a quality job unless the estimate is current or a job is pending, and return the status."""
    previous_status = get_quality_status(context, cohort_id)
    if not (previous_status.current or previous_status.progress):
        with context.sessions.begin() as session:
            jobs.enqueue_job(session, cohort_log.lock_cohort(session, cohort_id), jobs.JobKind.quality)
    return get_quality_status(context, cohort_id)


def run_quality_job(context: AppContext, cohort_id: str, on_progress: ProgressCallback) -> None:
    """Cross-validate the current model and store the estimate, or enqueue the job again if the model
    changed meanwhile.
    """
    with context.get_cohort_cache(cohort_id).read_state() as state:
        model, patients, version = state.model, state.patients, state.version
        orderings = list(model.orderings.values())
        outcomes = apply_outcome_settings(patients.dataset.schema, state.settings).outcomes
    training_data = replace(model.training_data, used_for_selection=patients.used_for_selection)
    held_out_predictions = predict_held_out_risks(training_data, model.options, model.graph, orderings, on_progress)
    on_progress("Computing intervals", 0.98)
    estimate = QualityEstimate(
        model_version=version,
        answers=len(orderings),
        spent=0 if patients.used_for_selection is None else int(patients.used_for_selection.sum()),
        outcomes=[
            _evaluate_outcome(outcome, target.labels, predictions, patients.dataset)
            for outcome, target, predictions in zip(outcomes, training_data.targets, held_out_predictions, strict=True)
        ],
    )
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        if provenance.find_changed_inputs(session, cohort_id, MODEL_INPUTS, version):
            jobs.enqueue_job(session, cohort, jobs.JobKind.quality)  # the model changed during the run
        else:
            session.merge(JobResult(cohort_id=cohort_id, name=RESULT_NAME, content=estimate.model_dump(mode="json")))


def _evaluate_outcome(
    outcome: Outcome, labels: Ints, predictions: HeldOutPredictions, dataset: Dataset
) -> OutcomeQuality:
    level, overall_quality = get_level_of_interest(outcome, labels), summarize_quality(predictions, labels)
    is_case = labels[predictions.patients] == level
    has_curves = bool(overall_quality.points) and is_case.any()
    endpoints = HeldOutPredictions(predictions.patients, (0, predictions.answer_counts[-1]), predictions.risks[[0, -1]])
    return OutcomeQuality(
        outcome=outcome.name,
        level=outcome.levels[level],
        overall=overall_quality,
        sampled=predictions.is_subsampled,
        without_answers=_compute_curves(is_case, predictions.risks[0, :, level]) if has_curves else None,
        with_answers=_compute_curves(is_case, predictions.risks[-1, :, level]) if has_curves else None,
        subgroups=[
            SubgroupQuality(
                column=column, name=name, quality=summarize_quality(endpoints, np.where(members, labels, UNKNOWN_LABEL))
            )
            for column, name, members in (iter_subgroups(dataset) if overall_quality.points else ())
        ],
    )


def _compute_curves(is_case: Bools, risks: Floats) -> QualityCurves:
    false_positive_rates, true_positive_rates, _ = roc_curve(is_case, risks)
    indices = np.unique(np.linspace(0, len(true_positive_rates) - 1, ROC_POINT_COUNT).round().astype(int))
    bins = np.array_split(np.argsort(risks), np.clip(len(risks) // MIN_BIN_SIZE, 2, MAX_BINS))
    return QualityCurves(
        roc=CurvePoints(x=false_positive_rates[indices].tolist(), y=true_positive_rates[indices].tolist()),
        calibration=CurvePoints(x=[risks[rows].mean() for rows in bins], y=[is_case[rows].mean() for rows in bins]),
    )
