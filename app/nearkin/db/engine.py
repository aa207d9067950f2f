"""Connections and migrations, the same for SQLite and PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from alembic import command
from alembic.config import Config
from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url

from nearkin.core.resources import get_resource_directory
from nearkin.core.settings import Settings
from nearkin.db.errors import reject_nul_text

SQLITE_TIMEOUT_SECONDS = 60
# Without these, an unreachable host blocks each request until the TCP timeout, about 15 minutes.
POSTGRESQL_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "10"}


def create_database_engine(settings: Settings, *, synchronous_commit: bool = True) -> Engine:
    """Return an engine for the configured database, by default SQLite in `settings.data_dir`.

    Without `synchronous_commit`, a commit survives a process crash, but may be lost in an immediate power failure.
    """
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    default_url = URL.create("sqlite", database=str(settings.data_dir.resolve() / "nearkin.db"))
    url = make_url(settings.database_url or default_url)
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    is_sqlite = url.get_backend_name() == "sqlite"
    engine = create_engine(
        url if is_sqlite else url.update_query_dict({**POSTGRESQL_TIMEOUTS, **url.query}),
        hide_parameters=True,  # they hold patient data, which must not reach a log inside an error's text
        pool_pre_ping=not is_sqlite,
        **({"pool_size": 10, "max_overflow": 30} if synchronous_commit else {"pool_size": 2, "max_overflow": 2}),
        **({} if synchronous_commit else {"isolation_level": "AUTOCOMMIT"}),
    )

    @event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _: object) -> None:
        if is_sqlite:
            connection.execute(f"PRAGMA busy_timeout = {SQLITE_TIMEOUT_SECONDS * 1000}")
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if synchronous_commit else 'NORMAL'}")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")  # FAST leaves an erased patient in freed pages
        elif not synchronous_commit:
            connection.execute("SET synchronous_commit = off")
            connection.commit()

    event.listen(engine, "handle_error", reject_nul_text)
    return engine


@contextmanager
def begin_schema_change(engine: Engine, settings: Settings) -> Iterator[Connection]:
    """Yield a connection in a DDL transaction, under a file lock that excludes other processes."""
    with FileLock(settings.data_dir / "migration.lock"), engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")  # the driver opens no transaction for changes of schema
        yield connection


def upgrade_schema(connection: Connection, revision: str = "head") -> None:
    """Run the Alembic migrations up to `revision` on `connection`."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(get_resource_directory("migrations")).replace("%", "%%"))
    command.upgrade(config, revision)


def migrate_database(engine: Engine, settings: Settings) -> None:
    """Upgrade the schema to the latest revision in one transaction."""
    with begin_schema_change(engine, settings) as connection:
        upgrade_schema(connection)
