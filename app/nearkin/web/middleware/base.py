"""Base classes of the ASGI middleware."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nearkin.web.request_context import RequestContext, get_request_context


@dataclass
class HttpMiddleware(ABC):
    """Handles HTTP requests and forwards lifespan events. WebSocket connections never reach the application."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self.handle_request(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self.app(scope, receive, send)

    @abstractmethod
    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send a response, normally by calling `self.app`."""


class ResponseStartMiddleware(HttpMiddleware):
    """Observes or edits the status and headers of each response."""

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Call the application, and `on_response_start` before its first message is sent."""

        async def send_message(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.on_response_start(get_request_context(scope), message)
            await send(message)

        await self.app(scope, receive, send_message)

    @abstractmethod
    def on_response_start(self, request_context: RequestContext, message: Message) -> None:
        """Process the `http.response.start` message. It runs on the event loop, so it must not block."""
