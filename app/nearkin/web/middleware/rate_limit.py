"""Fixed-window rate limits for each account and each anonymous address, counted in this process."""

import threading
import time
from collections import Counter
from collections.abc import Hashable

from nearkin.core.errors import RateLimitError
from nearkin.web.request_context import RequestContext

WINDOW_SECONDS = 60
SIGN_IN_COST = 10  # the number of requests that a public POST counts as, since password hashing is slow by design


class RateCounter:
    """Thread-safe counts within the current window. All keys are discarded when the window ends."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._window_start = time.monotonic()
        self._lock = threading.Lock()

    def increment_count(self, key: Hashable, amount: int = 1) -> int:
        """Add `amount` to the count of `key`, and return the new count."""
        with self._lock:
            if time.monotonic() - self._window_start >= WINDOW_SECONDS:
                self._counts, self._window_start = Counter(), time.monotonic()
            self._counts[key] += amount
            return self._counts[key]


class RateLimiter:
    """Counts requests by account id, or by client address if there is no account."""

    def __init__(self) -> None:
        self._counter = RateCounter()

    def enforce_limit(self, request_context: RequestContext) -> None:
        """Count the request unless its route is exempt, and raise `RateLimitError` if it exceeds the limit."""
        route, settings = request_context.route, request_context.app_context.settings
        if not route.policy.is_rate_limited:
            return
        if account := request_context.account:
            request_count = self._counter.increment_count(account.id)
            max_count, subject = settings.requests_per_minute, "each account"
        else:
            cost = SIGN_IN_COST if route.policy.is_public and route.method == "POST" else 1
            request_count = self._counter.increment_count(request_context.client_address, cost)
            max_count = settings.anonymous_requests_per_minute
            subject = f"an address that has not signed in, and a sign-in counts as {SIGN_IN_COST}"
        if request_count > max_count:
            raise RateLimitError(
                f"The limit is {max_count:,} requests a minute for {subject}. Wait a minute, then try again."
            )
