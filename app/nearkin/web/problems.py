"""Error responses: RFC 9457 problem documents, FHIR OperationOutcomes and HTML error pages."""

import logging
import re
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import NoResultFound
from starlette.exceptions import HTTPException

from nearkin.core import errors
from nearkin.db.errors import is_full_disk, is_outage
from nearkin.pipeline.settings import format_validation_errors
from nearkin.services.fhir import risk_assessment
from nearkin.web.rendering import build_redirect, render_page
from nearkin.web.request_context import get_request_context
from nearkin.web.urls import API_PREFIX, get_application_path

MEDIA_TYPE = "application/problem+json"

STATUS_BY_ERROR: dict[type[Exception], int] = {
    errors.LimitError: 413,
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.StaleVersionError: 412,
    errors.RateLimitError: 429,
    errors.UserError: 422,
}
OUTAGE_STATUSES = (503, 507)
FHIR_PATH_PATTERN = re.compile(rf"{API_PREFIX}/cohorts/[^/]+/fhir(/|$)")

logger = logging.getLogger(__name__)


class ProblemDetails(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


def get_error_status(error: errors.UserError) -> int:
    """Return the HTTP status of the first type in `STATUS_BY_ERROR` that `error` is an instance of."""
    return next(status for error_type, status in STATUS_BY_ERROR.items() if isinstance(error, error_type))


def build_error_response(request: Request, error: Exception) -> Response:
    """Return the response for `error` in the format that the path and `Accept` header call for.

    A browser that is not signed in is redirected to the sign-in page. Unexpected errors are logged, and their text is
    withheld.
    """
    status, detail = _describe_error(request, error)
    detail = detail.encode(errors="replace").decode()  # it may quote input that is not valid Unicode
    title = HTTPStatus(status).phrase
    if not get_application_path(request).startswith(API_PREFIX) and "text/html" in request.headers.get("accept", ""):
        if status == HTTPStatus.UNAUTHORIZED:
            next_path = get_application_path(request) + (f"?{request.url.query}" if request.url.query else "")
            return build_redirect(
                request, "/sign-in", next=next_path if next_path != "/" and request.method == "GET" else None
            )
        return render_page(request, "problem.html", status, title=title, detail=detail)
    headers = dict(getattr(error, "headers", None) or {})
    if status == HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = "Bearer"
    if status == HTTPStatus.TOO_MANY_REQUESTS or status in OUTAGE_STATUSES:
        headers["Retry-After"] = "5" if status == HTTPStatus.SERVICE_UNAVAILABLE else "60"
    if FHIR_PATH_PATTERN.match(get_application_path(request)):
        status = 400 if status == 422 else status  # FHIR keeps 422 for resources that break a rule
        return JSONResponse(
            risk_assessment.build_operation_outcome(status, detail), status, headers, risk_assessment.MEDIA_TYPE
        )
    return Response(
        ProblemDetails(title=title, status=status, detail=detail).model_dump_json(), status, headers, MEDIA_TYPE
    )


def _describe_error(request: Request, error: Exception) -> tuple[int, str]:
    if is_full_disk(error):
        logger.error("The disk is full", exc_info=error)
        return 507, "The server's disk is full. Nothing that was saved before is lost. Try again once it has room."
    match error:
        case errors.UserError():
            return get_error_status(error), str(error)
        case RequestValidationError():
            return 422, format_validation_errors(error.errors()[:5])
        case HTTPException() if isinstance(error.__cause__, RecursionError):
            return 413, "The request's JSON is nested more deeply than the limit of a few hundred levels."
        case HTTPException():
            return error.status_code, error.detail
    logger.error("A request failed", exc_info=error)
    if is_outage(error):
        return 503, "The database is unavailable. Nothing that was saved before is lost. Try again shortly."
    if isinstance(error, NoResultFound):
        return 404, "It no longer exists. It may just have been deleted."
    request_id = get_request_context(request.scope).request_id
    return 500, f"Something went wrong on the server. Its log has the details, under request {request_id}."
