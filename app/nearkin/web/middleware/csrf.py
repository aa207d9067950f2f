"""The guard against cross-site request forgery (CSRF)."""

from nearkin.web import sessions
from nearkin.web.request_context import RequestContext

SAFE_METHODS = ("GET", "HEAD")


def require_csrf_token(request_context: RequestContext) -> None:
    """Raise `ForbiddenError` if an unsafe request authenticated by a cookie lacks the session's CSRF token."""
    request = request_context.request
    if request.method not in SAFE_METHODS and not sessions.get_bearer_token(request):
        sessions.check_csrf(request, request.headers.get(sessions.CSRF_HEADER, ""))
