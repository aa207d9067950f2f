"""Single sign-on by the OpenID Connect code flow with PKCE. The provider authenticates, and never authorizes."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.httpx_client import OAuth2Client
from sqlalchemy.exc import IntegrityError

from nearkin.core.errors import ConflictError, NotFoundError, UnauthenticatedError
from nearkin.db.models.accounts import Account, CredentialKind, OidcIdentity, Role
from nearkin.services import audit
from nearkin.services.accounts import accounts, credentials
from nearkin.services.context import AppContext

PROVIDER_TIMEOUT_SECONDS = 10

logger = logging.getLogger(__name__)


class _OidcClient(OAuth2Mixin[Any], OpenIDMixin, BaseApp[Any]):
    client_cls = OAuth2Client


def build_authorization_url(context: AppContext, flow_secret: str, callback_url: str) -> str:
    """Return the provider's sign-in URL.

    The state, nonce and PKCE verifier are derived from `flow_secret`, which only the browser stores.
    """
    with _open_provider(context) as provider:
        flow_parameters = {name: _derive_secret(flow_secret, name) for name in ("state", "nonce", "code_verifier")}
        return str(provider.create_authorization_url(callback_url, **flow_parameters)["url"])


def complete_sign_in(
    context: AppContext, flow_secret: str, callback_url: str, callback_query: Mapping[str, str], invitation: str = ""
) -> Account:
    """Validate the callback, and return the identity's account, the invited account or a new clinician account."""
    if not flow_secret or credentials.hash_secret(callback_query.get("state", "")) != credentials.hash_secret(
        _derive_secret(flow_secret, "state")
    ):
        raise UnauthenticatedError("This sign-in was not started in this browser, or took too long. Try again.")
    if "code" not in callback_query:
        raise UnauthenticatedError("Your organisation's sign-in was cancelled or refused.")
    with _open_provider(context) as provider:
        verifier = _derive_secret(flow_secret, "code_verifier")
        token = provider.fetch_access_token(callback_url, code=callback_query["code"], code_verifier=verifier)
        claims = provider.parse_id_token(token, _derive_secret(flow_secret, "nonce"))
    if claims is None:
        raise UnauthenticatedError("The sign-in provider sent no ID token. It must support OpenID Connect.")
    account = _get_or_create_account(context, claims, invitation)
    audit.update_audit_record(account=account.name)
    if account.disabled:
        raise UnauthenticatedError("Your account here is disabled. Ask an admin.")
    return account


def _get_or_create_account(context: AppContext, claims: Mapping[str, Any], invitation: str) -> Account:
    """Match by issuer and subject only, since users may choose their name and email at the provider."""
    issuer, subject = claims["iss"], str(claims["sub"])
    name = None if invitation else _generate_unique_name(context, claims)
    try:
        with context.sessions.begin() as session:
            identity = session.get(OidcIdentity, (issuer, subject))
            if name is None:
                account = credentials.consume_link(session, invitation, CredentialKind.password_link)
                if (
                    identity
                    and identity.account_id != account.id
                    and not session.get_one(Account, identity.account_id).disabled
                ):
                    raise ConflictError("You already sign in to another account. An admin must disable that one first.")
                # As in a password reset, revoke the earlier login methods.
                accounts.revoke_login_methods(session, account)
            elif identity:
                return session.get_one(Account, identity.account_id)
            else:
                session.add(
                    account := Account(name=name, normalized_name=accounts.normalize_name(name), role=Role.clinician)
                )
                session.flush()
                audit.update_audit_record(detail="a new account")
            session.merge(OidcIdentity(issuer=issuer, subject=subject, account_id=account.id))
            return account
    except IntegrityError:
        raise ConflictError("Another sign-in came at the same moment. Try again.") from None


def _generate_unique_name(context: AppContext, claims: Mapping[str, Any]) -> str:
    claimed_name = str(claims.get("preferred_username") or claims.get("email") or claims.get("name") or claims["sub"])
    name = (
        " ".join("".join(filter(str.isprintable, claimed_name)).split())[: accounts.MAX_NAME_LENGTH - 10].strip()
        or "Someone"
    )
    candidates = (name if number == 1 else f"{name} ({number})" for number in count(1))
    return next(candidate for candidate in candidates if accounts.find_account(context, candidate) is None)


def _derive_secret(flow_secret: str, purpose: str) -> str:
    return credentials.hash_secret(f"{purpose} {flow_secret}")


@contextmanager
def _open_provider(context: AppContext) -> Iterator[_OidcClient]:
    settings = context.settings
    if settings.oidc_issuer is None:
        raise NotFoundError("Single sign-on is not set up here.")
    secret = settings.oidc_client_secret and settings.oidc_client_secret.get_secret_value()
    try:
        yield _get_oidc_client(settings.oidc_issuer, settings.oidc_client_id, secret or None)
    except AuthlibBaseError as error:
        logger.warning("Single sign-on failed", exc_info=error)
        raise UnauthenticatedError(f"The sign-in provider's reply was refused ({error.error}). Try again.") from None
    except (httpx2.HTTPError, ValueError) as error:
        logger.warning("The sign-in provider did not answer", exc_info=error)
        raise ConflictError("The sign-in provider cannot be reached. Try again, or use a password.") from None


@cache  # the client caches the provider's metadata and signing keys
def _get_oidc_client(issuer: str, client_id: str, secret: str | None) -> _OidcClient:
    return _OidcClient(
        FrameworkIntegration("provider"),
        client_id=client_id,
        client_secret=secret,
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": "openid profile email",
            "code_challenge_method": "S256",
            "timeout": PROVIDER_TIMEOUT_SECONDS,
        },
    )
