"""Exception handlers. An error becomes a problem document, a KServe error or an HTML page."""

import logging
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import Scope

from app.api.auth.login_page import is_browser, login_page, takes_keys
from app.api.dependencies import API, KSERVE
from app.api.http.problems import Problem
from app.core.errors import ClassifydError, Fault, Invalid
from app.core.logs import REQUEST_ID
from app.core.values import quoted

log = logging.getLogger(__name__)

METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")
KEY_REFUSALS = ("key_required", "unknown_key")


def error_response(scope: Scope, error: Exception) -> Response:
    request = Request(scope)
    problem = _problem(request, error)
    scope["code"] = problem.code
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    if problem.code in KEY_REFUSALS and is_browser(request) and takes_keys(request):
        return login_page(request, f"{path}?{scope['query_string'].decode('latin-1')}".rstrip("?"))
    if f"{path}/".startswith(KSERVE):
        response = problem.kserve_response()
    elif is_browser(request) and not path.startswith(API):
        request.app.load_routes()  # The console comes with them.
        response = request.app.state.problem_page(request, problem)
    else:
        response = problem.response()
    if problem.status == HTTPStatus.METHOD_NOT_ALLOWED:
        # Starlette's own `Allow` header lists only the first route that has the path.
        allowed = (method for method in METHODS if has_route(request, method, scope["path"]))
        response.headers["Allow"] = ", ".join(allowed)
    return response


def _problem(request: Request, error: Exception) -> Problem:
    match error:
        case ClassifydError():
            return Problem.of(error)
        case RequestValidationError():
            return Problem.of(_bad_parameter(error))
        case ClientDisconnect():
            return Problem.of(Invalid("invalid_request", "The body ended early."))
        case HTTPException():
            status, path = HTTPStatus(error.status_code), quoted(request.scope["path"])
            detail = f"{request.method} {path}: {status.phrase}. See /docs."
            return Problem.of(ClassifydError(status.name.lower(), detail), status)
    log.error("The request %s failed unexpectedly.", REQUEST_ID.get(), exc_info=error)
    detail = f"Something failed unexpectedly. The server's log has more under {REQUEST_ID.get()}."
    return Problem.of(ClassifydError("internal_error", detail))


def _bad_parameter(error: RequestValidationError) -> Invalid:
    faults = [
        Fault(loc=one["loc"], message=one["msg"].removeprefix("Value error, "))
        for one in error.errors()
    ]
    place, name = faults[0].loc[0], faults[0].loc[-1]
    detail = f"The {place} parameter {quoted(name)}: {faults[0].message}"
    return Invalid("invalid_request", detail, faults)


def has_route(request: Request, method: str, path: str) -> bool:
    scope = {**request.scope, "method": method, "path": path}
    return any(route.matches(scope)[0] == Match.FULL for route in request.app.routes)


async def _handle(request: Request, error: Exception) -> Response:
    return error_response(request.scope, error)


HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Coroutine[Any, Any, Response]]] = {
    ClassifydError: _handle,
    RequestValidationError: _handle,
    HTTPException: _handle,
}
"""Any other exception propagates to the request middleware, which answers 500."""
