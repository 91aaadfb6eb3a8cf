"""The base of the typed values that cross layers, and the scalars that tables hold."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal

from pydantic import BaseModel, ConfigDict

Label = bool | int | str
Cell = bool | int | float | str | None
ColumnType = Literal["numeric", "categorical", "date", "text", "vector"]
DateOrder = Literal["day_first", "month_first"]
PercentScale = Literal["percent", "fraction"]


class Value(BaseModel):
    """Immutable, and intolerant of unknown fields and of numbers that JSON cannot hold."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class Input(Value):
    """A value written by a user: nothing is coerced."""

    model_config = ConfigDict(strict=True)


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
