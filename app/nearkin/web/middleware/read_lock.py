"""Serialization of the requests that read one cohort's risks.

Concurrent Python threads contend for the GIL at every call into NumPy or the database. On two cores that doubles the
CPU time of each request, so a short queue of reads would grow without bound and also delay clinicians' requests.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from weakref import WeakValueDictionary

from starlette.types import ASGIApp, Receive, Scope, Send

from nearkin.services.accounts.permissions import Action
from nearkin.web.middleware.base import HttpMiddleware
from nearkin.web.request_context import get_request_context

MAX_HOLD_SECONDS = 0.05  # the longest that one request delays the next


class CohortReadLock:
    """One FIFO lock for each cohort, with a bounded hold time."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def acquire_lock(self, cohort_id: str) -> AsyncIterator[None]:
        """Hold the lock until the block exits or `MAX_HOLD_SECONDS` pass. After that the block continues unlocked."""
        lock = self._locks.setdefault(cohort_id, asyncio.Lock())
        await lock.acquire()
        release_once = cache(lock.release)
        timer = asyncio.get_running_loop().call_later(MAX_HOLD_SECONDS, release_once)
        try:
            yield
        finally:
            timer.cancel()
            release_once()


class ReadLockMiddleware(HttpMiddleware):
    """Holds the cohort's read lock during a GET of risks, including its guards and audit write."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__(app)
        self._lock = CohortReadLock()

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Call the application, under the lock if the route reads risks."""
        request_context = get_request_context(scope)
        if request_context.route.method == "GET" and request_context.route.required_action is Action.read_risks:
            async with self._lock.acquire_lock(request_context.path_parameters.get("cohort_id", "")):
                await self.app(scope, receive, send)
        else:
            await self.app(scope, receive, send)
