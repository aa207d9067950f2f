"""Pages for cohorts that are built from health record events."""

from fastapi import APIRouter, Request, Response

from nearkin.services.cohorts import cohorts
from nearkin.services.events.summary import get_event_summary
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import render_page

router = APIRouter()


@router.get("/upload/events")
def render_event_upload_page(request: Request, _: AdminAccount) -> Response:
    """Render the form that creates a cohort from health records."""
    return render_page(request, "upload_events.html")


@router.get("/cohorts/{cohort_id}/events")
def render_events_page(
    request: Request, context: ContextDependency, _: AdminAccount, cohort_id: str, saved: bool = False
) -> Response:
    """Render the Events tab. `saved` shows the confirmation of an update."""
    cohort = cohorts.get_summary(context, cohort_id)
    return render_page(
        request, "cohort/events.html", cohort=cohort, overview=get_event_summary(context, cohort_id), saved=saved
    )
