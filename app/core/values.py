"""The base of the typed values that cross layers, and the scalars that tables hold."""

import ast
import inspect
import re
import sys
from collections.abc import Iterable
from datetime import UTC, date, datetime
from functools import cache
from itertools import islice, pairwise
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
)
from pydantic_core import CoreSchema

from app.core.ast_guard import ast_guard

Label = bool | int | str
Cell = bool | int | float | str | None
ColumnType = Literal["numeric", "categorical", "date", "text", "vector"]
DateOrder = Literal["day_first", "month_first"]
PercentScale = Literal["percent", "fraction"]


class Value(BaseModel):
    """Immutable, and intolerant of unknown fields and of numbers that JSON cannot hold."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler, /
    ) -> dict[str, Any]:
        """Describe each field by its docstring. Pydantic's own option for this would read the
        source at import, which slows the launch."""
        generated = handler(schema)
        properties = handler.resolve_ref_schema(generated).get("properties", {})
        for name, field in cls.model_fields.items():
            if (text := field_docstring(cls, name)) and (key := field.alias or name) in properties:
                properties[key].setdefault("description", text)
        return generated


def field_docstring(model: type[BaseModel], name: str) -> str | None:
    owner = next(each for each in model.__mro__ if name in inspect.get_annotations(each))
    return _read_docstrings(owner.__module__).get((owner.__name__.partition("[")[0], name))


@cache
def _read_docstrings(module: str) -> dict[tuple[str, str], str]:
    """By class and attribute."""
    source, found = inspect.getsource(sys.modules[module]), {}
    with ast_guard():
        tree = ast.parse(source)
    for node in ast.walk(tree):
        for pair in pairwise(node.body) if isinstance(node, ast.ClassDef) else ():
            match node, *pair:
                case (
                    ast.ClassDef(owner),
                    ast.AnnAssign(ast.Name(name)),
                    ast.Expr(ast.Constant(str(text))),
                ):
                    found[owner, name] = inspect.cleandoc(text)
    return found


class Input(Value):
    """A value written by a user: nothing is coerced."""

    model_config = ConfigDict(strict=True)


def _refuse_far_year(day: date) -> date:
    """Python's dates end at the years 1 and 9999, so a time zone or a next run would overflow."""
    if not 1000 <= day.year <= 9000:
        raise ValueError("the year must be from 1000 to 9000")
    return day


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
Day = Annotated[
    date, Field(strict=False), BeforeValidator(_refuse_number), AfterValidator(_refuse_far_year)
]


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
