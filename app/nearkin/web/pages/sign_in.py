"""Sign-in by password, by a link that sets a password, and by the demo's one-time link."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from nearkin.core.errors import InputError, UnauthenticatedError, UserError
from nearkin.db.models.accounts import Account, CredentialKind
from nearkin.services import audit
from nearkin.services.accounts import credentials, passwords
from nearkin.services.context import AppContext
from nearkin.web import problems, sessions
from nearkin.web.dependencies import ContextDependency
from nearkin.web.rendering import build_redirect, render_page

router = APIRouter()

FormField = Annotated[str, Form()]


@router.get("/sign-in")
def render_sign_in_form(request: Request, context: ContextDependency) -> Response:
    """Render the empty sign-in form."""
    return render_sign_in_page(request, context, get_next_path(request))


@router.post("/sign-in")
def sign_in(
    request: Request, context: ContextDependency, name: FormField = "", password: FormField = "", csrf: FormField = ""
) -> Response:
    """Start a session if the CSRF token and password are valid, or render the form again with the error."""
    try:
        sessions.check_csrf(request, csrf)
        return start_session(request, context, passwords.verify_password(context, name, password))
    except UserError as error:
        return render_sign_in_page(request, context, get_next_path(request), error, name)


@router.get("/welcome/{secret}")
def render_password_form(request: Request, context: ContextDependency, secret: str) -> Response:
    """Render the form that sets a password. A GET does not consume the link, since mail scanners prefetch links."""
    return _render_password_page(request, context, secret)


@router.post("/welcome/{secret}")
def set_password(
    request: Request, context: ContextDependency, secret: str, password: FormField = "", csrf: FormField = ""
) -> Response:
    """Set the password, consume the link and start a session, or render the form again with the error."""
    sessions.check_csrf(request, csrf)
    try:
        return start_session(request, context, passwords.set_password_by_link(context, secret, password))
    except (InputError, UnauthenticatedError) as error:
        return _render_password_page(request, context, secret, str(error))


@router.get("/enter/{secret}")
def sign_in_by_link(request: Request, context: ContextDependency, secret: str) -> Response:
    """Consume a one-time sign-in link and start a session. An invalid link gives 410 unless the caller is signed in."""
    try:
        return start_session(request, context, passwords.authenticate_link(context, secret))
    except UnauthenticatedError:
        if credentials.authenticate_credential(context, sessions.get_session_cookie(request), CredentialKind.session):
            return _redirect_to_next_path(request, get_next_path(request))  # already signed in
        return _render_expired_link_page(request, "It works once. Start nearkin demo again for a new one.")


def render_sign_in_page(
    request: Request, context: AppContext, next_path: str, error: UserError | None = None, name: str = ""
) -> Response:
    """Return the sign-in page, with the message and status of `error` if there is one."""
    status, has_sso = problems.get_error_status(error) if error else 200, bool(context.settings.oidc_issuer)
    return render_page(request, "sign_in.html", status, name=name, error=error, next_path=next_path, sso=has_sso)


def _render_password_page(request: Request, context: AppContext, secret: str, error: str | None = None) -> Response:
    account = credentials.authenticate_credential(context, secret, CredentialKind.password_link)
    if account is None:
        return _render_expired_link_page(request, credentials.EXPIRED_LINK_MESSAGE)
    status = 422 if error else 200
    return render_page(
        request,
        "welcome.html",
        status,
        invited_account=account,
        error=error,
        min_password_length=passwords.MIN_PASSWORD_LENGTH,
        invitation=secret,
        sso=bool(context.settings.oidc_issuer),
    )


def _render_expired_link_page(request: Request, detail: str) -> Response:
    return render_page(request, "problem.html", 410, title="This link no longer works", detail=detail)


def start_session(request: Request, context: AppContext, account: Account, next_path: str = "") -> Response:
    """Replace the caller's session with a new one for `account`, and return a redirect to `next_path`."""
    audit.update_audit_record(account=account.name)
    credentials.end_session(context, sessions.get_session_cookie(request))
    response = _redirect_to_next_path(request, next_path or get_next_path(request))
    sessions.set_cookie(request, response, credentials.issue_credential(context, account, CredentialKind.session))
    return response


def get_next_path(request: Request) -> str:
    """Return the unvalidated query parameter `next`, or ""."""
    return request.query_params.get("next", "")


def _redirect_to_next_path(request: Request, next_path: str) -> Response:
    """Redirect to `next_path` if it is a local path, or else to "/". This prevents an open redirect by //host."""
    return build_redirect(request, next_path if re.fullmatch(r"/\w[!-~]*", next_path) else "/")
