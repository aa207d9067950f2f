"""Route matching ahead of FastAPI, so that middleware can apply a route's policy before the body is read."""

import re
from dataclasses import dataclass

from fastapi import FastAPI, Request
from fastapi.routing import iter_route_contexts
from starlette.types import Receive, Scope, Send

from nearkin.core import logging_config
from nearkin.core.errors import NotFoundError
from nearkin.services.context import AppContext
from nearkin.web.dependencies import PermissionDependency
from nearkin.web.middleware.base import HttpMiddleware
from nearkin.web.policies import get_policy
from nearkin.web.request_context import SCOPE_KEY, RequestContext, RouteInfo
from nearkin.web.urls import get_application_path

UNMATCHED_TEMPLATE = "(none)"


class RouteTable:
    """The path patterns and `RouteInfo` of an application's routes, in FastAPI's matching order."""

    def __init__(self, app: FastAPI) -> None:
        self._routes_by_method: dict[str, list[tuple[re.Pattern[str], RouteInfo]]] = {}
        for api_route in iter_route_contexts(app.routes):
            dependant = getattr(api_route, "dependant", None)
            calls = [dependency.call for dependency in dependant.dependencies] if dependant else []
            action = next((call.action for call in calls if isinstance(call, PermissionDependency)), None)
            has_dry_run = any(field.alias == "dry_run" for field in (dependant.query_params if dependant else ()))
            status = getattr(api_route, "status_code", None) or 200
            template = api_route.path_format or api_route.path or ""
            for method in api_route.methods or ("GET",):
                route = RouteInfo(method, template, get_policy(method, template), action, status, has_dry_run)
                self._routes_by_method.setdefault(method, []).append((api_route.path_regex, route))

    def match_route(self, method: str, path: str) -> tuple[RouteInfo, dict[str, str]]:
        """Return the first matching route and its path parameters, or a non-public placeholder. HEAD matches as GET."""
        for pattern, route in self._routes_by_method.get("GET" if method == "HEAD" else method, ()):
            if path_match := pattern.match(path):
                return route, path_match.groupdict()
        method = method if method in self._routes_by_method else "OTHER"  # bounds the values in logs and metrics
        return RouteInfo(method, UNMATCHED_TEMPLATE, get_policy(method, UNMATCHED_TEMPLATE)), {}


@dataclass
class RoutingMiddleware(HttpMiddleware):
    """Creates the `RequestContext` that all later middleware reads."""

    context: AppContext
    routes: RouteTable

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Call the application with the context in `scope`, and the request id in every log record."""
        request = Request(scope)
        route, path_parameters = self.routes.match_route(scope["method"], get_application_path(request))
        request_context = scope[SCOPE_KEY] = RequestContext(self.context, request, route, path_parameters)
        try:
            with logging_config.request_id.set(request_context.request_id):
                await self.app(scope, receive, send)
        finally:
            del scope[SCOPE_KEY]  # the context refers to `scope`; a cycle would wait for the garbage collector


def reject_nul_in_path(request_context: RequestContext) -> None:
    """Raise `NotFoundError` if the path contains a NUL character, which PostgreSQL cannot store or compare."""
    if "\0" in request_context.request.scope["path"]:
        request_context.path_parameters = {}  # keeps them out of the audit event
        raise NotFoundError("The URL path must not contain a NUL character.")
