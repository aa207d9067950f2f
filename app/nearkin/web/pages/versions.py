"""The page on which an admin compares and publishes versions."""

from fastapi import APIRouter, Request, Response

from nearkin.db.models.cohorts import CohortStatus
from nearkin.services.cohorts import cohorts, versions
from nearkin.services.predictions import comparison, risks
from nearkin.web.dependencies import AdminAccount, ContextDependency, VersionNumber
from nearkin.web.rendering import build_redirect, render_page
from nearkin.web.urls import API_PREFIX, build_absolute_url

router = APIRouter()


@router.get("/cohorts/{cohort_id}/versions")
def render_versions_page(
    request: Request,
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    compare: VersionNumber | None = None,
) -> Response:
    """Render the publication history, and compare the latest version with `compare` or the published one."""
    cohort = cohorts.get_summary(context, cohort_id)
    if cohort.status is not CohortStatus.ready:
        return build_redirect(request, f"/cohorts/{cohort_id}")
    history = versions.get_version_history(context, cohort_id)
    is_withdrawn = bool(history.history) and history.history[0].withdrawn
    base_version = compare or (None if is_withdrawn else history.published)
    changes = comparison.compare_versions(context, admin, cohort_id, base_version, None) if base_version else None
    return render_page(
        request,
        "cohort/versions.html",
        cohort=cohort,
        listing=history,
        withdrawn=is_withdrawn,
        changes=changes,
        latest=changes.after if changes else risks.load_predictor(context, cohort_id)[1].version,
        api_url=build_absolute_url(request, f"{API_PREFIX}/cohorts/{cohort_id}"),
    )
