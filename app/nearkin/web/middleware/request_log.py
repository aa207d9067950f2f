"""One log record for each request, with the route's template instead of its path."""

import logging
import time

from starlette.types import Message

from nearkin.web.middleware.base import ResponseStartMiddleware
from nearkin.web.request_context import RequestContext

SLOW_REQUEST_SECONDS = 5  # a slower request is logged even if `log_every_request` is off

logger = logging.getLogger(__name__)


class RequestLogMiddleware(ResponseStartMiddleware):
    """Logs failed and slow requests, or all of them if `log_every_request` is set."""

    def on_response_start(self, request_context: RequestContext, message: Message) -> None:
        """Log the route, status, latency and account id."""
        status, seconds = message["status"], time.perf_counter() - request_context.start_time
        if request_context.app_context.settings.log_every_request or status >= 400 or seconds > SLOW_REQUEST_SECONDS:
            log_fields = {
                "method": request_context.route.method,
                "route": request_context.route.template,
                "status": status,
                "milliseconds": round(1000 * seconds, 1),
                "account_id": request_context.account and request_context.account.id,
            }
            logger.log(logging.WARNING if status >= 500 else logging.INFO, "Request", extra={"facts": log_fields})
