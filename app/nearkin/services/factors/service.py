"""Starting and reading a factor ranking, and building a cohort on factors selected from it."""

import hashlib
import json
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, InputError
from nearkin.db import cohort_log
from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import Cohort, CohortStatus, EntryKind
from nearkin.db.models.jobs import JobResult
from nearkin.factors.results import MAX_RANKED_FACTORS, FactorRanking, RankingRequest
from nearkin.factors.settings import ColumnName, FactorSettings
from nearkin.pipeline.settings import CohortSettings
from nearkin.services import jobs, provenance
from nearkin.services.cohorts import cohorts
from nearkin.services.concepts.columns import ConceptColumn, resolve_column_names, resolve_concept_columns
from nearkin.services.context import AppContext
from nearkin.services.feature_source import FeatureSource
from nearkin.services.imaging.storage import has_table_features
from nearkin.services.jobs import JobKind, JobProgress
from nearkin.services.provenance import ResultInput
from nearkin.services.state.entries import BuildPayload
from nearkin.services.state.revisions import CohortRevision
from nearkin.tables.schema.normalization import ColumnNameResolver, format_value, normalize_text

_REQUEST_RESULT_NAME, _RANKING_RESULT_NAME = "factors request", "factors"


class FactorStatus(BaseModel):
    """The ranking job, the last ranking and the selected factors of a cohort."""

    progress: JobProgress | None = Field(description="The progress of the queued or running ranking job, if any.")
    error: str | None = Field(description="Why the last ranking failed.")
    request: RankingRequest = Field(description="The most recent ranking request.")
    findings: FactorRanking | None = Field(description="The result of the last completed ranking.")
    outdated: bool = Field(description="The cohort's data, or a setting that the ranking used, has changed since.")
    kept: list[str] = Field(description="The factors that the cohort is built on. Empty means all columns.")
    lost: list[str] = Field(description="The factors in `kept` that the last build did not have.")


class FactorSelectionRequest(BaseModel):
    """The factors to build the cohort on."""

    model_config = ConfigDict(extra="forbid")

    features: list[ColumnName] = Field(
        min_length=1, max_length=8 * MAX_RANKED_FACTORS, description="Column names from the last ranking."
    )


def start_ranking(context: AppContext, cohort_id: str, request: RankingRequest) -> None:
    """Store `request` and queue a ranking job, replacing any queued or running one."""
    if request.outcome is not None:
        outcomes = [outcome.name for outcome in cohorts.get_uploaded_schema(context, cohort_id).outcomes]
        request = request.model_copy(update={"outcome": ColumnNameResolver(outcomes).resolve_name(request.outcome)})
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        session.merge(
            JobResult(cohort_id=cohort_id, name=_REQUEST_RESULT_NAME, content=request.model_dump(mode="json"))
        )
        jobs.restart_job(session, cohort, JobKind.factors)


def cancel_ranking(context: AppContext, cohort_id: str) -> None:
    """Delete the job, and restore the request of the last completed ranking."""
    with context.sessions.begin() as session:
        jobs.cancel_job(session, cohort_log.lock_cohort(session, cohort_id), JobKind.factors)
        ranking = session.get(JobResult, (cohort_id, _RANKING_RESULT_NAME))
        request = ranking.content["findings"]["request"] if ranking else {}
        session.merge(JobResult(cohort_id=cohort_id, name=_REQUEST_RESULT_NAME, content=request))


def get_factor_status(context: AppContext, cohort_id: str, input_sources: Sequence[FeatureSource]) -> FactorStatus:
    """Return the cohort's factor status. A change to one of `input_sources` outdates the ranking."""
    with context.sessions() as session:
        # Read the job first: it is deleted only after its ranking is committed.
        job = jobs.get_current_job(session, cohort_id, JobKind.factors)
        result = session.get(JobResult, (cohort_id, _RANKING_RESULT_NAME))
        cohort = session.get_one(Cohort, cohort_id)
        selected_names = list(CohortSettings.model_validate(cohort.settings).factors.keep)
        return FactorStatus(
            progress=jobs.get_progress(job),
            error=job.error if job else None,
            request=get_last_request(session, cohort_id),
            findings=FactorRanking.model_validate(result.content["findings"]) if result else None,
            outdated=result is not None and _is_outdated(session, cohort_id, result, input_sources),
            kept=selected_names,
            lost=_list_missing_factors(session, cohort, selected_names),
        )


def list_selected_concepts(context: AppContext, cohort_id: str) -> dict[str, ConceptColumn]:
    """Return the latest column of each rule and group in `factors.keep`, by its name in that setting."""
    selected_names = cohorts.get_settings(context, cohort_id).factors.keep
    with context.sessions() as session:
        return resolve_concept_columns(session, cohort_id, selected_names)


def select_factors(context: AppContext, admin: Account, cohort_id: str, request: FactorSelectionRequest) -> None:
    """Rebuild on `request.features` alone, and record which outcomes the ranking read. Every answer is kept.

    Raises `ConflictError` if there is no ranking, and `InputError` for a feature that it does not list.
    """
    with context.sessions() as session:
        result = session.get(JobResult, (cohort_id, _RANKING_RESULT_NAME))
    if result is None:
        raise ConflictError("The factors have not been ranked yet. Rank them, then choose.")
    ranking = FactorRanking.model_validate(result.content["findings"])
    ranked_names = {normalize_text(pick.feature): pick.feature for picks in ranking.criteria.values() for pick in picks}
    if unranked_names := [name for name in request.features if normalize_text(name) not in ranked_names]:
        raise InputError(
            f"{format_value(unranked_names[0])} is not among the ranked factors. Check its name, or rank more."
        )
    settings = FactorSettings(
        keep=tuple(dict.fromkeys(ranked_names[normalize_text(name)] for name in request.features)),
        outcomes_seen="two thirds" if ranking.request.set_aside else "all",
        patients_seen=ranking.enrolled,
    )
    cohorts.update_settings(context, admin, cohort_id, {"factors": settings.model_dump(mode="json")})


def clear_factor_selection(context: AppContext, admin: Account, cohort_id: str) -> None:
    """Reset the factor settings, which rebuilds the cohort on all columns."""
    cohorts.update_settings(context, admin, cohort_id, {"factors": {}})


def get_last_request(session: Session, cohort_id: str) -> RankingRequest:
    """Return the most recent ranking request, or the default if there is none."""
    result = session.get(JobResult, (cohort_id, _REQUEST_RESULT_NAME))
    return RankingRequest.model_validate(result.content if result else {})


def save_ranking(context: AppContext, cohort_id: str, ranking: FactorRanking, model_version: int) -> None:
    """Store `ranking` with the `model_version` at which its inputs were read."""
    content = {"findings": ranking.model_dump(mode="json"), "model_version": model_version}
    with context.sessions.begin() as session:
        cohort_log.lock_cohort(session, cohort_id)
        session.merge(JobResult(cohort_id=cohort_id, name=_RANKING_RESULT_NAME, content=content))


def _is_outdated(session: Session, cohort_id: str, ranking: JobResult, input_sources: Sequence[FeatureSource]) -> bool:
    model_version = ranking.content.get("model_version") or _infer_model_version(session, cohort_id, ranking)
    inputs: list[ResultInput | FeatureSource] = [ResultInput.table, ResultInput.seed, *input_sources]
    return bool(provenance.find_changed_inputs(session, cohort_id, inputs, model_version))


def _infer_model_version(session: Session, cohort_id: str, ranking: JobResult) -> int | None:
    """Return the latest model version if a ranking stored by release 0.2 is valid for it, and otherwise None.

    That release stored `basis`, a hash of the inputs which omits scans, so it proves nothing if scans can be features.
    """
    revision = CohortRevision(session, cohort_id, provenance.get_model_version(session, cohort_id))
    settings = revision.settings
    if settings.scans.features or (settings.scans.features is None and not has_table_features(session, cohort_id)):
        return None
    sequence = revision.get_last_sequence(EntryKind.table, EntryKind.events, EntryKind.scans, EntryKind.concepts)
    build_settings = [section.get_build_settings() for section in (settings.scans, settings.events, settings.concepts)]
    fingerprint = hashlib.sha256(
        json.dumps([sequence, build_settings], sort_keys=True, default=str).encode()
    ).hexdigest()
    return revision.model_version if fingerprint == ranking.content["basis"] else None


def _list_missing_factors(session: Session, cohort: Cohort, selected_names: list[str]) -> list[str]:
    if (
        not selected_names
        or cohort.status is not CohortStatus.ready
        or jobs.get_current_job(session, cohort.id, JobKind.build)
    ):
        return []
    schema = BuildPayload.load_latest(session, cohort.id).parse_schema()
    built_names = {normalize_text(column.name) for column in schema.columns}
    return [
        name
        for name, latest_name in resolve_column_names(session, cohort.id, selected_names).items()
        if latest_name not in built_names
    ]
