"""The Factors tab."""

from fastapi import APIRouter, Request, Response

from nearkin.factors.results import MAX_RANKED_FACTORS
from nearkin.services.cohorts import cohorts
from nearkin.services.factors import service
from nearkin.services.sources import COLUMN_SOURCES
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import render_page

router = APIRouter()


@router.get("/cohorts/{cohort_id}/factors")
def render_factors_page(request: Request, context: ContextDependency, _: AdminAccount, cohort_id: str) -> Response:
    """Render the latest factor ranking and the current selection."""
    return render_page(
        request,
        "cohort/factors.html",
        cohort=cohorts.get_summary(context, cohort_id),
        overview=service.get_factor_status(context, cohort_id, COLUMN_SOURCES),
        kept_concepts=service.list_selected_concepts(context, cohort_id),
        outcomes=cohorts.get_uploaded_schema(context, cohort_id).outcomes,
        most_ranked=MAX_RANKED_FACTORS,
    )
