"""Copying of all rows between SQLite and PostgreSQL databases, at any schema revision."""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection, Engine, MetaData, Table, func, insert, inspect, select

from nearkin.db.models.base import Base
from nearkin.db.models.cohorts import Snapshot
from nearkin.db.snapshots import copy_snapshots

REVISION_TABLE = "alembic_version"
ROW_BATCH_SIZE = 2000


def get_schema_revision(connection: Connection) -> str | None:
    """Return the database's Alembic revision, or None if it has none."""
    return MigrationContext.configure(connection).get_current_revision()


@contextmanager
def block_writers(engine: Engine) -> Iterator[None]:
    """Lock the tables whose rows refer to files, so that none is added or deleted during the block."""
    with engine.connect() as connection:
        is_sqlite = engine.dialect.name == "sqlite"
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else "LOCK TABLE cohorts, scan_uploads IN SHARE MODE")
        yield


def begin_snapshot_read(connection: Connection) -> None:
    """Begin a repeatable-read transaction on `connection`, and fix its snapshot now."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")
    else:
        connection.execution_options(isolation_level="REPEATABLE READ")
    connection.exec_driver_sql(f"SELECT * FROM {REVISION_TABLE}").all()


def copy_rows(source: Connection, target: Connection, schema_connection: Connection) -> None:
    """Copy all rows to `target`, which must have the same revision. Tables are reflected, so any revision works."""
    metadata = MetaData()
    metadata.reflect(schema_connection, only=lambda name, _: name != REVISION_TABLE)
    for name in (table.name for table in metadata.sorted_tables):
        if name == Snapshot.__tablename__:
            copy_snapshots(source, target)
            continue
        source_table, target_table = (
            Table(name, MetaData(), autoload_with=connection, resolve_fks=False) for connection in (source, target)
        )
        rows = source.execute(select(source_table), execution_options={"yield_per": ROW_BATCH_SIZE})
        for batch in rows.mappings().partitions():
            target.execute(insert(target_table), [dict(row) for row in batch])
        if target.dialect.name == "postgresql" and (serial_column := target_table.autoincrement_column) is not None:
            target.execute(
                select(func.setval(func.pg_get_serial_sequence(name, serial_column.name), func.max(serial_column)))
            )


def is_in_use(connection: Connection) -> bool:
    """Return whether the database has an account or a cohort. Starting a server creates neither."""
    table_names = {"accounts", "cohorts"} & set(inspect(connection).get_table_names())
    return any(connection.exec_driver_sql(f"SELECT 1 FROM {name} LIMIT 1").first() for name in table_names)


def drop_application_tables(connection: Connection) -> None:
    """Drop all of Nearkin's tables, including Alembic's revision table."""
    Base.metadata.drop_all(connection)
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {REVISION_TABLE}")
