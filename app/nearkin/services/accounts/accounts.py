"""Accounts and their cohort memberships."""

from sqlalchemy import delete, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, InputError, NotFoundError
from nearkin.db import cohort_log
from nearkin.db.models.accounts import Account, CredentialKind, OidcIdentity, Role
from nearkin.db.models.cohorts import Membership
from nearkin.services import audit
from nearkin.services.accounts import credentials
from nearkin.services.context import AppContext

MAX_NAME_LENGTH = 100


def normalize_name(name: str) -> str:
    """Return `name` case-folded and with collapsed whitespace, the form in which names are unique."""
    return " ".join(name.split()).casefold()


def create_account(context: AppContext, name: str, role: Role) -> Account:
    """Return a new account. Raise `InputError` for an invalid `name`, and `ConflictError` for a duplicate."""
    name = " ".join(name.split())
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise InputError(f"A name must have 1 to {MAX_NAME_LENGTH} printable characters.")
    account = Account(name=name, normalized_name=normalize_name(name), role=role)
    audit.update_audit_record(detail=f"{name} as {role}")
    try:
        with context.sessions.begin() as session:
            session.add(account)
    except IntegrityError:
        raise ConflictError(f"An account named {name!r} already exists.") from None
    return account


def find_account(context: AppContext, name: str) -> Account | None:
    """Return the account whose normalized name matches, or None."""
    if not normalize_name(name).isprintable():
        return None
    with context.sessions() as session:
        return session.scalar(select(Account).where(Account.normalized_name == normalize_name(name)))


def get_account(context: AppContext, name: str) -> Account:
    """Return the account whose normalized name matches. Raise `NotFoundError` if there is none."""
    if account := find_account(context, name):
        return account
    raise NotFoundError(f"There is no account named {name!r}.")


def list_accounts(context: AppContext) -> list[Account]:
    """Return all accounts, ordered by normalized name."""
    with context.sessions() as session:
        return list(session.scalars(select(Account).order_by(Account.normalized_name)))


def set_account_disabled(context: AppContext, admin: Account | None, account: Account, disabled: bool) -> None:
    """Disable or enable `account`. Disabling permanently revokes its sessions, tokens and links."""
    if admin and account.id == admin.id:
        raise ConflictError("You cannot disable your own account.")
    audit.update_audit_record(detail=f"{account.name} {'disabled' if disabled else 'enabled'}")
    with context.sessions.begin() as session:
        session.get_one(Account, account.id).disabled = disabled
        if disabled:
            credentials.revoke_credentials(session, account.id, *CredentialKind)


def revoke_login_methods(session: Session, account: Account) -> None:
    """Clear the password hash, and delete OIDC identities, sessions and sign-in links. API tokens stay valid."""
    account.password_hash = None
    session.execute(delete(OidcIdentity).filter_by(account_id=account.id))
    credentials.revoke_credentials(session, account.id, CredentialKind.session, CredentialKind.sign_in_link)


def list_sso_account_ids(context: AppContext) -> set[int]:
    """Return the ids of the accounts that have an OIDC identity."""
    with context.sessions() as session:
        return set(session.scalars(select(OidcIdentity.account_id)))


def list_members(context: AppContext, cohort_id: str) -> list[Account]:
    """Return the cohort's members, ordered by normalized name."""
    with context.sessions() as session:
        query = select(Account).join(Membership).where(Membership.cohort_id == cohort_id)
        return list(session.scalars(query.order_by(Account.normalized_name)))


def add_member(context: AppContext, cohort_id: str, name: str, role: Role | None) -> Account:
    """Add the named account to the cohort, and return it. With `role`, create the account if it is missing."""
    account = (
        get_account(context, name)
        if role is None
        else find_account(context, name) or create_account(context, name, role)
    )
    if role not in (None, account.role):
        raise ConflictError(f"{account.name} already has an account, with the role {account.role} and not {role}.")
    audit.update_audit_record(detail=f"{account.name} as {account.role}")
    with context.sessions.begin() as session:
        cohort_log.lock_cohort(session, cohort_id)
        session.merge(Membership(cohort_id=cohort_id, account_id=account.id))
    return account


def remove_member(context: AppContext, cohort_id: str, account: Account) -> None:
    """Delete the membership of `account`, and keep its answers."""
    with context.sessions.begin() as session:
        session.execute(delete(Membership).filter_by(cohort_id=cohort_id, account_id=account.id))
