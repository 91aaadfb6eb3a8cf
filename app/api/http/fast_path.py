"""The fast path: prediction requests served as plain ASGI.

FastAPI's routing and dependencies take longer than a small prediction. Each route here also exists
as a FastAPI route, which handles whatever the fast path declines: an invalid name, another query
parameter, a form, or a body whose length is undeclared or over the limit.
"""

import re
from asyncio import sleep
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, NamedTuple

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from app.api.auth.access import Headers
from app.api.dependencies import API, ROUTING_KEY
from app.api.prediction import JSON_LENGTH_HEADER, reply_headers, run_protocol
from app.api.services import Services
from app.registry.models import NAME
from app.serving.protocols import native, v1, v2
from app.serving.protocols.call import Call, Protocol
from app.serving.scheduling import EVENT_LOOP_BUDGET

Respond = Callable[[list[tuple[bytes, bytes]], bytes], Awaitable[None]]

_MAX_URL_LENGTH = 256
_NAME = NAME.strip("^$")
_QUERY = re.compile(f"(?:version=({_NAME}))?".encode())
_ROUTES: dict[str, tuple[str, Protocol[Any]]] = {
    API + "/models/{name}/predict": ("predict", native.predict),
    "/v1/models/{name}:predict": ("v1_predict", v1.predict),
    "/v2/models/{name}/infer": ("v2_infer", v2.infer),
    "/v2/models/{name}/versions/{selector}/infer": ("v2_infer", v2.infer),
}
_PATHS = {
    pattern: re.compile(pattern.format(name=f"(?P<name>{_NAME})", selector=f"(?P<version>{_NAME})"))
    for pattern in _ROUTES
}


class FastRoute(NamedTuple):
    pattern: str
    route: str
    protocol: Protocol[Any]
    model: str
    selector: str | None

    async def serve(
        self, services: Services, headers: Headers, scope: Scope, receive: Receive, respond: Respond
    ) -> None:
        predictors = services.predictors
        predictor = predictors.warm(self.model, self.selector) or await predictors.route(
            self.model, self.selector, headers.get(ROUTING_KEY)
        )
        declared = headers.get(JSON_LENGTH_HEADER)
        json_length = None if declared is None else declared.decode("latin-1")
        call = Call(
            predictor,
            await _read_body(receive),
            scope["caller"].role,
            json_length,
            EVENT_LOOP_BUDGET,
        )
        reply = await run_protocol(self.protocol, call, services, scope)
        await sleep(0)  # The rest of its batch is counted first, and then all are written in turn.
        await respond(reply_headers(reply), reply.body)
        services.traffic.drain_if_due()


def match_fast_route(scope: Scope, headers: Headers, max_bytes: int) -> FastRoute | None:
    """Return the fast route for a request, or None to leave the request to FastAPI.

    Checking Content-Length is enough, since the server delivers no more than that.
    """
    length = headers.get(b"content-length", b"")
    if scope["method"] != "POST" or b"transfer-encoding" in headers:
        return None
    if headers.get(b"content-type", b"").startswith(b"multipart/"):
        return None
    if not length.isdigit() or len(length) > 18 or int(length) > max_bytes:
        return None
    path, query = scope["path"].removeprefix(scope.get("root_path", "")), scope["query_string"]
    return _match(path, query) if len(path) + len(query) <= _MAX_URL_LENGTH else None


@lru_cache(maxsize=1024)
def _match(path: str, query: bytes) -> FastRoute | None:
    if not (version := _QUERY.fullmatch(query)):
        return None
    in_query = version[1].decode() if version[1] else None
    for pattern, expression in _PATHS.items():
        if found := expression.fullmatch(path):
            if (in_path := found.groupdict().get("version")) and in_query:
                return None
            return FastRoute(pattern, *_ROUTES[pattern], found["name"], in_path or in_query)
    return None


async def _read_body(receive: Receive) -> bytes:
    chunks = []
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
    raise ClientDisconnect
