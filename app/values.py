"""The base of the typed values that cross layers, and the scalars that tables hold."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

Label = bool | int | str
Cell = bool | int | float | str | None
ColumnType = Literal["numeric", "categorical", "date", "text", "vector"]
DateOrder = Literal["day_first", "month_first"]
PercentScale = Literal["percent", "fraction"]


class Value(BaseModel):
    """Immutable, and intolerant of unknown fields and of numbers that JSON cannot hold."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


class Input(Value):
    """A value written by a user: nothing is coerced."""

    model_config = ConfigDict(strict=True)


def _refuse_number(given: object) -> object:
    """Pydantic would read 20260301 as seconds since 1970."""
    if re.fullmatch(r"[-+]?[\d.]+", str(given)):
        raise ValueError("write a date as 2026-03-01, or a time as 2026-03-01T09:30:00Z")
    return given


def _in_utc_by_default(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[
    datetime,
    Field(strict=False),
    BeforeValidator(_refuse_number),
    AfterValidator(_in_utc_by_default),
]
"""A date or a time that a user wrote."""


def as_text(cell: bool | int | float | str) -> str:
    """The text by which a category or class is matched: `1`, `1.0` and `"1"` are all "1"."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def quoted(value: object, width: int = 80) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= width else f"{text[: width - 1]}…"


def listed(values: Iterable[object], most: int = 10) -> str:
    """Users' values, few enough for a message."""
    rest = iter(values)
    shown = ", ".join(map(quoted, islice(rest, most)))
    more = sum(1 for _ in rest)
    return f"{shown} and {more:,} more" if more else shown
