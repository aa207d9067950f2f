"""Exception types. The message of a `UserError` is returned to the caller and never logged, since it may quote data."""


class UserError(Exception):
    """Base class of errors that the caller can correct. The failed operation changed nothing."""


class InputError(UserError):
    """A file or value is malformed or ambiguous."""


class LineError(InputError):
    """An error at one line of a file, counted from 1. `detail` completes the sentence "Line 5 …"."""

    def __init__(self, line: int, detail: str) -> None:
        super().__init__(line, detail)
        self.line, self.detail = int(line), detail

    def __str__(self) -> str:
        return f"Line {self.line}{'' if self.detail[0] in ',:' else ' '}{self.detail}"


class LimitError(InputError):
    """The input exceeds a documented limit."""


class NotFoundError(UserError):
    """The requested resource does not exist, or the caller is not permitted to know of it."""


class ConflictError(UserError):
    """The request is well formed, but conflicts with the resource's current state."""


class StaleVersionError(UserError):
    """The resource has changed since the version that the caller expects."""


class UnauthenticatedError(UserError):
    """The caller has no valid password, session, token or link."""


class ForbiddenError(UserError):
    """The caller's role lacks the required permission."""


class RateLimitError(UserError):
    """The caller has exceeded a rate limit."""


class StorageFormatError(Exception):
    """Stored data is incomplete, or was written in a format that this release does not know."""
