"""Every failure as a problem document (RFC 9457)."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Self

from fastapi import Response
from pydantic import Field

from app.errors import ClassifydError, Conflict, Fault, Invalid, NotFound, TooLarge, Unavailable
from app.values import Value

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = 5


class Forbidden(ClassifydError):
    """The caller may not do this."""


STATUSES: dict[type[ClassifydError], int] = {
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
    """Stable: branch on this."""
    detail: str
    """The cause and the remedy, for a person."""
    errors: list[Fault] = Field(default=[], exclude_if=lambda errors: not errors)
    """For invalid input, where each fault is."""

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

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        response = Response(self.model_dump_json(), self.status, headers, MEDIA_TYPE)
        if self.status == HTTPStatus.SERVICE_UNAVAILABLE:
            response.headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
        return response


def problems(*errors: type[ClassifydError]) -> dict[int | str, dict[str, Any]]:
    """The errors that a route raises, for its `responses`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {STATUSES[error]: {"description": error.__doc__, "content": content} for error in errors}
