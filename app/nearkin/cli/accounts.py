"""The `nearkin user` and `nearkin token` commands, which access the database directly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nearkin.cli.installation import create_context, get_base_url, translate_storage_errors

if TYPE_CHECKING:
    from nearkin.db.models.accounts import Account
    from nearkin.services.context import AppContext

user_commands = typer.Typer(help="Add and disable accounts, and reset passwords.", no_args_is_help=True)
token_commands = typer.Typer(help="Make and revoke API tokens.", no_args_is_help=True)


@user_commands.command()
def add(name: str, role: Annotated[Literal["admin", "clinician", "client"], typer.Option()]) -> None:
    """Add an account, and print the one-time link that sets its password."""
    from nearkin.db.models.accounts import Role
    from nearkin.services.accounts import accounts

    with _open_audited_context("user add", "add account", name) as context:
        _print_link(context, accounts.create_account(context, name, Role(role)))


@user_commands.command()
def link(name: str) -> None:
    """End an account's password and sessions at once, and print a one-time link that sets a new password."""
    from nearkin.services.accounts import accounts

    with _open_audited_context("user link", "new link", name) as context:
        _print_link(context, accounts.get_account(context, name))


@user_commands.command()
def disable(name: str, undo: Annotated[bool, typer.Option("--undo", help="Enable it again.")] = False) -> None:
    """Disable an account, and revoke its sessions, tokens and links."""
    from nearkin.services.accounts import accounts

    with _open_audited_context("user disable", "change account", name) as context:
        accounts.set_account_disabled(context, None, accounts.get_account(context, name), not undo)


@token_commands.command()
def create(
    name: str,
    label: Annotated[str, typer.Option(help="What the token is for.")] = "",
    days: Annotated[int, typer.Option(min=0, max=3650, help="Until it expires. 0 is never.")] = 365,
) -> None:
    """Print a new API token for an account."""
    from nearkin.services.accounts import accounts, credentials

    with _open_audited_context("token create", "create token", name) as context:
        print(credentials.create_token(context, accounts.get_account(context, name), label, days))


@token_commands.command()
def revoke(name: str) -> None:
    """Revoke every API token of an account."""
    from nearkin.db.models.accounts import CredentialKind
    from nearkin.services.accounts import accounts, credentials

    with (
        _open_audited_context("token revoke", "revoke all tokens", name) as context,
        context.sessions.begin() as session,
    ):
        credentials.revoke_credentials(session, accounts.get_account(context, name).id, CredentialKind.token)


@contextmanager
def _open_audited_context(command: str, action: str, name: str) -> Iterator[AppContext]:
    """Yield an application context whose first commit also writes an audit event for `command`."""
    from nearkin.db.models.audit import AuditKind
    from nearkin.services import audit

    context = create_context()
    audit_token = audit.current_record.set(
        audit.AuditRecord(AuditKind.change, f"nearkin {command}", action, detail=name, is_transactional=True)
    )
    try:
        with translate_storage_errors():
            yield context
    finally:
        audit.current_record.reset(audit_token)


def _print_link(context: AppContext, account: Account) -> None:
    from nearkin.services.accounts import passwords

    print(f"{get_base_url(context)}/welcome/{passwords.reset_password(context, account)}")
