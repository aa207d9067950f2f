"""A parallel map over independent items, which runs on a Dask cluster if one is configured and locally otherwise."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from nearkin.core.errors import InputError
from nearkin.core.parallel import map_in_threads

SCHEDULER_ENV_VAR = "NEARKIN_DASK_SCHEDULER"
MAX_PENDING_TASKS_PER_THREAD = 4  # bounds the memory of a streamed input while keeping workers busy
CONNECT_TIMEOUT_SECONDS = 10  # for the first connection to the scheduler


_client: ContextVar[Any] = ContextVar("client", default=None)


@contextmanager
def connect_scheduler() -> Iterator[None]:
    """Make `map_distributed` use the scheduler at NEARKIN_DASK_SCHEDULER, if set, within the block.

    Raise InputError if Dask is not installed or the scheduler is unreachable.
    """
    if not (address := os.environ.get(SCHEDULER_ENV_VAR)):
        yield
        return
    try:
        from distributed import Client

        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError:
        raise InputError(f"{SCHEDULER_ENV_VAR} is set, but Dask is absent. Install the extra `cluster`.") from None
    except OSError, ValueError:
        raise InputError(f"No Dask scheduler answers at {address}. Start it, or unset {SCHEDULER_ENV_VAR}.") from None
    token = _client.set(client)
    try:
        with client:
            yield
    finally:
        _client.reset(token)


def is_connected() -> bool:
    """Return whether `map_distributed` runs on a Dask cluster in the current context."""
    return _client.get() is not None


def map_distributed[Result](
    function: Callable[..., Result], items: Iterable[Any], *shared_args: Any, use_threads: bool = False
) -> Iterator[Result]:
    """Yield `function(item, *shared_args)` for each of `items`, in order.

    Dask reruns the tasks of a lost worker. Without Dask the calls run sequentially, or in local threads if
    `use_threads`.
    """
    if (client := _client.get()) is None:
        yield from (map_in_threads if use_threads else map)(lambda item: function(item, *shared_args), items)
        return
    # Submitted as a task, which Dask can recompute. Scattered data is lost with the worker that holds it.
    shared_future = client.submit(_OpaqueValue.get_value, _OpaqueValue(shared_args), pure=False)
    max_pending_count = MAX_PENDING_TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
    futures: deque[Any] = deque()
    for item in items:
        futures.append(client.submit(_apply_function, function, _OpaqueValue(item), shared_future, pure=False))
        if len(futures) >= max_pending_count:
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()


class _OpaqueValue:
    """A wrapper that stops Dask from searching a value for tasks, or rebuilding its tuples and dataclasses."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def get_value(self) -> Any:
        return self._value


def _apply_function[Result](
    function: Callable[..., Result], item: _OpaqueValue, shared_args: tuple[Any, ...]
) -> Result:
    return function(item.get_value(), *shared_args)
