"""Classification of database and disk errors."""

import errno
import sqlite3

from sqlalchemy import ExceptionContext, exc

from nearkin.core.errors import InputError

_POSTGRESQL_DISK_FULL = "53100"  # SQLSTATE


def reject_nul_text(exception_context: ExceptionContext) -> None:
    """Report a NUL, which PostgreSQL cannot store in text, as an input error, whichever parameter it came from."""
    error = exception_context.original_exception
    # psycopg raises this before it sends the statement, so the error has no SQLSTATE.
    if isinstance(exception_context.sqlalchemy_exception, exc.DataError) and "cannot contain NUL" in str(error):
        raise InputError("A text value contains a NUL character (U+0000), which the database cannot store.")


def is_full_disk(error: BaseException | None) -> bool:
    """Return whether `error` or one of its causes reports a full disk or an exceeded quota."""
    while error is not None:
        if (
            getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            or getattr(error, "sqlstate", None) == _POSTGRESQL_DISK_FULL
        ):
            return True
        error = error.__cause__
    return False


def is_outage(error: BaseException) -> bool:
    """Return whether `error` is a transient storage failure, so that a retry of the same operation can succeed."""
    is_disconnected = isinstance(error, exc.DBAPIError) and error.connection_invalidated
    return is_disconnected or isinstance(error, exc.OperationalError | exc.TimeoutError) or is_full_disk(error)
