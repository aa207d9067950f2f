"""The workspace, in which a doctor answers questions."""

from fastapi import APIRouter, Request, Response

from nearkin.imaging.frame import DEFAULT_WHITE, VIEWS
from nearkin.services.cohorts import cohorts
from nearkin.web.dependencies import AnnotatorAccount, ContextDependency
from nearkin.web.rendering import render_page

router = APIRouter()


@router.get("/cohorts/{cohort_id}/work")
def render_workspace_page(
    request: Request, context: ContextDependency, doctor: AnnotatorAccount, cohort_id: str
) -> Response:
    """Render the workspace's shell, with the configuration that its scripts read."""
    settings = cohorts.get_settings(context, cohort_id)
    client_config = {
        "account": doctor.id,
        "cohort": cohort_id,
        "opening": settings.scans.view.model_dump(),
        "planes": {name: {"size": view.size, "steps": view.steps, "sides": view.sides} for name, view in VIEWS.items()},
        "white": DEFAULT_WHITE / 255,
    }
    summary = cohorts.get_summary(context, cohort_id)
    return render_page(
        request, "workspace.html", cohort=summary, instructions=settings.instructions, client_config=client_config
    )
