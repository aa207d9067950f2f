"""Serving the application under a path prefix."""

from dataclasses import dataclass

from starlette.types import Receive, Scope, Send

from nearkin.web.middleware.base import HttpMiddleware


@dataclass
class PathPrefixMiddleware(HttpMiddleware):
    """Accepts paths with or without `prefix`, since a reverse proxy may forward it or strip it."""

    prefix: str

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Call the application with `prefix` as its `root_path` and at the start of its `path`."""
        if self.prefix:
            has_prefix = f"{scope['path']}/".startswith(f"{self.prefix}/")
            relative_path = scope["path"].removeprefix(self.prefix) if has_prefix else scope["path"]
            scope = {**scope, "root_path": self.prefix, "path": self.prefix + (relative_path or "/")}
        await self.app(scope, receive, send)
