"""Construction of paths and URLs under the configured path prefix."""

from urllib.parse import urlencode

from starlette.requests import HTTPConnection

API_PREFIX = "/api/v1"


def build_path(request: HTTPConnection, path: str, **query: object) -> str:
    """Return `path` with the path prefix, and with the `query` values that are not None or empty."""
    parameters = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{request.scope.get('root_path', '')}{path}{'?' if parameters else ''}{urlencode(parameters)}"


def get_application_path(request: HTTPConnection) -> str:
    """Return the request's path without the path prefix."""
    return str(request.scope["path"]).removeprefix(request.scope.get("root_path", ""))


def build_absolute_url(request: HTTPConnection, path: str) -> str:
    """Return the absolute URL of `path`, based on `public_url` if it is set, or else on the request."""
    return (request.app.state.context.settings.public_url or str(request.base_url)).rstrip("/") + path
