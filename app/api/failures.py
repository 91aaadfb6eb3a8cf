"""Turns whatever a request raises into a problem document."""

import logging
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any
from uuid import uuid4

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from app.api.problems import Problem
from app.errors import ClassifydError, Fault, Invalid
from app.values import quoted

log = logging.getLogger(__name__)

METHODS = ("GET", "POST", "PUT", "DELETE")


async def _refused(_: Request, error: ClassifydError) -> Response:
    return Problem.of(error).response()


async def _bad_parameter(_: Request, error: RequestValidationError) -> Response:
    faults = [
        Fault(loc=one["loc"], message=one["msg"].removeprefix("Value error, "))
        for one in error.errors()
    ]
    place, name = faults[0].loc[0], faults[0].loc[-1]
    detail = f"The {place} parameter {quoted(name)}: {faults[0].message}"
    return Problem.of(Invalid("invalid_request", detail, faults)).response()


async def _not_routed(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    headers = dict(error.headers or {})
    if status == HTTPStatus.METHOD_NOT_ALLOWED:
        headers["Allow"] = ", ".join(method for method in METHODS if _answers(request, method))
    detail = f"{request.method} {quoted(request.scope['path'])}: {status.phrase}. See /docs."
    return Problem.of(ClassifydError(status.name.lower(), detail), status).response(headers)


def _answers(request: Request, method: str) -> bool:
    """Starlette's own `Allow` header knows only the first route that has the path."""
    scope = {**request.scope, "method": method}
    return any(route.matches(scope)[0] == Match.FULL for route in request.app.routes)


async def _abandoned(_: Request, error: ClientDisconnect) -> Response:
    return Problem.of(Invalid("invalid_request", "The body ended early.")).response()


async def _crashed(request: Request, error: Exception) -> Response:
    request_id = uuid4().hex
    log.error("The request %s failed with %s; its trace follows.", request_id, type(error).__name__)
    detail = f"Something failed unexpectedly. The server's log has more under {request_id}."
    return Problem.of(ClassifydError("internal_error", detail)).response(
        {"X-Request-Id": request_id}
    )


HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Coroutine[Any, Any, Response]]] = {
    ClassifydError: _refused,
    RequestValidationError: _bad_parameter,
    HTTPException: _not_routed,
    ClientDisconnect: _abandoned,
    Exception: _crashed,
}
