"""Conversion of exceptions to error responses."""

from starlette.types import Message, Receive, Scope, Send

from nearkin.web import problems
from nearkin.web.middleware.base import HttpMiddleware
from nearkin.web.request_context import get_request_context


class ErrorResponseMiddleware(HttpMiddleware):
    """Handles the exceptions of guards, and those that FastAPI's exception handlers do not catch."""

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Call the application, and send an error response if it raises. Re-raise if a response has started."""
        has_started = False

        async def send_message(message: Message) -> None:
            nonlocal has_started
            has_started = True
            await send(message)

        try:
            await self.app(scope, receive, send_message)
        except Exception as error:
            if has_started:
                raise
            await problems.build_error_response(get_request_context(scope).request, error)(scope, receive, send)
