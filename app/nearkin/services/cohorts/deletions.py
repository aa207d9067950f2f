"""Removing deleted data from SQLite's files.

SQLite overwrites deleted content, but the old pages stay on disk until a checkpoint truncates the write-ahead log,
which any open reader prevents. The worker therefore calls `truncate_wal` periodically and unconditionally, so no record
of a pending truncation has to survive a restart.
"""

import logging
import time

from nearkin.services.context import AppContext

FLUSH_TIMEOUT_SECONDS = 5
RETRY_DELAY_SECONDS = 0.1
LOCK_TIMEOUT_MS = 50  # a truncating checkpoint blocks writers while it waits for readers

logger = logging.getLogger(__name__)


def flush_deletions(context: AppContext) -> bool:
    """Retry `truncate_wal` for up to `FLUSH_TIMEOUT_SECONDS`. Return whether it succeeded."""
    deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
    while not truncate_wal(context):
        if time.monotonic() >= deadline:
            logger.warning("A reader holds deleted data in SQLite's write-ahead log. The worker will truncate it later")
            return False
        time.sleep(RETRY_DELAY_SECONDS)
    return True


def truncate_wal(context: AppContext) -> bool:
    """Try once to truncate SQLite's write-ahead log. Return False if another connection prevents it."""
    if context.engine.dialect.name != "sqlite":
        return True
    with context.engine.connect() as connection:
        # A passive checkpoint blocks no writer, and detects a long-running reader.
        is_busy, frame_count, copied_count = connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
        if is_busy or copied_count < frame_count:
            return False
        original_timeout_ms = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_MS}")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {original_timeout_ms}")
