"""The typed state of one HTTP request, shared by middleware, dependencies and error responses."""

import secrets
import time
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.types import Scope

from nearkin.core.errors import UnauthenticatedError
from nearkin.db.models.accounts import Account
from nearkin.services.accounts.permissions import Action
from nearkin.services.audit import AuditRecord
from nearkin.services.context import AppContext
from nearkin.web.policies import RoutePolicy

SCOPE_KEY = "nearkin.request_context"


@dataclass(frozen=True)
class RouteInfo:
    """What middleware needs to know about a route before FastAPI reads the request body."""

    method: str
    template: str  # safe to log, unlike a path, which may contain a patient id or a one-time secret
    policy: RoutePolicy
    required_action: Action | None = None
    success_status: int = 200
    has_dry_run: bool = False  # whether it declares the query parameter `dry_run`


@dataclass(slots=True)
class RequestContext:
    """State of one request. `RoutingMiddleware` creates it, and later steps set the fields that have defaults."""

    app_context: AppContext
    request: Request  # has no `receive` channel, so the body cannot be read through it
    route: RouteInfo
    path_parameters: dict[str, str]
    request_id: str = field(default_factory=lambda: secrets.token_hex(8))
    start_time: float = field(default_factory=time.perf_counter)
    audit_record: AuditRecord = field(init=False)  # set by `AuditMiddleware`
    account: Account | None = None
    granted_permission: tuple[Action, str | None] | None = None  # the action and the cohort id
    session_cookie: str | None = None

    @property
    def client_address(self) -> str:
        """The client's IP address, truncated to the audit log's column size, or "" if it is unknown."""
        return client.host[:64] if (client := self.request.client) else ""

    def get_account(self) -> Account:
        """Return the authenticated account, or raise `UnauthenticatedError` if there is none."""
        if self.account is None:
            raise UnauthenticatedError("Sign in, or send the header 'Authorization: Bearer TOKEN'.")
        return self.account


def get_request_context(scope: Scope) -> RequestContext:
    """Return the context that `RoutingMiddleware` stored in `scope`."""
    request_context: RequestContext = scope[SCOPE_KEY]
    return request_context
