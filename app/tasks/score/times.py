"""When each row of a scored table, or of a file of outcomes, was true."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from app.compute.arrays import Ints
from app.core.errors import Invalid
from app.core.values import quoted
from app.pipeline import dates
from app.pipeline.row_keys import EARLIEST, LATEST, row_time
from app.pipeline.schema import Feature, Schema
from app.tables import casts
from app.tables.files.formats.header import find_columns, match_columns
from app.tasks.specs import FileScoring

NO_TIME = int(np.iinfo(np.int64).min)
"""For a row that takes the time at which it is served."""


def find_time_column(asked: str | None, schema: Schema, names: Sequence[str]) -> Feature | None:
    """The column that was asked for or else the model's, under the name that the table gives it."""
    own = schema.time if schema.has_dated_rows else None
    if asked is not None:
        (at,) = find_columns([asked], names, "named as `time_column`")
    elif own is None or (found := match_columns([own.name], names)[own.name]) is None:
        return None
    else:
        at = found
    known = (
        f
        for f in [*filter(None, [own]), *schema.features]
        if f.name.casefold() == names[at].casefold()
    )
    feature = next(known, None)
    if feature and feature is not own and feature.used and feature.type != "date":
        detail = (
            f"`time_column` must hold dates, and the model reads {quoted(asked)} as {feature.type}."
        )
        raise Invalid.at(["time_column"], "invalid_request", detail)
    return Feature(name=names[at], type="date", date_order=feature.date_order if feature else None)


def read_times(cells: pa.ChunkedArray) -> tuple[Ints, dict[int, str]]:
    """Microseconds since the epoch or `NO_TIME`, and by row why a cell is no date."""
    if pa.types.is_timestamp(cells.type):
        times, faults = cells.cast(pa.int64()).fill_null(NO_TIME).to_numpy(), dict[int, str]()
    else:
        days, faults = casts.parse_numbers(cells, "date")
        times = np.nan_to_num(np.rint(days * dates.MICROSECONDS_PER_DAY), nan=NO_TIME).astype(
            np.int64
        )
    return np.where(times == NO_TIME, NO_TIME, times.clip(EARLIEST, LATEST)), faults


@dataclass(frozen=True)
class TimeReader:
    """Gives each row the time in its own `column`, or else the `default`."""

    column: Feature | None = None
    default: int = NO_TIME

    @classmethod
    def of(cls, form: FileScoring, schema: Schema, names: Sequence[str]) -> Self:
        default = NO_TIME if form.time is None else row_time(form.time.isoformat())
        return cls(find_time_column(form.time_column, schema, names), default)

    def __call__(self, values: pa.Table) -> tuple[Ints, dict[int, str]]:
        times, faults = np.full(len(values), NO_TIME), dict[int, str]()
        if self.column is not None:
            (at,) = find_columns([self.column.name], values.column_names, "of times")
            times, faults = read_times(values.column(at))
            faults = {row: f"column {quoted(self.column.name)}: {x}" for row, x in faults.items()}
        return np.where(times == NO_TIME, self.default, times), faults
