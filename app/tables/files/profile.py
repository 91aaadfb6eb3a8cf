"""What a converted file holds, and how it was read."""

from operator import not_
from typing import Literal

from pydantic import Field

from app.core.notices import Notice
from app.core.values import ColumnType, DateOrder, PercentScale, Value
from app.pipeline.cells import USUAL_MISSING
from app.tables.files.options import Decimal

MAX_LEVELS = 100
MAX_DISTINCT = 25

Format = Literal["csv", "parquet", "jsonl", "json", "xlsx", "arff"]


class Layout(Value):
    """How a file was read. What does not apply to its format is null."""

    format: Format
    gzipped: bool = False
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    sheet: str | None = None

    @property
    def may_omit_nulls(self) -> bool:
        """Many writers of JSON leave out a null's key, so a column with no value is not there."""
        return self.format in ("json", "jsonl")


class ColumnProfile(Value):
    """A column's type and a summary of its cells."""

    name: str
    type: ColumnType
    missing: int
    minimum: int | float | str | None = None
    """Of numbers, or of dates in ISO 8601."""
    maximum: int | float | str | None = None
    levels: dict[str, int] | None = None
    """The rows in each category, commonest first. Null past 100 categories."""
    distinct: list[int | float] | None = Field(default=None, exclude_if=not_)
    """The numbers in a column of up to 25 different ones, which may be classes."""
    decimal: Decimal | None = None
    """The decimal mark, where the numbers were not written plainly."""
    unit: str | None = None
    """The currency or percent sign that was taken off the numbers."""
    percent_scale: PercentScale | None = None
    """For percentages: 12% is held as 12 under `percent`, and as 0.12 under `fraction`."""
    date_order: DateOrder | None = None
    """How dates such as 03/04/2025 were read, where there were any."""


class FileProfile(Value):
    """What was found in a table's files."""

    rows: int
    checksum: str
    """Of the names, types and values: the same however the table was saved."""
    columns: list[ColumnProfile]
    layout: Layout
    """Of the first file, where there are several."""
    warnings: list[Notice]


class Profile(FileProfile):
    """A table that was read from files, and how it was cut."""

    partition_rows: list[int]
    spellings: dict[str, dict[str, str]]
    """By column: see `Column.spellings`."""
    interpretations: list[str] = []
    """See `ReadOptions.interpretations`."""
    missing_values: list[str] = list(USUAL_MISSING)
    needed_options: dict[str, str] = {}
    """See `Table.needed_options`."""
    markers: dict[str, dict[str, int]] = {}
    """By column: see `Column.markers`. Columns of strings are stored with these cells in place,
    since a model may have a level such as NA."""
    has_input_rows: bool = False
    """See `Table.has_input_rows`."""
