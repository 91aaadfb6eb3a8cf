"""Split a table's new rows by where they came from, and by month.

One faulty month among six is under a fifth of the rows, and would pass a check of them all.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from app.compute.arrays import Floats, Ints
from app.core.values import as_text, quoted
from app.evaluation.new_rows import read_times
from app.evaluation.pairing import Keys
from app.tables.reader import TableReader
from app.tables.table import Column

MAX_PERIODS = 12
MAX_SNAPSHOTS = 60
MIN_SHARE_OF_LARGEST = 0.25
"""A smaller month, such as the first days of the next one, counts with the month before it."""


@dataclass(frozen=True)
class PeriodRows:
    name: str
    """As a message calls it."""
    rows: Ints
    """Positions in the table, ascending."""


@dataclass(frozen=True)
class SourceRows:
    """The new rows of one dataset, of the log or of the request itself."""

    name: str
    dataset: str | None
    periods: list[PeriodRows]
    """At least one, oldest first."""


def split_rows(reader: TableReader, rows: Ints, keys: Keys) -> list[SourceRows]:
    """Times that are numbers have no months. In a panel, each of them is a period."""
    sources, time, found = reader.table.sources, keys.time, []
    named = [(quoted(each.name) if each.name else "the file", each.id) for each in sources.datasets]
    starts = np.searchsorted(sources.locate(rows), range(len(named)), side="right")
    last = ("the log" if sources.log else "the data"), None
    for (name, dataset), own in zip([*named, last], np.split(rows, starts), strict=True):
        if not len(own):
            continue
        periods = [PeriodRows(name, own)]
        if time is not None and (time.type == "date" or keys.group):
            periods = _split_by_time(name, own, time, times_of(reader, own, time)) or periods
        found.append(SourceRows(name, dataset, periods))
    return found


def times_of(reader: TableReader, rows: Ints, time: Column) -> Floats:
    """`rows` must be among those that `reader` reads."""
    chunks = reader.select(rows).read(None, [time.name])
    return np.concatenate(list(chunks.map(partial(read_times, time))))


def _split_by_time(source: str, rows: Ints, time: Column, times: Floats) -> list[PeriodRows]:
    """Empty if there are not several periods. Rows without a time count with the oldest."""
    if not np.isfinite(times).any():
        return []
    times = np.nan_to_num(times, nan=np.nanmin(times))
    keys = np.floor(times).astype("M8[D]").astype("M8[M]") if time.type == "date" else times
    values, counts = np.unique(keys, return_counts=True)
    starts = values[counts >= MIN_SHARE_OF_LARGEST * counts.max()][-MAX_PERIODS:]
    if len(starts) < 2 or (time.type != "date" and len(values) > MAX_SNAPSHOTS):
        return []
    periods = np.searchsorted(starts[1:], keys, side="right")
    names = [
        str(start) if time.type == "date" else f"{quoted(time.name)} {as_text(float(start))}"
        for start in starts
    ]
    if values[0] < starts[0]:
        names[0] += " and before"
    return [PeriodRows(f"{source}, {name}", rows[periods == at]) for at, name in enumerate(names)]
