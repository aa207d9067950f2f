"""REST routes for annotator activity, model quality and exports of answers."""

from typing import Annotated, Literal

from fastapi import APIRouter, Body, Query, Response
from fastapi.responses import HTMLResponse, StreamingResponse

from nearkin.pipeline.csv_export import iter_csv_chunks
from nearkin.services.accounts import accounts
from nearkin.services.cohorts import cohorts
from nearkin.services.reporting import activity, answer_export, quality, review
from nearkin.services.reporting.activity import CohortActivity
from nearkin.services.reporting.quality import QualityStatus
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import build_download_headers, render_document

router = APIRouter(prefix="/cohorts/{cohort_id}", tags=["Dashboard"])


@router.get("/activity")
def get_activity(context: ContextDependency, _: AdminAccount, cohort_id: str) -> CohortActivity:
    """Return answer counts, durations, hit rate, agreement and estimated reliability, in total and by doctor."""
    return activity.get_cohort_activity(context, cohort_id)


@router.patch("/doctors/{name:path}", status_code=204)
def set_annotator_excluded(
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    name: str,
    set_aside: Annotated[bool, Body(embed=True)],
) -> None:
    """Rebuild the model without one doctor's answers, or with them again. The answers remain stored."""
    activity.set_annotator_excluded(context, admin, cohort_id, accounts.get_account(context, name), set_aside)


@router.get("/quality")
def get_quality(context: ContextDependency, _: AdminAccount, cohort_id: str) -> QualityStatus:
    """Return the latest cross-validated estimate of model quality, with 90% intervals."""
    return quality.get_quality_status(context, cohort_id)


@router.post("/quality", status_code=202)
def estimate_quality(context: ContextDependency, _: AdminAccount, cohort_id: str) -> QualityStatus:
    """Recompute the quality estimate in the background if it is outdated. Poll until `progress` is null."""
    return quality.request_estimate(context, cohort_id)


@router.get("/report", response_class=HTMLResponse)
def export_report(context: ContextDependency, _: AdminAccount, cohort_id: str) -> Response:
    """Download a self-contained HTML report for a review board.

    It identifies no patient, and requires a quality estimate.
    """
    html = render_document(
        "reports/review.html",
        cohort=cohorts.get_summary(context, cohort_id),
        review=review.build_review_report(context, cohort_id),
    )
    return HTMLResponse(html, headers=build_download_headers(f"report-{cohort_id}.html"))


@router.get("/answers", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}})
def export_answers(
    context: ContextDependency,
    _: AdminAccount,
    cohort_id: str,
    layout: Annotated[Literal["orderings", "triplets"], Query(alias="as")] = "orderings",
) -> Response:
    """Download the answers as CSV: `orderings` has a row for each displayed neighbor, `triplets` for each
    ordered pair.
    """
    table = (
        answer_export.export_orderings(context, cohort_id)
        if layout == "orderings"
        else answer_export.export_triplets(context, cohort_id)
    )
    return StreamingResponse(
        iter_csv_chunks(table), headers=build_download_headers(f"{layout}-{cohort_id}.csv"), media_type="text/csv"
    )


@router.get("/similarity", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def export_similarity(context: ContextDependency, _: AdminAccount, cohort_id: str) -> Response:
    """Download the similarity matrix S in Matrix Market format. Patients are in the order of the risks CSV."""
    matrix = answer_export.export_similarity_matrix(context, cohort_id)
    return Response(matrix, headers=build_download_headers(f"similarity-{cohort_id}.mtx"), media_type="text/plain")
