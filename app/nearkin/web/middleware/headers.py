"""The headers of every response, including errors."""

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message

from nearkin.web.middleware.base import ResponseStartMiddleware
from nearkin.web.request_context import RequestContext

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
HSTS_HEADER = {"Strict-Transport-Security": "max-age=31536000"}


class ResponseHeadersMiddleware(ResponseStartMiddleware):
    """Adds the security headers, with HSTS if `public_url` uses HTTPS."""

    def __init__(self, app: ASGIApp, public_url: str | None) -> None:
        super().__init__(app)
        self._headers = SECURITY_HEADERS | (HSTS_HEADER if (public_url or "").startswith("https:") else {})

    def on_response_start(self, request_context: RequestContext, message: Message) -> None:
        """Set the security headers, `X-Request-ID`, and the route's `Cache-Control` unless the handler set one."""
        headers = MutableHeaders(scope=message)
        headers.update(self._headers)
        headers["X-Request-ID"] = request_context.request_id
        headers.setdefault("Cache-Control", request_context.route.policy.cache_control)
