"""Assembly of the FastAPI application from its routers and middleware."""

import multiprocessing
import os
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from multiprocessing.process import BaseProcess
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware

from nearkin.core.errors import UserError
from nearkin.core.logging_config import configure_logging
from nearkin.core.resources import get_resource_directory
from nearkin.core.settings import Settings
from nearkin.services.context import AppContext
from nearkin.web import monitoring, problems
from nearkin.web.api import accounts as accounts_api
from nearkin.web.api import audit as audit_api
from nearkin.web.api import cohorts as cohorts_api
from nearkin.web.api import concepts as concepts_api
from nearkin.web.api import dashboard as dashboard_api
from nearkin.web.api import events as events_api
from nearkin.web.api import explanations as explanations_api
from nearkin.web.api import factors as factors_api
from nearkin.web.api import fhir as fhir_api
from nearkin.web.api import imaging as imaging_api
from nearkin.web.api import questions as questions_api
from nearkin.web.api import risks as risks_api
from nearkin.web.api import tables as tables_api
from nearkin.web.api import versions as versions_api
from nearkin.web.dependencies import reject_unpaired_surrogates
from nearkin.web.middleware.auditing import AuditMiddleware, resolve_audit_subject
from nearkin.web.middleware.authentication import identify_account, require_account
from nearkin.web.middleware.authorization import authorize_request
from nearkin.web.middleware.body_limit import BodyLimitMiddleware
from nearkin.web.middleware.csrf import require_csrf_token
from nearkin.web.middleware.errors import ErrorResponseMiddleware
from nearkin.web.middleware.guards import GuardMiddleware
from nearkin.web.middleware.headers import ResponseHeadersMiddleware
from nearkin.web.middleware.metrics import MetricsMiddleware
from nearkin.web.middleware.path_prefix import PathPrefixMiddleware
from nearkin.web.middleware.rate_limit import RateLimiter
from nearkin.web.middleware.read_lock import ReadLockMiddleware
from nearkin.web.middleware.request_log import RequestLogMiddleware
from nearkin.web.middleware.routing import RouteTable, RoutingMiddleware, reject_nul_in_path
from nearkin.web.pages import accounts as accounts_pages
from nearkin.web.pages import audit as audit_pages
from nearkin.web.pages import cohorts as cohorts_pages
from nearkin.web.pages import concepts as concepts_pages
from nearkin.web.pages import dashboard as dashboard_pages
from nearkin.web.pages import events as events_pages
from nearkin.web.pages import factors as factors_pages
from nearkin.web.pages import imaging as imaging_pages
from nearkin.web.pages import patient as patient_pages
from nearkin.web.pages import reference as reference_pages
from nearkin.web.pages import sign_in as sign_in_pages
from nearkin.web.pages import sso as sso_pages
from nearkin.web.pages import versions as versions_pages
from nearkin.web.pages import workspace as workspace_pages
from nearkin.web.policies import build_operation_id
from nearkin.web.urls import API_PREFIX

API_ROUTERS = (
    accounts_api.router,
    audit_api.router,
    cohorts_api.router,
    concepts_api.router,
    dashboard_api.router,
    events_api.router,
    explanations_api.router,
    factors_api.router,
    fhir_api.router,
    imaging_api.router,
    questions_api.router,
    risks_api.router,
    tables_api.router,
    versions_api.router,
)
PAGE_ROUTERS = (
    accounts_pages.router,
    audit_pages.router,
    cohorts_pages.router,
    concepts_pages.router,
    dashboard_pages.router,
    events_pages.router,
    factors_pages.router,
    imaging_pages.router,
    patient_pages.router,
    reference_pages.router,
    sign_in_pages.router,
    sso_pages.router,
    versions_pages.router,
    workspace_pages.router,
)


def _build_middleware(context: AppContext, routes: RouteTable, registry: CollectorRegistry) -> list[Middleware]:
    """Return the middleware, outermost first: requests pass down the list, and responses back up."""
    rate_limiter = RateLimiter()
    return [
        Middleware(PathPrefixMiddleware, prefix=context.settings.path_prefix),
        Middleware(RoutingMiddleware, context=context, routes=routes),
        # These three see every response, including the error that replaces one whose audit write failed.
        Middleware(RequestLogMiddleware),
        Middleware(MetricsMiddleware, registry=registry),
        Middleware(ResponseHeadersMiddleware, public_url=context.settings.public_url),
        Middleware(ReadLockMiddleware),
        Middleware(AuditMiddleware),
        Middleware(ErrorResponseMiddleware),  # inside the audit, so that rejections are recorded
        Middleware(
            GuardMiddleware,
            public_guards=[reject_nul_in_path, rate_limiter.enforce_limit],
            protected_guards=[
                reject_nul_in_path,
                identify_account,
                rate_limiter.enforce_limit,
                require_account,
                require_csrf_token,
                authorize_request,
                resolve_audit_subject,
            ],
        ),
        Middleware(BodyLimitMiddleware),  # after the guards, since the limit depends on the account's role
    ]


@asynccontextmanager
async def _manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    app.state.context.close_connections()


def create_app(context: AppContext) -> FastAPI:
    """Return the application that serves the installation in `context`, and closes its connections on shutdown."""
    app = FastAPI(
        title="Nearkin",
        version=version("nearkin"),
        description="Research software, not a medical device. Errors are RFC 9457 problem documents.",
        lifespan=_manage_lifespan,
        generate_unique_id_function=build_operation_id,
        docs_url=None,  # the default documentation pages load scripts from a CDN
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # paths and errors contain patient ids
    )
    app.state.context = context
    app.state.metrics_registry = CollectorRegistry()
    for error_type in (UserError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, problems.build_error_response)

    problem_content: dict[str, Any] = {
        "content": {problems.MEDIA_TYPE: {"schema": problems.ProblemDetails.model_json_schema()}}
    }
    api_router = APIRouter(
        prefix=API_PREFIX,
        dependencies=[
            Security(HTTPBearer(auto_error=False)),  # for the OpenAPI document; `require_account` does the check
            Depends(reject_unpaired_surrogates),
        ],
        responses={
            "4XX": {"description": "The request was rejected. `detail` gives the cause.", **problem_content},
            503: {"description": "The database is unavailable. Try again.", **problem_content},
            507: {"description": "The disk is full.", **problem_content},
        },
    )
    for router in API_ROUTERS:
        api_router.include_router(router)
    app.include_router(api_router)
    for router in PAGE_ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=get_resource_directory("static")))
    app.include_router(monitoring.router)
    app.user_middleware.extend(_build_middleware(context, RouteTable(app), app.state.metrics_registry))
    return app


def create_app_from_environment() -> FastAPI:
    """Configure logging and return the application for the `NEARKIN_*` variables. Each server process calls this."""
    configure_logging()
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_exit_with_supervisor, args=(supervisor,), daemon=True).start()
    return create_app(AppContext(Settings()))


def _exit_with_supervisor(supervisor: BaseProcess) -> None:
    """Terminate this process when `supervisor` exits, so that an orphan does not keep the port bound."""
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
