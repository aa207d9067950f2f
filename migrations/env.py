"""Runs migrations on the application's connection, or, under the `alembic` command, on the configured database."""

from alembic import context
from sqlalchemy import Connection

from nearkin.core.settings import Settings
from nearkin.db.engine import create_database_engine
from nearkin.db.models.base import Base


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=Base.metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    with create_database_engine(Settings()).begin() as own_connection:
        run(own_connection)
