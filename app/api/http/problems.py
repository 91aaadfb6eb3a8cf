"""Errors as problem documents (RFC 9457)."""

from http import HTTPStatus
from typing import Any, Self

from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import Field

from app.core.errors import (
    ClassifydError,
    Conflict,
    Fault,
    Forbidden,
    Invalid,
    NotFound,
    TooLarge,
    Unavailable,
)
from app.core.values import Value

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


class Unauthorized(ClassifydError):
    """The request has no key, or one that is not known."""


STATUSES: dict[type[ClassifydError], int] = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    Invalid: 422,
    Unavailable: 503,
}


class Problem(Value):
    """What went wrong, and what to do about it."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    """Identifies the error, and stays the same in later releases."""
    detail: str
    """The cause and the remedy, for a person."""
    errors: list[Fault] = Field(default=[], exclude_if=lambda errors: not errors)
    """For invalid input, each error and its location."""

    @classmethod
    def of(cls, error: ClassifydError, status: int | None = None) -> Self:
        status = status or next((STATUSES[k] for k in STATUSES if isinstance(error, k)), 500)
        return cls(
            title=HTTPStatus(status).phrase,
            status=status,
            code=error.code,
            detail=error.detail,
            errors=error.errors,
        )

    @property
    def _headers(self) -> dict[str, str] | None:
        return None if self.code == "storage_misconfigured" else _HEADERS.get(self.status)

    def response(self) -> Response:
        return Response(self.model_dump_json(), self.status, self._headers, MEDIA_TYPE)

    def kserve_response(self) -> Response:
        """The KServe protocols have their own error format, and use 400 for invalid input."""
        status = HTTPStatus.BAD_REQUEST if self.status == STATUSES[Invalid] else self.status
        return JSONResponse({"error": self.detail}, status, self._headers)


def problem_responses(*errors: type[ClassifydError]) -> dict[int | str, dict[str, Any]]:
    """Describe the errors that a route raises, for its OpenAPI `responses`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {STATUSES[error]: {"description": error.__doc__, "content": content} for error in errors}
