"""Sessions, API tokens and one-time links: random secrets that authenticate an account."""

import hashlib
import secrets
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, and_, bindparam, delete, or_, select, update
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, NotFoundError, UnauthenticatedError
from nearkin.db.models.accounts import Account, Credential, CredentialKind
from nearkin.db.models.base import get_utc_now
from nearkin.services.context import AppContext

EXPIRED_LINK_MESSAGE = "This link has expired or was already used. Ask an admin for a new one."
MAX_TOKEN_DAYS = 3650
DEFAULT_TOKEN_DAYS = 365

_IS_UNEXPIRED = or_(Credential.expires_at.is_(None), Credential.expires_at > bindparam("now", callable_=get_utc_now))
_MATCHES_SECRET = and_(
    Credential.secret_hash == bindparam("hash"), Credential.kind == bindparam("of_kind"), _IS_UNEXPIRED
)
# Runs on every request. Core rows load in half the time of ORM objects.
_ACCOUNT_QUERY = (
    select(*(column.label(name) for name, column in Account.__mapper__.columns.items()))
    .join(Credential)
    .where(_MATCHES_SECRET, ~Account.disabled)
)


def hash_secret(secret: str) -> str:
    """Return the SHA-256 hex digest. A fast hash suffices for secrets of 256 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()


def issue_credential(
    context: AppContext, account: Account, kind: CredentialKind, label: str = "", expires_at: datetime | None = None
) -> str:
    """Store a new credential and return its secret, of which only a hash is kept.

    `expires_at` applies only to tokens. Other kinds expire as the settings specify.
    """
    with context.sessions.begin() as session:
        if kind is CredentialKind.session:
            _require_unchanged_password(session, account)
        return add_credential(context, session, account, kind, label, expires_at)


def add_credential(
    context: AppContext,
    session: Session,
    account: Account,
    kind: CredentialKind,
    label: str = "",
    expires_at: datetime | None = None,
) -> str:
    """Return a new secret as `issue_credential` does, in the transaction of `session`."""
    if account.disabled:
        raise ConflictError(f"The account {account.name} is disabled. Enable it first.")
    secret = "nk_" + secrets.token_urlsafe(32)
    hours = context.settings.session_hours if kind is CredentialKind.session else context.settings.link_hours
    expires_at = expires_at if kind is CredentialKind.token else get_utc_now() + timedelta(hours=hours)
    session.execute(delete(Credential).where(Credential.expires_at < get_utc_now()))
    if kind is CredentialKind.password_link:
        revoke_credentials(session, account.id, kind)  # a new link invalidates one that was sent to the wrong person
    session.add(
        Credential(
            secret_hash=hash_secret(secret), kind=kind, account_id=account.id, label=label, expires_at=expires_at
        )
    )
    return secret


def _require_unchanged_password(session: Session, account: Account) -> None:
    """Lock the account's row, so that a sign-in that overlaps a password reset cannot leave a session."""
    noop_update = update(Account).filter_by(id=account.id, password_hash=account.password_hash)
    if not session.connection().execute(noop_update.values(password_hash=account.password_hash)).rowcount:
        raise UnauthenticatedError("The password was reset during this sign-in.")


def create_token(context: AppContext, account: Account, label: str, days: int | None, parent_token: str = "") -> str:
    """Return a new API token, valid for `days` if given, and never longer than `parent_token`."""
    with context.sessions() as session:
        parent_expiry = session.scalar(
            select(Credential.expires_at).where(_MATCHES_SECRET),
            _build_secret_parameters(parent_token, CredentialKind.token),
        )
    expiries = [expiry for expiry in (parent_expiry, get_utc_now() + timedelta(days=days) if days else None) if expiry]
    return issue_credential(context, account, CredentialKind.token, label, min(expiries, default=None))


def authenticate_credential(context: AppContext, secret: str, kind: CredentialKind) -> Account | None:
    """Return the enabled account that has this unexpired credential, or None."""
    with context.engine.connect() as connection:
        row = connection.execute(_ACCOUNT_QUERY, _build_secret_parameters(secret, kind)).mappings().first()
    return Account(**row) if row else None


def consume_link(session: Session, secret: str, kind: CredentialKind) -> Account:
    """Atomically delete a one-time link and return its account. Raise `UnauthenticatedError` if it is invalid."""
    statement = delete(Credential).where(_MATCHES_SECRET).returning(Credential.account_id)
    account_id = session.connection().scalar(statement, _build_secret_parameters(secret, kind))
    if account_id is None or (account := session.get_one(Account, account_id)).disabled:
        raise UnauthenticatedError(EXPIRED_LINK_MESSAGE)
    return account


def end_session(context: AppContext, secret: str) -> None:
    """Delete the session credential with this secret, if it exists."""
    with context.sessions.begin() as session:
        session.execute(delete(Credential).filter_by(secret_hash=hash_secret(secret), kind=CredentialKind.session))


def revoke_credentials(session: Session, account_id: int, *kinds: CredentialKind) -> None:
    """Delete all of the account's credentials of `kinds`."""
    session.execute(delete(Credential).where(Credential.account_id == account_id, Credential.kind.in_(kinds)))


def list_tokens(context: AppContext, account: Account) -> list[Credential]:
    """Return the account's unexpired API tokens, oldest first."""
    with context.sessions() as session:
        return list(
            session.scalars(
                select(Credential).where(_build_token_condition(account), _IS_UNEXPIRED).order_by(Credential.id)
            )
        )


def list_all_tokens(context: AppContext) -> list[tuple[Account, Credential]]:
    """Return every unexpired token with its account, ordered by the account's name."""
    statement = (
        select(Account, Credential).join(Credential).where(Credential.kind == CredentialKind.token, _IS_UNEXPIRED)
    )
    with context.sessions() as session:
        return [
            (account, token)
            for account, token in session.execute(statement.order_by(Account.normalized_name, Credential.id))
        ]


def revoke_token(context: AppContext, account: Account, token_id: int) -> None:
    """Delete one of the account's tokens. Raise `NotFoundError` if it has none with `token_id`."""
    with context.sessions.begin() as session:
        statement = delete(Credential).where(_build_token_condition(account), Credential.id == token_id)
        if session.scalar(statement.returning(Credential.id)) is None:
            raise NotFoundError(f"The account {account.name} has no token with the id {token_id}.")


def _build_token_condition(account: Account) -> ColumnElement[bool]:
    return and_(Credential.account_id == account.id, Credential.kind == CredentialKind.token)


def _build_secret_parameters(secret: str, kind: CredentialKind) -> dict[str, str]:
    return {"hash": hash_secret(secret), "of_kind": kind}
