"""The Scans tab."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from nearkin.imaging.frame import VIEWS
from nearkin.services.cohorts import cohorts
from nearkin.services.imaging.summary import get_scan_summary
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import render_page

router = APIRouter()


@router.get("/cohorts/{cohort_id}/scans")
def render_scans_page(
    request: Request,
    context: ContextDependency,
    _: AdminAccount,
    cohort_id: str,
    search: str = "",
    start: Annotated[int, Query(ge=0)] = 0,
    saved: bool = False,
) -> Response:
    """Render the cohort's scans that match `search`, from the offset `start`, and the scan settings."""
    return render_page(
        request,
        "cohort/imaging.html",
        overview=get_scan_summary(context, cohort_id),
        cohort=cohorts.get_summary(context, cohort_id),
        settings=cohorts.get_settings(context, cohort_id).scans,
        views=VIEWS,
        search=search,
        start=start,
        saved=saved,
    )
