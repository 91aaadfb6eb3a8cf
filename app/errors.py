"""Every failure that a caller can act on. A `code` is a promise: clients branch on it."""

import re
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, Field, ValidationError

MAX_FAULTS = 20

_UNION_MEMBER = re.compile(r"constrained-\w+$|(literal|dict|list)\[.*\]$")
"""Pydantic puts these in a location, where the user wrote no such key."""


class Fault(BaseModel):
    """One thing wrong with the input, and where it is."""

    loc: list[str | int] = Field(examples=[["rows", 3, "age"]])
    message: str


class ClassifydError(Exception):
    """A stable `code`, and a `detail` that names the cause and the remedy."""

    def __init__(self, code: str, detail: str, errors: Sequence[Fault] = ()) -> None:
        self.code = code
        self.detail = detail
        self.errors = list(errors[:MAX_FAULTS])
        super().__init__(code, detail, self.errors)

    def __str__(self) -> str:
        return self.detail


class Invalid(ClassifydError):
    """The input cannot be used as it is."""

    @classmethod
    def at(cls, loc: Sequence[str | int], code: str, detail: str) -> Self:
        return cls(code, detail, [Fault(loc=list(loc), message=detail)])

    @classmethod
    def from_validation(cls, error: ValidationError, within: Sequence[str | int] = ()) -> Self:
        found = error.errors(include_url=False, include_context=False, include_input=False)
        faults = [
            Fault(
                loc=[*within, *(key for key in one["loc"] if not _UNION_MEMBER.match(str(key)))],
                message=one["msg"].removeprefix("Value error, "),
            )
            for one in found[:MAX_FAULTS]
        ]
        place = ".".join(map(str, faults[0].loc)) or "The body"
        return cls("invalid_request", f"{place}: {faults[0].message}", faults)


class TooLarge(ClassifydError):
    """The input is past a limit."""


class Forbidden(ClassifydError):
    """The caller may not do this."""


class NotFound(ClassifydError):
    """What the request names does not exist."""


class Conflict(ClassifydError):
    """The request contradicts the registry's present state."""


class Unavailable(ClassifydError):
    """The request is sound, but the service cannot answer it now."""
