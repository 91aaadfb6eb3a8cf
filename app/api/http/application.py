"""The FastAPI application, wrapped in the service's request middleware."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import URLPath
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.auth.permissions import ROLES
from app.api.http.middleware import RequestMiddleware, RootPathMiddleware
from app.api.http.request_spans import TracingMiddleware
from app.api.openapi import with_bodies
from app.core.tracing import find_tracer
from app.settings import Settings

_INCLUDING = threading.RLock()


class Application(FastAPI):
    _deferred: Callable[[FastAPI], None] | None = None

    def defer_routes(self, include: Callable[[FastAPI], None]) -> None:
        """Put off `include` until its routes are needed. The fast path needs none of them.

        They keep their place, so a route that is added later still matches after them.
        """
        self._deferred, self._deferred_at = include, len(self.router.routes)

    def load_routes(self) -> None:
        with _INCLUDING:
            if include := self._deferred:
                self._deferred, routes = None, self.router.routes
                start, stop = self._deferred_at, len(routes)
                try:
                    include(self)
                except BaseException:
                    # The next request tries again. Otherwise every later one would be a 404.
                    self._deferred, routes[stop:] = include, []
                    raise
                routes[start:] = routes[stop:] + routes[start:stop]

    @property
    def routes(self) -> list[BaseRoute]:
        self.load_routes()
        return super().routes

    def url_path_for(self, name: str, /, **path_params: Any) -> URLPath:
        self.load_routes()
        return super().url_path_for(name, **path_params)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self
        await self._entry_point(scope, receive, send)

    @cached_property
    def _entry_point(self) -> ASGIApp:
        settings: Settings = self.state.lifecycle.settings
        middleware = (
            TracingMiddleware(super().__call__, self, settings, tracer)
            if (tracer := find_tracer())
            else RequestMiddleware(super().__call__, self, settings)
        )
        return (
            RootPathMiddleware(middleware, settings.root_path) if settings.root_path else middleware
        )

    def build_middleware_stack(self) -> ASGIApp:
        """Leave out Starlette's 500 handler, since the request middleware handles crashes."""
        stack = super().build_middleware_stack()
        assert isinstance(stack, ServerErrorMiddleware)
        return stack.app

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            document = with_bodies(super().openapi())
            is_guarded = self.state.lifecycle.settings.has_credentials
            self.openapi_schema = _with_security(document) if is_guarded else document
        return self.openapi_schema


def _with_security(document: dict[str, Any]) -> dict[str, Any]:
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path in document["paths"].values():
        for operation in path.values():
            if role := ROLES.get(operation["operationId"]):
                operation["security"] = [{"key": [str(role)]}]
    return document
