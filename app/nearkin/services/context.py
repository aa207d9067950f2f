"""The state that one process shares between requests and jobs."""

from functools import lru_cache, partial

from sqlalchemy.orm import sessionmaker

from nearkin.core.settings import Settings
from nearkin.db.engine import create_database_engine, migrate_database
from nearkin.services import audit
from nearkin.services.state.cache import CohortCache
from nearkin.services.state.version_cache import CohortVersionCache

MAX_CACHED_COHORTS = 16
MAX_CACHED_VERSIONS = 16


class AppContext:
    """Settings, database connections and cohort caches. Construction migrates the database."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = create_database_engine(settings)
        # For the audit events of reads, which then do not wait for the disk.
        self.async_commit_engine = create_database_engine(settings, synchronous_commit=False)
        migrate_database(self.engine, settings)
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        audit.register_session_listeners(self.sessions)
        self.get_cohort_cache = lru_cache(MAX_CACHED_COHORTS)(partial(CohortCache, self.engine, self.sessions))
        self.get_version_cache = lru_cache(MAX_CACHED_VERSIONS)(partial(CohortVersionCache, self.sessions))

    def close_connections(self) -> None:
        """Close the connection pools of both engines."""
        self.engine.dispose()
        self.async_commit_engine.dispose()
