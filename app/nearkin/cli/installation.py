"""Access to the installation that the NEARKIN_* environment variables configure."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nearkin.core.errors import InputError

if TYPE_CHECKING:
    from nearkin.core.settings import Settings
    from nearkin.services.context import AppContext

DEFAULT_PORT = 8000


def read_settings() -> Settings:
    """Return the settings from the environment. Raise InputError naming the first invalid variable."""
    from pydantic import ValidationError

    from nearkin.core.settings import Settings

    try:
        return Settings()
    except ValidationError as error:
        first_error = error.errors()[0]
        name = f"NEARKIN_{str(first_error['loc'][0]).upper()}" if first_error["loc"] else "Settings"
        expected = "it must look like https://HOST or https://HOST/PREFIX" if name == "NEARKIN_PUBLIC_URL" else None
        raise InputError(f"{name}: {expected or first_error['msg'].removeprefix('Value error, ')}.") from None


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    """Convert database and file system errors in the block to a one-sentence InputError."""
    from alembic.util import CommandError
    from sqlalchemy.exc import ArgumentError, DatabaseError

    try:
        yield
    except ArgumentError:
        raise InputError("NEARKIN_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/DATABASE.") from None
    except CommandError:
        raise InputError("The database is from a later release of Nearkin. Upgrade, or restore a backup.") from None
    except DatabaseError as error:
        raise InputError(f"The database cannot be used: {str(error.orig).splitlines()[0]}") from None
    except OSError as error:
        raise InputError(f"{error.filename or 'A file'} cannot be used: {error.strerror}.") from None


def create_context() -> AppContext:
    """Return an application context, after migrating the database."""
    from nearkin.services.context import AppContext

    with translate_storage_errors():
        return AppContext(read_settings())


def get_base_url(context: AppContext, port: int = DEFAULT_PORT) -> str:
    """Return the public URL without a trailing slash, or the loopback URL at `port` if none is set."""
    return (context.settings.public_url or f"http://127.0.0.1:{port}").rstrip("/")
