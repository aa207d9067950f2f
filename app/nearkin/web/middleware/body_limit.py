"""Limits on the size and JSON complexity of request bodies, by role."""

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from nearkin.db.models.accounts import Role
from nearkin.web.middleware.base import HttpMiddleware
from nearkin.web.request_context import get_request_context

KIB, MIB = 2**10, 2**20
MAX_BODY_BYTES = {None: 16 * KIB, Role.clinician: 64 * KIB, Role.client: 128 * MIB, Role.admin: 128 * MIB}
MAX_UPLOAD_BYTES = 4096 * MIB  # for an admin's multipart form, which is spooled to disk
# The two bytes of `{}` occupy about 60 when parsed, so the body size alone does not bound memory use.
MAX_JSON_CONTAINERS = 2_000_000
MAX_JSON_VALUES = 10_000_000


class BodyLimitMiddleware(HttpMiddleware):
    """Rejects an oversized body with status 413."""

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Check `Content-Length` immediately, and the running totals as the application reads the body."""
        request_context = get_request_context(scope)
        headers = request_context.request.headers
        role = request_context.account.role if request_context.account else None
        is_form = headers.get("content-type", "").lower().startswith("multipart/form-data")
        max_bytes = MAX_UPLOAD_BYTES if is_form and role is Role.admin else MAX_BODY_BYTES[role]
        byte_count = container_count = comma_count = 0

        async def receive_within_limits() -> Message:
            nonlocal byte_count, container_count, comma_count
            message = await receive()
            body = message.get("body", b"")
            byte_count += len(body)
            _check_size(byte_count, max_bytes)
            if not is_form:
                container_count += body.count(b"{") + body.count(b"[")
                comma_count += body.count(b",")
                _check_json_complexity(container_count, comma_count)
            return message

        _check_size(int(headers.get("content-length", 0)), max_bytes)
        await self.app(scope, receive_within_limits, send)


# Both checks raise `HTTPException`: FastAPI converts any other exception raised while it reads a body to a bare 400.
def _check_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        limit_text = f"{max_bytes // MIB:,} MiB" if max_bytes >= MIB else f"{max_bytes // KIB} KiB"
        raise HTTPException(413, f"The request is larger than the limit of {limit_text}.")


def _check_json_complexity(container_count: int, value_count: int) -> None:
    if container_count > MAX_JSON_CONTAINERS or value_count > MAX_JSON_VALUES:
        limit_text = f"{MAX_JSON_CONTAINERS:,} objects and arrays, and {MAX_JSON_VALUES:,} values"
        raise HTTPException(413, f"The request exceeds the limit of {limit_text}. Send it in parts.")
