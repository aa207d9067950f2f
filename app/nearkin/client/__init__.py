"""A client of the REST API that takes and returns data frames. It imports no server code."""

from nearkin.client.client import Client
from nearkin.client.cohort import Cohort, CohortQuestion
from nearkin.client.errors import (
    ApiError,
    AuthenticationError,
    BuildFailedError,
    ClientError,
    ClientTimeoutError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    PermissionDeniedError,
    RateLimitError,
    ServerError,
    TransportError,
)

__all__ = [
    "ApiError",
    "AuthenticationError",
    "BuildFailedError",
    "Client",
    "ClientError",
    "ClientTimeoutError",
    "Cohort",
    "CohortQuestion",
    "ConflictError",
    "InvalidRequestError",
    "NotFoundError",
    "PermissionDeniedError",
    "RateLimitError",
    "ServerError",
    "TransportError",
]
