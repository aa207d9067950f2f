"""The client's exceptions."""


class ClientError(Exception):
    """Base class of the client's exceptions."""


class TransportError(ClientError):
    """No valid response was received. The server may or may not have processed the request."""


class ClientTimeoutError(TransportError, TimeoutError):
    """A request or a build exceeded its timeout."""


class BuildFailedError(ClientError):
    """The server could not build the cohort `cohort_id`, which still exists."""

    def __init__(self, message: str, cohort_id: str = "") -> None:
        super().__init__(message)
        self.cohort_id = cohort_id


class ApiError(ClientError):
    """An error response. The message is the `detail` of its RFC 9457 problem document.

    Attributes:
        status: The HTTP status code.
        request_id: The id of the request in the server's log and audit log.
        retry_after_seconds: The delay that the server asks for before a retry, if any.
    """

    def __init__(
        self, detail: str, status: int = 0, request_id: str | None = None, retry_after_seconds: int | None = None
    ) -> None:
        super().__init__(detail)
        self.status, self.request_id, self.retry_after_seconds = status, request_id, retry_after_seconds


class InvalidRequestError(ApiError, ValueError):
    """A value is malformed (400, 422) or exceeds a size limit (413)."""


class AuthenticationError(ApiError):
    """The token is wrong, expired or revoked (401)."""


class PermissionDeniedError(ApiError):
    """The account's role does not permit the request (403)."""


class NotFoundError(ApiError):
    """The resource does not exist, or the account is not a member of its cohort (404)."""


class ConflictError(ApiError):
    """The request conflicts with the resource's state (409, 412)."""


class RateLimitError(ApiError):
    """The account has exceeded a rate limit (429)."""


class ServerError(ApiError):
    """The server failed or is unavailable (5xx)."""


ERROR_TYPE_BY_STATUS: dict[int, type[ApiError]] = {
    400: InvalidRequestError,
    401: AuthenticationError,
    403: PermissionDeniedError,
    404: NotFoundError,
    409: ConflictError,
    412: ConflictError,
    413: InvalidRequestError,
    422: InvalidRequestError,
    429: RateLimitError,
}
