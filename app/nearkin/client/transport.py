"""Authenticated HTTP requests, with failures raised as the client's exceptions."""

from contextlib import suppress
from typing import Any

import httpx2

from nearkin.client.errors import ERROR_TYPE_BY_STATUS, ApiError, ClientTimeoutError, ServerError, TransportError

_API_PREFIX = "/api/v1"
_MAX_CONNECT_TIMEOUT_SECONDS = 10


class Transport:
    """A connection pool for one server and token."""

    def __init__(self, url: str, token: str, timeout_seconds: float) -> None:
        parsed_url = httpx2.URL(url)
        if parsed_url.scheme not in ("http", "https") or not parsed_url.host or parsed_url.userinfo:
            # The value is not quoted, since it is the token if the arguments were swapped.
            raise ValueError("url must start with http:// or https://, and must not hold a user name or password.")
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):  # The HTTP library's error would quote it.
            raise ValueError("token must be a non-empty line of ASCII text.")
        self.url = url.rstrip("/").removesuffix(_API_PREFIX)
        self._http_client = httpx2.Client(
            base_url=self.url + _API_PREFIX,
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx2.Timeout(timeout_seconds, connect=min(timeout_seconds, _MAX_CONNECT_TIMEOUT_SECONDS)),
        )

    def send_request(self, method: str, path: str, **options: Any) -> Any:
        """Return the JSON body of the response, or None if it has none. `options` are those of httpx."""
        try:
            response = self._http_client.request(method, path, **options)
        except httpx2.TimeoutException as error:
            raise ClientTimeoutError(f"{method} {path} on {self.url} timed out.") from error
        except httpx2.RequestError as error:
            raise TransportError(f"{method} {path} on {self.url} failed: {error}") from error
        if not response.is_success:
            raise _build_api_error(response)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise TransportError(f"{method} {path} on {self.url} returned no JSON. Check the url.") from None

    def close(self) -> None:
        """Close the connections."""
        self._http_client.close()


def _build_api_error(response: httpx2.Response) -> ApiError:
    status = response.status_code
    detail = f"The server responded with {status} {response.reason_phrase}."  # A proxy sends no problem document.
    with suppress(ValueError, KeyError, TypeError):
        detail = response.json()["detail"]
    retry_after = response.headers.get("Retry-After", "")
    error_type = ERROR_TYPE_BY_STATUS.get(status, ServerError if response.is_server_error else ApiError)
    return error_type(
        detail, status, response.headers.get("X-Request-ID"), int(retry_after) if retry_after.isdecimal() else None
    )
