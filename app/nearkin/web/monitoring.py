"""Public endpoints for load balancers and monitoring systems."""

import hmac

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from nearkin.core.errors import NotFoundError, UnauthenticatedError
from nearkin.services.operations.health import get_readiness_error
from nearkin.web.dependencies import ContextDependency
from nearkin.web.middleware.metrics import render_metrics

router = APIRouter(tags=["Health"])


@router.get("/healthz")
async def check_health() -> dict[str, str]:
    """Return 200 if the process is running."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"description": "Not ready. `detail` says why."}})
def check_readiness(context: ContextDependency) -> dict[str, str]:
    """Return 200 if the database is reachable and the disk has free space, and 503 otherwise."""
    if reason := get_readiness_error(context):
        raise HTTPException(503, reason)
    return {"status": "ready"}


@router.get("/metrics", include_in_schema=False)
def get_metrics(request: Request, context: ContextDependency) -> Response:
    """Return Prometheus metrics to a caller that sends `NEARKIN_METRICS_TOKEN` as its bearer token."""
    if context.settings.metrics_token is None:
        raise NotFoundError("Metrics are off. Set NEARKIN_METRICS_TOKEN to turn them on.")
    expected = f"Bearer {context.settings.metrics_token.get_secret_value()}"
    if not hmac.compare_digest(request.headers.get("authorization", "").encode(), expected.encode()):
        raise UnauthenticatedError("Send the metrics token as 'Authorization: Bearer TOKEN'.")
    return Response(render_metrics(context, request.app.state.metrics_registry), media_type=CONTENT_TYPE_LATEST)
