"""What happens to every request: it is named, admitted, answered, counted and logged."""

import logging
import re
from collections.abc import Awaitable
from functools import cached_property
from itertools import count
from secrets import token_hex
from time import perf_counter

from fastapi import FastAPI
from fastapi.routing import RouteContext, iter_route_contexts
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.access import Guard, Headers
from app.api.failures import failure
from app.api.permissions import PROBES
from app.api.services import Lifecycle
from app.api.shortcuts import shortcut_for
from app.api.unknown_parameters import unknown_parameters, warning_header
from app.logs import REQUEST_ID
from app.settings import Settings

log = logging.getLogger(__name__)

_CALLERS_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_ROUTINE = PROBES | {"predict", "project", "v1_predict", "v2_infer", "get_metrics"}


class Visit:
    """One request, as it is seen from outside."""

    __slots__ = ("_send", "headers", "id", "route", "started", "status")

    def __init__(self, request_id: bytes, send: Send) -> None:
        self.id, self._send, self.started = request_id, send, perf_counter()
        self.route: str | None = None
        self.status = 0
        self.headers = [(b"x-request-id", request_id)]
        """Added to the response, whichever layer sends it."""

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), *self.headers]
        return self._send(message)


class Front:
    """One layer and not four, since each would cost a small prediction a few percent."""

    def __init__(self, inner: ASGIApp, app: FastAPI, settings: Settings) -> None:
        self._inner, self._app, self._settings = inner, app, settings
        self._lifecycle: Lifecycle = app.state.lifecycle
        self._guard = Guard(settings)
        self._prefix, self._serials = token_hex(8).encode(), count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._inner(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        headers = dict(scope["headers"])
        visit = Visit(self._request_id(headers), send)
        named = REQUEST_ID.set(visit.id.decode())
        try:
            await self._dispatch(visit, headers, scope, receive)
        except Exception as error:
            if visit.status:
                raise  # Half sent: only the server can still tell the caller, by hanging up.
            await failure(scope, error)(scope, receive, visit.send)
        finally:
            self._record(visit, scope)
            REQUEST_ID.reset(named)

    def _dispatch(
        self, visit: Visit, headers: Headers, scope: Scope, receive: Receive
    ) -> Awaitable[None]:
        if shortcut := shortcut_for(scope, headers, self._settings.max_predict_bytes):
            visit.route = shortcut.route
            scope["caller"] = self._guard.admit(scope, headers, visit.route)
            return shortcut.serve(self._lifecycle.start(), headers, scope, receive, visit.send)
        route = self._route_of(scope)
        visit.route = (route.name or "(unnamed)") if route else None
        scope["caller"] = self._guard.admit(scope, headers, visit.route)
        if route and (query := scope["query_string"]):
            scope["warnings"] = unknown_parameters(route, query)
            visit.headers += map(warning_header, scope["warnings"])
        return self._inner(scope, receive, visit.send)

    def _request_id(self, headers: Headers) -> bytes:
        given = headers.get(b"x-request-id")
        if given and _CALLERS_ID.fullmatch(given):
            return given
        return b"%s-%x" % (self._prefix, next(self._serials))

    @cached_property
    def _routes(self) -> list[RouteContext]:
        return list(iter_route_contexts(self._app.routes))

    def _route_of(self, scope: Scope) -> RouteContext | None:
        found = (route for route in self._routes if route.matches(scope)[0] == Match.FULL)
        return next(found, None)

    def _record(self, visit: Visit, scope: Scope) -> None:
        """Of what the caller wrote, only the path of a route that exists is kept."""
        route, status, seconds = (
            visit.route or "(none)",
            visit.status,
            perf_counter() - visit.started,
        )
        self._lifecycle.metrics.count_request(route, status, scope.get("model", ""), seconds)
        level = logging.DEBUG if status == 200 and route in _ROUTINE else logging.INFO
        if log.isEnabledFor(level):
            fields = {
                "route": route,
                "path": visit.route and scope["path"],
                "status": status,
                "code": scope.get("code"),
                "role": str(scope["caller"].role) if "caller" in scope else None,
                "seconds": round(seconds, 6),
            }
            log.log(level, "%s %s %s", scope["method"], route, status, extra={"fields": fields})
