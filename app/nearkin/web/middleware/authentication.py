"""Guards that identify the caller by an API token or a session cookie."""

from nearkin.core.errors import UnauthenticatedError
from nearkin.db.models.accounts import CredentialKind
from nearkin.services.accounts.credentials import authenticate_credential
from nearkin.web import sessions
from nearkin.web.request_context import RequestContext


def identify_account(request_context: RequestContext) -> None:
    """Set `request_context.account` if the credential is valid. A bearer token takes precedence over the cookie.

    Rejection is left to `require_account`, so that the rate limiter can count failed attempts in between.
    """
    if secret := sessions.get_bearer_token(request_context.request):
        kind = CredentialKind.token
    else:
        secret, kind = sessions.get_session_cookie(request_context.request), CredentialKind.session
    if account := authenticate_credential(request_context.app_context, secret, kind):
        request_context.account, request_context.audit_record.account = account, account.name


def require_account(request_context: RequestContext) -> None:
    """Raise `UnauthenticatedError` unless `identify_account` found an account."""
    if request_context.account is None and sessions.get_bearer_token(request_context.request):
        raise UnauthenticatedError("The token is not valid. It may have expired or been revoked.")
    request_context.get_account()
