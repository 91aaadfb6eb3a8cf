"""The ways in which a request names its data."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, WithJsonSchema, model_validator

from app.core.values import Input, Moment

MAX_DATASETS = 1_000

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


class LogSelection(Input):
    """Which of the model's logged predictions to read. Default: all."""

    since: Moment | None = None
    """The earliest time, in ISO 8601. A time with no zone is in UTC."""
    until: Moment | None = None
    """Rows from this time on are left out."""
    version: Annotated[int, Field(ge=1, le=2**53)] | str | None = None
    """Only the rows that this version answered: a number, an alias or `latest`."""


class CombinedData(Input):
    """Datasets and logged predictions as one table, with their columns matched by name."""

    datasets: list[str] = Field(default=[], max_length=MAX_DATASETS, fail_fast=True)
    """Their ids, in order."""
    log: LogSelection | None = None
    """This model's logged predictions, after the datasets. Their outcomes are the labels."""

    @model_validator(mode="after")
    def _names_each_source_once(self) -> Self:
        if not self.datasets and self.log is None:
            raise ValueError("name at least one dataset in `datasets`, or give `log`")
        if len(set(self.datasets)) < len(self.datasets):
            raise ValueError("`datasets` names a dataset twice, which would double its rows")
        return self


def _kind(data: object) -> str:
    fields = data if isinstance(data, dict) else getattr(data, "__dict__", {})
    if "datasets" in fields or "log" in fields:
        return "combined"
    return "stored" if "dataset" in fields else "inline"


Data = Annotated[
    Annotated[InlineData, Tag("inline")]
    | Annotated[StoredData, Tag("stored")]
    | Annotated[CombinedData, Tag("combined")],
    Discriminator(_kind),
]


def dataset_ids(data: Data | None) -> list[str]:
    if isinstance(data, CombinedData):
        return data.datasets
    return [data.dataset] if isinstance(data, StoredData) else []
