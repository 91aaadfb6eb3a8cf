"""A typed table in partitions, wherever they are kept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from app.compute.arrays import Ints
from app.core.notices import Notice
from app.core.values import ColumnType, DateOrder, PercentScale, Value
from app.pipeline.cells import USUAL_MISSING

if TYPE_CHECKING:
    import pyarrow as pa

PARTITION_BYTES = 32 << 20
INPUT_ROWS = "\x1finput rows"
"""The name of a column that is not among a table's `columns`: see `Table.has_input_rows`."""


class Column(Value):
    """What a column holds. Its Arrow type follows from `type`, and a missing cell is null.

    `numeric` is int64 (plain integers) or finite float64; `date` is a timestamp in microseconds,
    in UTC with no zone; `categorical` is string, a dictionary of strings, or bool; `text` is
    string; `vector` is string, each cell a JSON array.
    """

    name: str
    type: ColumnType
    spellings: dict[str, str] | None = None
    """For a file's column of a few numbers or dates that are not plain integers: how the file
    wrote each, keyed by its text as a category. Labels come back as they were written."""
    bounds: tuple[float, float] | None = None
    """The least and the greatest number of a file's column."""
    unit: str | None = None
    percent_scale: PercentScale | None = None
    date_order: DateOrder | None = None
    is_boolean: bool = False
    accepts_strings: bool = False
    """True for numbers that a client sends as JSON strings."""
    is_empty: bool = False
    """True if the column is known to have no value."""
    is_identifier: bool = False
    """True if it is known to identify rows, even though its values may repeat."""
    follows_time: bool = False
    """True if it is known only to move on with the time, in whatever order the rows are."""
    levels: list[str] = []
    """A column's categories, where they are few and known."""
    markers: dict[str, int] = {}
    """The cells that were read as missing with no `missing_values` to say so, and their counts."""


class DatasetSource(Value):
    """A dataset that went into a table."""

    id: str
    name: str
    checksum: str
    rows: int


class SuspectSpan(Value):
    """Logged rows that a gate found suspect. `append` leaves them out until they change."""

    since: datetime
    until: datetime
    found_at: datetime


class LogSource(Value):
    """The part of a model's prediction log that went into a table."""

    since: datetime | None
    until: datetime | None
    version: int | None
    rows: int
    left_out: list[SuspectSpan] = []


class Sources(Value):
    """The stored data in a table. Inline rows and a file that is sent with a request have none."""

    datasets: list[DatasetSource] = []
    log: LogSource | None = None

    def locate(self, rows: Ints) -> Ints:
        """For rows of the table, their dataset's position. The log comes after the last."""
        return np.searchsorted(np.cumsum([each.rows for each in self.datasets]), rows, "right")


@dataclass(frozen=True)
class Partition:
    rows: int
    load: Callable[[Sequence[str]], "pa.Table"]
    """Reads the named columns, in that order. May be sent to another process."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    partitions: Sequence[Partition]
    checksum: str
    """Identifies the content: `sha256:` and a hex digest."""
    from_file: bool = False
    """People type files, so there `Yes` beside `yes` is a slip and not a second class."""
    missing_values: Sequence[str] = USUAL_MISSING
    given_options: Sequence[str] = ()
    """The read options that were given and can change what a cell means."""
    needed_options: Mapping[str, str] = field(default_factory=dict)
    """Those without which the file would have been read otherwise, with their values."""
    warnings: Sequence[Notice] = ()
    """From reading the table."""
    sources: Sources = field(default_factory=Sources)
    may_omit_nulls: bool = False
    """See `Layout.may_omit_nulls`."""
    has_input_rows: bool = False
    """True if empty rows of the file were left out. The partitions then also hold `INPUT_ROWS`,
    each row's position in the file."""

    @property
    def rows(self) -> int:
        return sum(partition.rows for partition in self.partitions)
