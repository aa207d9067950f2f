"""Pages for the caller's API tokens and for account administration."""

from fastapi import APIRouter, Request, Response

from nearkin.services.accounts import accounts, credentials
from nearkin.web.dependencies import AdminAccount, AnyAccount, ContextDependency
from nearkin.web.rendering import render_page

router = APIRouter()


@router.get("/tokens")
def render_tokens_page(request: Request, context: ContextDependency, account: AnyAccount) -> Response:
    """Render the list of the caller's API tokens."""
    return render_page(
        request,
        "tokens.html",
        tokens=credentials.list_tokens(context, account),
        default_days=credentials.DEFAULT_TOKEN_DAYS,
    )


@router.get("/accounts")
def render_accounts_page(request: Request, context: ContextDependency, _: AdminAccount) -> Response:
    """Render all accounts with their tokens and single sign-on status."""
    return render_page(
        request,
        "accounts.html",
        accounts=accounts.list_accounts(context),
        account_tokens=credentials.list_all_tokens(context),
        sso_account_ids=accounts.list_sso_account_ids(context),
        link_hours=context.settings.link_hours,
    )
