"""Checks that a request must pass before its body is read.

Several guards query the database, so they cannot run on the event loop. As separate middleware, each would cost a
thread-pool hop; as functions, they share one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from nearkin.web.middleware.base import HttpMiddleware
from nearkin.web.request_context import RequestContext, get_request_context

type Guard = Callable[[RequestContext], None]  # raises a `UserError` to reject the request


@dataclass
class GuardMiddleware(HttpMiddleware):
    """Runs `public_guards` on public routes, and `protected_guards` on all others."""

    public_guards: Sequence[Guard]  # must not block: health checks have to respond when the thread pool is full
    protected_guards: Sequence[Guard]

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the guards in order, and call the application if none raises."""
        request_context = get_request_context(scope)
        if request_context.route.policy.is_public:
            _run_guards(self.public_guards, request_context)
        else:
            await run_in_threadpool(_run_guards, self.protected_guards, request_context)
        await self.app(scope, receive, send)


def _run_guards(guards: Sequence[Guard], request_context: RequestContext) -> None:
    for guard in guards:
        guard(request_context)
