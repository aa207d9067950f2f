"""Authentication by password or one-time link."""

import secrets
import threading
from datetime import timedelta
from functools import cache

from pwdlib import PasswordHash
from sqlalchemy import delete, func, select

from nearkin.core.errors import InputError, RateLimitError, UnauthenticatedError
from nearkin.db.models.accounts import Account, CredentialKind, SignInAttempt
from nearkin.db.models.base import get_utc_now
from nearkin.services import audit
from nearkin.services.accounts import accounts, credentials
from nearkin.services.context import AppContext

MIN_PASSWORD_LENGTH = 12
MAX_PASSWORD_LENGTH = 256
MAX_ATTEMPTS = 10  # failed sign-ins allowed for one name within `ATTEMPT_WINDOW_MINUTES`
ATTEMPT_WINDOW_MINUTES = 5

_argon2 = PasswordHash.recommended()
_hash_semaphore = threading.Semaphore(4)  # each hash takes 64 MiB


def verify_password(context: AppContext, name: str, password: str) -> Account:
    """Return the account if `password` matches, or raise `UnauthenticatedError` or `RateLimitError`.

    An unknown `name` fails with the same message and timing as a wrong password.
    """
    name_hash = credentials.hash_secret(accounts.normalize_name(name))  # users may mistype a password as the name
    account = accounts.find_account(context, name)
    audit.update_audit_record(account=account.name if account else "")
    _record_attempt(context, name_hash)
    with _hash_semaphore:
        is_match = _argon2.verify(password, (account and account.password_hash) or _get_dummy_hash())
    if not is_match or account is None or account.disabled:
        raise UnauthenticatedError("That name and password do not match.")
    with context.sessions.begin() as session:
        session.execute(delete(SignInAttempt).filter_by(name_hash=name_hash))
    return account


def reset_password(context: AppContext, account: Account) -> str:
    """Revoke the password, single sign-on identity, sessions and links, and return a new password link's secret."""
    with context.sessions.begin() as session:
        stored_account = session.get_one(Account, account.id)
        if stored_account.password_hash:
            audit.update_audit_record(action="reset password")
        accounts.revoke_login_methods(session, stored_account)
        return credentials.add_credential(context, session, stored_account, CredentialKind.password_link)


def set_password_by_link(context: AppContext, secret: str, password: str) -> Account:
    """Consume a password link, revoke the other login methods, set `password`, and return the account."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise InputError(f"A password needs {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters.")
    if credentials.authenticate_credential(context, secret, CredentialKind.password_link) is None:
        raise UnauthenticatedError(credentials.EXPIRED_LINK_MESSAGE)  # before the deliberately slow hash
    with _hash_semaphore:
        password_hash = _argon2.hash(password)
    with context.sessions.begin() as session:
        account = credentials.consume_link(session, secret, CredentialKind.password_link)
        accounts.revoke_login_methods(session, account)
        account.password_hash = password_hash
    return account


def authenticate_link(context: AppContext, secret: str) -> Account:
    """Consume a sign-in link and return its account. Raise `UnauthenticatedError` if it is invalid."""
    with context.sessions.begin() as session:
        return credentials.consume_link(session, secret, CredentialKind.sign_in_link)


def _record_attempt(context: AppContext, name_hash: str) -> None:
    """Count an attempt before its password is checked, so that concurrent attempts cannot exceed the limit."""
    with context.sessions.begin() as session:
        session.execute(
            delete(SignInAttempt).where(
                SignInAttempt.attempted_at < get_utc_now() - timedelta(minutes=ATTEMPT_WINDOW_MINUTES)
            )
        )
        session.add(attempt := SignInAttempt(name_hash=name_hash))
    with context.sessions.begin() as session:  # after the commit, so that concurrent attempts count each other
        if session.scalars(select(func.count()).where(SignInAttempt.name_hash == name_hash)).one() <= MAX_ATTEMPTS:
            return
        # a rejected attempt must not extend the lockout
        session.execute(delete(SignInAttempt).filter_by(id=attempt.id))
    raise RateLimitError(f"There were too many attempts for this name. Wait {ATTEMPT_WINDOW_MINUTES} minutes.")


@cache
def _get_dummy_hash() -> str:
    return _argon2.hash(secrets.token_urlsafe())
