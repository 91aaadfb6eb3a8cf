"""The errors that a caller can act on. Clients branch on `code`, so a code never changes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import not_
from typing import Any, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic_core import ErrorDetails, from_json

MAX_FAULTS = 20
MAX_KEY_LENGTH = 1_000
MAX_LISTED_ERRORS = 2_000
"""Pydantic lists all errors or none, and a list of a million would stall the process."""

Shape = TypeVar("Shape", bound=BaseModel)
Location = tuple[str | int, ...]


class Choice(BaseModel):
    """One way to settle a fault: what to add when the request is sent again."""

    label: str = Field(examples=["3 April 2025: the day comes first"])
    read_options: dict[str, Any] = Field(
        default={},
        description="Options with which to read the file.",
        examples=[{"date_format": "%d/%m/%Y"}],
    )
    fields: dict[str, Any] = Field(default={}, description="Other fields of the request.")


class Fault(BaseModel):
    """One thing wrong with the input, and where it is."""

    loc: list[str | int] = Field(examples=[["rows", 3, "age"]])
    message: str
    choices: list[Choice] = Field(
        default=[], description="The ways to read an ambiguous input.", exclude_if=not_
    )

    @field_validator("loc")
    @classmethod
    def _shorten_keys(cls, loc: list[str | int]) -> list[str | int]:
        """An unknown key can be as long as the body."""
        return [step[:MAX_KEY_LENGTH] if isinstance(step, str) else step for step in loc]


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
    def at(
        cls, loc: Sequence[str | int], code: str, detail: str, choices: Iterable[Choice] = ()
    ) -> Self:
        return cls(code, detail, [Fault(loc=list(loc), message=detail, choices=list(choices))])

    @classmethod
    def asking(cls, option: str, code: str, detail: str, values: Mapping[str, object]) -> Self:
        """An ambiguity that one read option settles. `values` has its possible values, by label."""
        choices = (Choice(label=label, read_options={option: values[label]}) for label in values)
        return cls.at([option], code, detail, choices)

    @classmethod
    def from_validation(
        cls, error: ValidationError, given: object, within: Sequence[str | int] = ()
    ) -> Self:
        """`given` is what was validated, as JSON text or as Python objects."""
        if (count := error.error_count()) > MAX_LISTED_ERRORS:
            detail = f"The body has {count:,} unknown or invalid fields. Check its shape."
            return cls("invalid_request", detail)
        found = error.errors(include_url=False, include_context=False)[:MAX_FAULTS]
        if isinstance(given, str | bytes) and any(len(one["loc"]) > 1 for one in found):
            given = from_json(given)
        faults = [
            Fault(
                loc=[*within, *_location(one, given)],
                message=one["msg"].removeprefix("Value error, "),
            )
            for one in found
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
    """The request conflicts with the registry's current state."""


class Unavailable(ClassifydError):
    """The request is valid, but the service cannot answer it now."""


class NeedsOperator(Unavailable):
    """Trying again will not help until an operator mends the service, so a job fails at once."""


def validate_json(shape: type[Shape], text: bytes) -> Shape:
    """Parse and validate JSON that a caller wrote, or raise `Invalid`."""
    try:
        return shape.model_validate_json(text)
    except ValidationError as error:
        raise Invalid.from_validation(error, text) from None


def _location(error: ErrorDetails, document: object) -> Location:
    """The error's location, without the labels that Pydantic adds for the members of a union.

    A label cannot be told from a key by its text. So the location is taken to be those of its
    steps that lead, in the document, to the value that Pydantic rejected.
    """
    loc = error["loc"]
    if len(loc) < 2:
        return loc
    # A missing field is reported with the object that lacks it.
    steps, absent = (loc[:-1], loc[-1:]) if error["type"] == "missing" else (loc, ())
    paths = list(_paths(document, steps))
    matching = (path for path, value in paths if value == error["input"])
    return next(matching, paths[0][0]) + absent


def _paths(value: Any, steps: Location) -> Iterator[tuple[Location, object]]:
    """Each path into `value` that uses some of `steps` in order, with the value at its end.

    Paths that take a step come before those that skip it.
    """
    for position, step in enumerate(steps):
        is_index = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if is_index or (isinstance(value, dict) and step in value):
            for path, end in _paths(value[step], steps[position + 1 :]):
                yield (step, *path), end
    yield (), value
