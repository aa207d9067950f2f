"""REST routes for accounts, API tokens and cohort membership."""

from datetime import datetime
from typing import Annotated, Self

from fastapi import APIRouter, Body, Path, Request
from pydantic import BaseModel, ConfigDict, Field

from nearkin.core.string_types import NameText, SingleLineText
from nearkin.db.models.accounts import Account, Role
from nearkin.services.accounts import accounts, credentials, passwords
from nearkin.services.context import AppContext
from nearkin.web import sessions
from nearkin.web.dependencies import AdminAccount, AnyAccount, ContextDependency
from nearkin.web.urls import build_absolute_url

router = APIRouter(tags=["Accounts"])


class AccountView(BaseModel):
    """An account, without its credentials."""

    name: str
    role: Role
    disabled: bool
    link: str | None = Field(None, description="A one-time link that sets the password. It is returned only once.")

    @classmethod
    def from_account(cls, account: Account, link: str | None = None) -> Self:
        """Return the view of `account`, with the password `link` if one was just issued."""
        return cls(name=account.name, role=account.role, disabled=account.disabled, link=link)


class Invitation(BaseModel):
    """A request to add an account to a cohort."""

    user: NameText
    role: Role | None = Field(None, description="If set and no account is named `user`, one is created with this role.")


class TokenView(BaseModel):
    """An API token, without its secret."""

    id: int
    label: str
    created_at: datetime
    expires_at: datetime | None


class TokenRequest(BaseModel):
    """The label and lifetime of a new API token."""

    model_config = ConfigDict(extra="forbid")  # a misspelt `days` would silently get the default

    label: SingleLineText = ""
    days: int = Field(
        credentials.DEFAULT_TOKEN_DAYS,
        ge=0,
        le=credentials.MAX_TOKEN_DAYS,
        description="Days until the token expires. With 0 it never expires.",
    )


TokenId = Annotated[int, Path(ge=1, lt=2**31)]


class CreatedToken(BaseModel):
    """The secret of a new API token."""

    token: str = Field(description="The bearer token. It is returned only once.")


def _issue_password_link(request: Request, context: AppContext, account: Account) -> AccountView:
    secret = passwords.reset_password(context, account)
    return AccountView.from_account(account, build_absolute_url(request, f"/welcome/{secret}"))


@router.get("/cohorts/{cohort_id}/members")
def list_members(context: ContextDependency, _: AdminAccount, cohort_id: str) -> list[AccountView]:
    """List the accounts that are members of the cohort."""
    return [AccountView.from_account(member) for member in accounts.list_members(context, cohort_id)]


@router.post("/cohorts/{cohort_id}/members")
def add_member(
    request: Request, context: ContextDependency, _: AdminAccount, cohort_id: str, invitation: Invitation
) -> AccountView:
    """Add an account to the cohort. If the account is new, the response has the link that sets its password."""
    is_new = accounts.find_account(context, invitation.user) is None
    member = accounts.add_member(context, cohort_id, invitation.user, invitation.role)
    return _issue_password_link(request, context, member) if is_new else AccountView.from_account(member)


@router.delete("/cohorts/{cohort_id}/members/{name:path}", status_code=204)
def remove_member(context: ContextDependency, _: AdminAccount, cohort_id: str, name: str) -> None:
    """Remove an account from the cohort. Its answers are kept."""
    accounts.remove_member(context, cohort_id, accounts.get_account(context, name))


@router.get("/accounts")
def list_accounts(context: ContextDependency, _: AdminAccount) -> list[AccountView]:
    """List all accounts, including disabled ones."""
    return [AccountView.from_account(account) for account in accounts.list_accounts(context)]


@router.post("/accounts", status_code=201)
def add_account(
    request: Request,
    context: ContextDependency,
    _: AdminAccount,
    name: Annotated[NameText, Body()],
    role: Annotated[Role, Body()],
) -> AccountView:
    """Create an account, and return the one-time link that sets its password."""
    return _issue_password_link(request, context, accounts.create_account(context, name, role))


@router.post("/accounts/{name:path}/link", status_code=201)
def create_password_link(request: Request, context: ContextDependency, _: AdminAccount, name: str) -> AccountView:
    """Return a one-time link that sets a new password.

    The old password, single sign-on identity, sessions and links are revoked immediately. API tokens remain valid.
    """
    return _issue_password_link(request, context, accounts.get_account(context, name))


@router.patch("/accounts/{name:path}")
def update_account(
    context: ContextDependency, admin: AdminAccount, name: str, disabled: Annotated[bool, Body(embed=True)]
) -> AccountView:
    """Disable or enable an account. Disabling revokes its sessions, tokens and links immediately."""
    accounts.set_account_disabled(context, admin, accounts.get_account(context, name), disabled)
    return AccountView.from_account(accounts.get_account(context, name))


@router.get("/accounts/{name:path}/tokens")
def list_account_tokens(context: ContextDependency, _: AdminAccount, name: str) -> list[TokenView]:
    """List the unexpired tokens of any account, without their secrets."""
    return list_tokens(context, accounts.get_account(context, name))


@router.delete("/accounts/{name:path}/tokens/{token_id}", status_code=204)
def revoke_account_token(context: ContextDependency, _: AdminAccount, name: str, token_id: TokenId) -> None:
    """Revoke a token of any account, with immediate effect."""
    credentials.revoke_token(context, accounts.get_account(context, name), token_id)


@router.get("/tokens")
def list_tokens(context: ContextDependency, account: AnyAccount) -> list[TokenView]:
    """List the caller's unexpired tokens, without their secrets."""
    return [
        TokenView.model_validate(token, from_attributes=True) for token in credentials.list_tokens(context, account)
    ]


@router.post("/tokens", status_code=201)
def create_token(
    request: Request, context: ContextDependency, account: AnyAccount, token_request: TokenRequest | None = None
) -> CreatedToken:
    """Create an API token for the caller. It expires no later than the token that authenticates this request."""
    token_request = token_request or TokenRequest()
    return CreatedToken(
        token=credentials.create_token(
            context, account, token_request.label, token_request.days, sessions.get_bearer_token(request)
        )
    )


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(context: ContextDependency, account: AnyAccount, token_id: TokenId) -> None:
    """Revoke one of the caller's tokens, with immediate effect."""
    credentials.revoke_token(context, account, token_id)


@router.delete("/session", status_code=204, include_in_schema=False)
def sign_out(request: Request, context: ContextDependency, _: AnyAccount) -> None:
    """Revoke the session in the request's cookie."""
    credentials.end_session(context, sessions.get_session_cookie(request))
