"""The session cookie, bearer tokens and CSRF tokens of a request."""

import hmac
import secrets

from starlette.requests import HTTPConnection
from starlette.responses import Response

from nearkin.core.errors import ForbiddenError
from nearkin.services.accounts.credentials import hash_secret
from nearkin.web.request_context import get_request_context
from nearkin.web.urls import build_absolute_url, build_path

SESSION_COOKIE = "nearkin_session"
CSRF_HEADER = "X-CSRF-Token"


def get_session_cookie(request: HTTPConnection) -> str:
    """Return the session cookie's value, or a random one that matches no account, so that sign-in has a CSRF token."""
    request_context = get_request_context(request.scope)
    if request_context.session_cookie is None:
        request_context.session_cookie = request.cookies.get(SESSION_COOKIE) or secrets.token_urlsafe(32)
    return request_context.session_cookie


def get_bearer_token(request: HTTPConnection) -> str:
    """Return the API token, or "". Other authorization schemes, such as a proxy's, are ignored."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def compute_csrf_token(request: HTTPConnection) -> str:
    """Return a hash of the session cookie, which a page of another origin cannot compute."""
    return hash_secret("csrf " + get_session_cookie(request))


def check_csrf(request: HTTPConnection, token: str) -> None:
    """Raise `ForbiddenError` unless `token` is the CSRF token of the request's session."""
    if not hmac.compare_digest(token.encode(), compute_csrf_token(request).encode()):
        raise ForbiddenError("This page is out of date, so its CSRF token was refused. Reload it and try again.")


def set_cookie(
    request: HTTPConnection,
    response: Response,
    secret: str,
    name: str = SESSION_COOKIE,
    max_age_seconds: int | None = None,
) -> None:
    """Set an HttpOnly, SameSite=Lax cookie under the path prefix. It is Secure if the public URL uses HTTPS."""
    is_https = build_absolute_url(request, "/").startswith("https:")
    response.set_cookie(
        name, secret, max_age_seconds, path=build_path(request, "/"), httponly=True, samesite="lax", secure=is_https
    )
