import os
import secrets

import pytest
from sqlalchemy import create_engine, make_url

from nearkin.core.environment import configure_thread_pools

configure_thread_pools()  # as the command does, and before the imports below load NumPy

from nearkin.core.settings import Settings  # noqa: E402
from tests.support import run_test_server, skip_outside_ci  # noqa: E402


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """Every test of the server runs on both databases. Override this fixture to run on one."""
    if request.param == "sqlite":
        yield None
        return
    if not (url := os.environ.get("NEARKIN_TEST_POSTGRES")):
        skip_outside_ci("PostgreSQL is absent: set NEARKIN_TEST_POSTGRES to the URL of a server that tests may use")
    name = f"nearkin_test_{secrets.token_hex(6)}"
    engine = create_engine(url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield make_url(url).set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()


@pytest.fixture
def settings(tmp_path, database_url):
    return Settings(data_dir=tmp_path / "data", database_url=database_url, public_url=None)


@pytest.fixture
def server(settings):
    with run_test_server(settings) as handle:
        yield handle


@pytest.fixture
def admin(server):
    with server.create_client("admin", "admin") as api:
        yield api


@pytest.fixture
def cohort(admin):
    """The id of a ready cohort of 60 synthetic patients."""
    return admin.build_cohort()
