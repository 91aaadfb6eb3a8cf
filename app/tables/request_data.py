"""The two ways in which a request names its data."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag, WithJsonSchema

from app.values import Input

_CELL = {"type": ["number", "string", "boolean", "null"]}
_ROW = {
    "anyOf": [{"type": "array", "items": _CELL}, {"type": "object", "additionalProperties": _CELL}]
}

# Cells are checked where their column is known, so that a fault can be named by row and column.
Row = Annotated[Any, WithJsonSchema(_ROW)]
_Label = Annotated[Any, WithJsonSchema({"type": ["string", "integer", "boolean", "null"]})]


class InlineData(Input):
    """A table in the request itself."""

    columns: Annotated[list[str], Field(fail_fast=True)] | None = None
    """The names of the values in each array. Default: `x1`, `x2`, and so on."""
    rows: list[Row] = Field(min_length=1)
    """All arrays or all objects. A missing value is null."""
    labels: list[_Label] | None = None
    """One per row, in place of a `target` column: all strings, all integers or all booleans."""


class StoredData(Input):
    """A table uploaded earlier."""

    dataset: str


def _kind(data: object) -> str:
    named = isinstance(data, StoredData) or (isinstance(data, dict) and "dataset" in data)
    return "stored" if named else "inline"


Data = Annotated[
    Annotated[InlineData, Tag("inline")] | Annotated[StoredData, Tag("stored")],
    Discriminator(_kind),
]
