"""Rendering of HTML pages and reports from Jinja templates."""

from datetime import date
from functools import cache, partial
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from nearkin.core.resources import get_resource_directory
from nearkin.services.accounts.permissions import Action, has_permission
from nearkin.web import charts, sessions
from nearkin.web.request_context import get_request_context
from nearkin.web.urls import build_path


def format_percent(probability: float) -> str:
    """Return `probability` as a percentage. It is never "0%" or "100%", which would imply certainty."""
    if probability < 0.001:
        return "<0.1%"
    if probability > 0.995:
        return ">99%"
    return f"{probability:.1%}" if probability < 0.0995 else f"{probability:.0%}"


def format_percentage_points(change: float) -> str:
    """Return a difference of probabilities in signed percentage points, or "no change" below 0.05."""
    return f"{100 * change:+.1f} points".replace("-", "−") if abs(change) >= 0.0005 else "no change"


def format_feature_value(value: object, unit: str | None = None) -> str:
    """Return `value` with its `unit`, or "missing" for None. Floats below 10,000 have 4 significant digits."""
    if value is None:
        return "missing"
    if isinstance(value, float):
        value = f"{value:,.0f}" if abs(value) >= 9999.5 else f"{value:.4g}"
    return f"{value} {unit or ''}".rstrip()


def format_count(number: int, noun: str) -> str:
    """Return `number` followed by `noun`, pluralized with "s" unless `number` is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@cache
def get_template_environment() -> Environment:
    """Return the Jinja environment, which is created on first use."""
    environment = Environment(
        loader=FileSystemLoader(get_resource_directory("templates")),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": format_percent,
        "points": format_percentage_points,
        "finding": format_feature_value,
        "count_of": format_count,
    }
    environment.globals |= {"Axis": charts.Axis, "Plot": charts.Plot, "Series": charts.Series}
    return environment


def render_page(request: Request, template: str, status: int = 200, **variables: Any) -> HTMLResponse:
    """Return `template` rendered for the request's account. Set a session cookie if the request has none."""
    account = get_request_context(request.scope).account
    html = (
        get_template_environment()
        .get_template(template)
        .render(
            account=account,
            has_permission=lambda action: account is not None and has_permission(account, Action[action]),
            url=partial(build_path, request),
            csrf_token=sessions.compute_csrf_token(request),
            **variables,
        )
    )
    response = HTMLResponse(html, status)
    if sessions.SESSION_COOKIE not in request.cookies:
        sessions.set_cookie(request, response, sessions.get_session_cookie(request))
    return response


def render_document(template: str, **variables: Any) -> str:
    """Return `template` rendered as a self-contained HTML report, with its stylesheets inlined."""
    stylesheets = (get_resource_directory("static") / "css" / f"{name}.css" for name in ("base", "charts", "report"))
    styles = Markup("".join(stylesheet.read_text(encoding="utf-8") for stylesheet in stylesheets))
    return get_template_environment().get_template(template).render(styles=styles, today=date.today(), **variables)


def build_download_headers(file_name: str) -> dict[str, str]:
    """Return the `Content-Disposition` header of an attachment, which the audit log records as an export."""
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}


def build_redirect(request: Request, path: str, **query: object) -> RedirectResponse:
    """Return a 303 redirect to `path` under the path prefix."""
    return RedirectResponse(build_path(request, path, **query), 303)
