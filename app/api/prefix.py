"""Living under a proxy's path prefix."""

from starlette.types import ASGIApp, Receive, Scope, Send


class Prefix:
    """Works whether or not the proxy strips the prefix, which ASGI expects in the path."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["root_path"] = self._prefix
            if not scope["path"].startswith(f"{self._prefix}/"):
                scope["path"] = self._prefix + scope["path"]
        await self._app(scope, receive, send)
