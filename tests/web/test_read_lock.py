import asyncio
from concurrent.futures import ThreadPoolExecutor

from nearkin.web.middleware import read_lock
from nearkin.web.middleware.read_lock import CohortReadLock


def run_readers(*readers):
    """Run concurrent readers and return their entry and exit events in order.

    Each reader is a name, a cohort id, and the name of another reader whose entry it awaits while it holds the lock.
    """

    async def run_all():
        lock, events, entry_events = CohortReadLock(), [], {name: asyncio.Event() for name, _, _ in readers}

        async def run_reader(name, cohort_id, awaited_name):
            async with lock.acquire_lock(cohort_id):
                events.append(f"{name} in")
                entry_events[name].set()
                await (entry_events[awaited_name].wait() if awaited_name else asyncio.sleep(0))
                events.append(f"{name} out")

        await asyncio.wait_for(asyncio.gather(*(run_reader(*reader) for reader in readers)), 30)
        return events

    with ThreadPoolExecutor(1) as executor:  # Playwright may have left a loop running in this thread
        return executor.submit(asyncio.run, run_all()).result()


def test_read_lock_serializes_one_cohort_without_blocking_others(monkeypatch):
    monkeypatch.setattr(read_lock, "MAX_HOLD_SECONDS", 3600)
    events = run_readers(("a", "one", "c"), ("b", "one", None), ("c", "other", None))
    assert events.index("c in") < events.index("a out") < events.index("b in")


def test_read_lock_is_released_once_after_hold_timeout():
    events = run_readers(("a", "one", "b"), ("b", "one", "c"), ("c", "one", None))
    assert events.index("b in") < events.index("a out")
    assert len(events) == 6
