"""Serving under a reverse proxy's path prefix."""

from starlette.types import ASGIApp, Receive, Scope, Send


class Prefix:
    """Sets `root_path`, and restores the prefix if the proxy stripped it, as ASGI expects."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["root_path"] = self._prefix
            if not scope["path"].startswith(f"{self._prefix}/"):
                scope["path"] = self._prefix + scope["path"]
        await self._app(scope, receive, send)
