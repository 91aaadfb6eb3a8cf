"""The ASGI middleware: request ids, access, metrics, the access log and a proxy's path prefix."""

import logging
import re
from collections.abc import Awaitable, Iterator
from functools import cached_property
from itertools import count
from secrets import token_hex
from time import perf_counter

from fastapi import FastAPI
from fastapi.routing import RouteContext, iter_route_contexts
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.auth.access import AccessControl, Headers
from app.api.auth.keys import UnknownSigningKey, caller_of
from app.api.auth.permissions import PROBES
from app.api.http.error_handlers import error_response
from app.api.http.fast_path import match_fast_route
from app.api.http.unknown_parameters import check_parameters, warning_header
from app.api.http.uvicorn_internals import write_response
from app.api.services import Lifecycle
from app.config.principal import PRINCIPAL, Principal
from app.core.logs import REQUEST_ID
from app.settings import Settings

log = logging.getLogger(__name__)

_VALID_REQUEST_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_ROW_ID = re.compile(r"(/models/[^/]+/predictions/).+", re.DOTALL)
"""An id in a path names a person, and would outlive its erasure."""
_DEBUG_LOGGED_ROUTES = PROBES | {"predict", "project", "v1_predict", "v2_infer", "get_metrics"}


class RequestContext:
    """What the middleware tracks for one request: its id, route, start time and status."""

    __slots__ = ("_send", "headers", "id", "pattern", "route", "started", "status")

    def __init__(self, request_id: bytes, send: Send) -> None:
        self.id, self._send, self.started = request_id, send, perf_counter()
        self.route: str | None = None
        self.pattern: str | None = None
        """The route's path, with placeholders."""
        self.status = 0
        self.headers = [(b"x-request-id", request_id)]
        """Added to the response, whichever layer sends it."""

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), *self.headers]
        return self._send(message)

    async def respond(self, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
        """Send a whole response, with the status 200."""
        self.status, headers = 200, headers + self.headers
        if not write_response(self._send, headers, body):
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            await self._send({"type": "http.response.body", "body": body})


class RequestMiddleware:
    """A single middleware, since each further layer slows a small prediction by a few percent."""

    def __init__(self, inner: ASGIApp, app: FastAPI, settings: Settings) -> None:
        self._inner, self._app, self._settings = inner, app, settings
        self._probes = [r for r in iter_route_contexts(app.router.routes) if r.name in PROBES]
        self._lifecycle: Lifecycle = app.state.lifecycle
        self._tokens = self._lifecycle.tokens
        self._access = AccessControl(
            settings, lambda: self._lifecycle.start().logouts, self._tokens
        )
        self._id_prefix, self._counter = token_hex(8).encode(), count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._inner(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        headers = dict(scope["headers"])
        context = RequestContext(self._request_id(headers), send)
        token = REQUEST_ID.set(context.id.decode())
        try:
            try:
                handling = self._dispatch(context, headers, scope, receive)
            except UnknownSigningKey:
                assert self._tokens is not None
                await self._tokens.wait_for_fresh_keys()
                handling = self._dispatch(context, headers, scope, receive)
            await handling
        except Exception as error:
            if context.status:
                raise  # The response has started, so the server must close the connection.
            await error_response(scope, error)(scope, receive, context.send)
        finally:
            self._record(context, scope)
            REQUEST_ID.reset(token)

    def _dispatch(
        self, context: RequestContext, headers: Headers, scope: Scope, receive: Receive
    ) -> Awaitable[None]:
        if shortcut := match_fast_route(scope, headers, self._settings.max_predict_bytes):
            context.route, context.pattern = shortcut.route, shortcut.pattern
            scope["caller"] = self._access.authorize(scope, headers, context.route, shortcut.model)
            return shortcut.serve(self._lifecycle.start(), headers, scope, receive, context.respond)
        if route := self._match_route(scope):
            context.route, context.pattern = route.name or "(unnamed)", route.path_format
        scope["caller"] = self._access.authorize(
            scope, headers, context.route, _model(route, scope)
        )
        if route and scope["query_string"]:
            scope["warnings"] = check_parameters(route, scope)
            context.headers += map(warning_header, scope["warnings"])
        return self._run_route(scope, receive, context.send)

    async def _run_route(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = caller_of(scope)
        token = PRINCIPAL.set(Principal(caller.actor, caller.roles))
        try:
            await self._inner(scope, receive, send)
        finally:
            PRINCIPAL.reset(token)

    def _request_id(self, headers: Headers) -> bytes:
        given = headers.get(b"x-request-id")
        if given and _VALID_REQUEST_ID.fullmatch(given):
            return given
        return b"%s-%x" % (self._id_prefix, next(self._counter))

    @cached_property
    def _routes(self) -> list[RouteContext]:
        return list(iter_route_contexts(self._app.routes))

    def _list_routes(self) -> Iterator[RouteContext]:
        """The probes come first, so that one does not load the deferred routes."""
        yield from self._probes
        yield from self._routes

    def _match_route(self, scope: Scope) -> RouteContext | None:
        found = (route for route in self._list_routes() if route.matches(scope)[0] == Match.FULL)
        return next(found, None)

    def _record(self, context: RequestContext, scope: Scope) -> None:
        """Count and log the request. The caller's path is logged only if it matched a route."""
        route, status = context.route or "(none)", context.status
        seconds = perf_counter() - context.started
        self._lifecycle.metrics.count_request(route, status, scope.get("model", ""), seconds)
        level = logging.DEBUG if status == 200 and route in _DEBUG_LOGGED_ROUTES else logging.INFO
        if log.isEnabledFor(level):
            fields = {
                "route": route,
                "path": context.route and _ROW_ID.sub(r"\1{id}", scope["path"]),
                "status": status,
                "code": scope.get("code"),
                "role": str(scope["caller"].role) if "caller" in scope else None,
                "seconds": round(seconds, 6),
            }
            log.log(level, "%s %s %s", scope["method"], route, status, extra={"fields": fields})


def _model(route: RouteContext | None, scope: Scope) -> str | None:
    """The model that the path names, as the route itself will read it."""
    if route is None or "/models/{name}" not in (route.path or ""):
        return None
    name: str = route.matches(scope)[1]["path_params"]["name"]
    return name


class RootPathMiddleware:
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
