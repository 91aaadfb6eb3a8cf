"""The ways in which a request names its data."""

from operator import not_
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, WithJsonSchema, model_validator

from app.core.values import Day, Input, Moment

MAX_DATASETS = 1_000
MAX_QUERY_LENGTH = 100_000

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


Query = Annotated[str, Field(min_length=1, max_length=MAX_QUERY_LENGTH, pattern=r"^[^\x00]*$")]


class QueryData(Input):
    """The rows that one read-only query gives."""

    connection: str
    """A name from `GET /connections`."""
    query: Query
    as_of: Day | None = Field(default=None, exclude_if=not_)
    """The date that `:as_of` stands for in the query. A schedule supplies it."""

    @property
    def name(self) -> str:
        """For the dataset or the job that reads it. It is no secret, as the query may be."""
        return f"query on {self.connection}" + (f" as of {self.as_of}" if self.as_of else "")


class LocationData(Input):
    """The files, or the Delta table, at a place that the service may read."""

    location: Annotated[str, Field(max_length=2_000)]
    """A path or an s3:// URL. It may hold a glob."""
    as_of: Day | None = Field(default=None, exclude_if=not_)
    """The date that `:as_of` stands for in the location. A schedule supplies it."""

    @property
    def name(self) -> str:
        return self.location.replace(":as_of", str(self.as_of)) if self.as_of else self.location


class OutputTable(Input):
    """The table of a database to which scores are written."""

    connection: str
    table: str
    """One that the connection lists under `write`. It is made if it does not exist."""
    key: Annotated[list[str], Field(min_length=1, max_length=16)] | None = Field(
        default=None, exclude_if=not_
    )
    """The columns by which a row replaces an earlier one. Default: its id and its time."""


def _fields(data: object) -> dict[str, Any]:
    return data if isinstance(data, dict) else getattr(data, "__dict__", {})


def _external_kind(data: object) -> str:
    return "location" if "location" in _fields(data) else "query"


def _kind(data: object) -> str:
    fields = _fields(data)
    if fields.keys() & {"connection", "query", "location"}:
        return _external_kind(data)
    if "datasets" in fields or "log" in fields:
        return "combined"
    return "stored" if "dataset" in fields else "inline"


Data = Annotated[
    Annotated[InlineData, Tag("inline")]
    | Annotated[StoredData, Tag("stored")]
    | Annotated[CombinedData, Tag("combined")]
    | Annotated[QueryData, Tag("query")]
    | Annotated[LocationData, Tag("location")],
    Discriminator(_kind),
]
ExternalData = Annotated[
    Annotated[QueryData, Tag("query")] | Annotated[LocationData, Tag("location")],
    Discriminator(_external_kind),
]
"""Rows that the service fetches, and then reads as it would an uploaded file."""


def dataset_ids(data: Data | None) -> list[str]:
    if isinstance(data, CombinedData):
        return data.datasets
    return [data.dataset] if isinstance(data, StoredData) else []


def external_data(data: Data | None) -> QueryData | LocationData | None:
    return data if isinstance(data, QueryData | LocationData) else None
