"""Single sign-on by the OpenID Connect authorization code flow."""

import secrets
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from nearkin.core.errors import UserError
from nearkin.web import sessions
from nearkin.web.dependencies import ContextDependency
from nearkin.web.pages.sign_in import get_next_path, render_sign_in_page, start_session
from nearkin.web.urls import build_absolute_url

router = APIRouter()

SSO_COOKIE = "nearkin_sso"
SSO_TIMEOUT_SECONDS = 600  # lifetime of the cookie that stores the flow's state


@router.get("/sso/start")
def redirect_to_provider(
    request: Request, context: ContextDependency, invitation: str = "", csrf: str = ""
) -> Response:
    """Store the flow's state in a cookie, and redirect to the provider's authorization endpoint."""
    from nearkin.services.accounts import sso  # Authlib is slow to import, and most installations never need it

    flow_state = {"secret": secrets.token_urlsafe(32), "next": get_next_path(request), "invitation": invitation}
    try:
        if invitation:
            sessions.check_csrf(request, csrf)
        provider_url = sso.build_authorization_url(
            context, flow_state["secret"], build_absolute_url(request, "/sso/callback")
        )
    except UserError as error:
        return render_sign_in_page(request, context, flow_state["next"], error)
    response = RedirectResponse(provider_url, 303)
    sessions.set_cookie(request, response, urlencode(flow_state), SSO_COOKIE, SSO_TIMEOUT_SECONDS)
    return response


@router.get("/sso/callback")
def handle_sso_callback(request: Request, context: ContextDependency) -> Response:
    """Validate the provider's response and start a session, or render the sign-in page with the error."""
    from nearkin.services.accounts import sso

    flow_state = dict(parse_qsl(request.cookies.get(SSO_COOKIE, "")))
    secret, next_path, invitation = (flow_state.get(name, "") for name in ("secret", "next", "invitation"))
    try:
        account = sso.complete_sign_in(
            context, secret, build_absolute_url(request, "/sso/callback"), request.query_params, invitation
        )
        response = start_session(request, context, account, next_path)
    except UserError as error:
        response = render_sign_in_page(request, context, next_path, error)
    sessions.set_cookie(request, response, "", SSO_COOKIE, 0)
    return response
