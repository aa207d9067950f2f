"""The REST reference page, whose assets are served locally."""

from fastapi import APIRouter, Request, Response

from nearkin.web.dependencies import AnyAccount
from nearkin.web.rendering import render_page

router = APIRouter()


@router.get("/docs")
def render_reference_page(request: Request, _: AnyAccount) -> Response:
    """Render the interactive viewer of the OpenAPI document."""
    return render_page(request, "reference.html")
