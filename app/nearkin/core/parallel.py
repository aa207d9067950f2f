"""Batching and a thread pool map, for NumPy and Polars calls that release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

MAX_THREADS = 8  # upper bound on the size of the thread pool
ROW_BATCH_SIZE = 2048  # shared by all callers, so that a function given one batch never splits it and nests a pool


def iter_row_batches(row_count: int) -> Iterator[slice]:
    """Yield consecutive slices of ROW_BATCH_SIZE rows that together cover `row_count` rows."""
    return (slice(start, start + ROW_BATCH_SIZE) for start in range(0, row_count, ROW_BATCH_SIZE))


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, computed in a thread pool.

    At most one result per thread is buffered, which bounds memory when the consumer is slow.
    """
    iterator = iter(items)
    first_items = list(islice(iterator, 2))
    if len(first_items) < 2:  # starting a thread costs more than most single items
        yield from map(function, first_items)
        return
    thread_count = min(os.cpu_count() or 1, MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, chain(first_items, iterator), buffersize=thread_count)
