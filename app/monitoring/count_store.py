"""Counts in the database: one row for each version and hour, and later for each day.

Every change to a model's counts first locks the model's row, as changes to the registry do.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    bindparam,
    delete,
    func,
    insert,
    select,
    tuple_,
    update,
)

from app.compute.arrays import Floats, Ints
from app.monitoring.counts import Counts
from app.registry.models import begin_change
from app.registry.monitoring import Monitoring
from app.storage.database import Database
from app.storage.schema import counts, models, versions

HOUR = 3600
DAY = 24 * HOUR
HOURS_KEPT_SECONDS = 8 * DAY
"""Longer than the monitor's default span, which is therefore exact to the hour."""
MERGES_PER_SWEEP = 200
RECENT_SLOTS = 1_000


class Slot(NamedTuple):
    """A version, and a UTC hour or day of its rows' times, as seconds since the epoch."""

    model: str
    version: int
    start: int
    seconds: int = HOUR
    job: str = ""
    """A scored file's counts are kept apart, so that they can be deleted."""

    @classmethod
    def at(cls, model: str, version: int, time: float) -> "Slot":
        return cls(model, version, int(time // HOUR) * HOUR)


_TAKE_SLOT = (
    delete(counts).filter_by(**{name: bindparam(name) for name in Slot._fields}).returning(counts)
)


def slot_of(time: float, served_at: float) -> tuple[int, int]:
    """The start and the length of the slot for a row: its hour or, if it is old, its day."""
    seconds = HOUR if time >= first_whole_hour(served_at) else DAY
    return int(time // seconds) * seconds, seconds


def split_by_slot(times: Ints, served_at: float) -> dict[tuple[int, int], Ints]:
    """The positions of the rows in each slot, given their times in microseconds."""
    hours = times // (HOUR * 1_000_000) * HOUR
    starts = np.where(hours >= first_whole_hour(served_at), hours, hours // DAY * DAY)
    order = np.argsort(starts, kind="stable")
    distinct, firsts = np.unique(starts[order], return_index=True)
    slots = (slot_of(start, served_at) for start in distinct.tolist())
    return dict(zip(slots, np.split(order, firsts[1:]), strict=False))


@dataclass(frozen=True)
class Totals:
    """What is stored for one slot."""

    rows: int = 0
    vector: Floats | None = None
    """The flattened `Counts` of those rows."""
    uncounted: int = 0
    """Rows that were served, but dropped before they were counted."""
    unlogged: int = 0
    served_at: float = 0
    """When the last of all those rows was served."""

    @classmethod
    def of(cls, found: Counts, served_at: float) -> "Totals":
        return cls(found.rows, found.flatten(), served_at=served_at)

    def __add__(self, other: "Totals") -> "Totals":
        if self.vector is None or other.vector is None:
            vector = other.vector if self.vector is None else self.vector
        else:
            vector = self.vector + other.vector
        return Totals(
            self.rows + other.rows,
            vector,
            self.uncounted + other.uncounted,
            self.unlogged + other.unlogged,
            max(self.served_at, other.served_at),
        )

    @property
    def nbytes(self) -> int:
        return 0 if self.vector is None else self.vector.nbytes

    def counts(self, empty: Counts) -> Counts:
        """`empty` is the version's `Counts.empty`."""
        return empty if self.vector is None else Counts.unflatten(self.vector, empty)


def add_totals(connection: Connection, additions: Mapping[Slot, Totals]) -> None:
    """Add to the stored totals. Those of a version that has been deleted are left out."""
    living = _lock_versions(connection, {slot[:2] for slot in additions})
    last_served: dict[str, float] = {}
    for slot, totals in additions.items():
        if slot[:2] not in living:
            continue
        last_served[slot.model] = max(totals.served_at, last_served.get(slot.model, 0))
        stored = connection.execute(_TAKE_SLOT, key := slot._asdict()).first()
        merged = totals if stored is None else _totals(stored) + totals
        connection.execute(insert(counts), key | _columns(merged))
    for model, served_at in last_served.items():
        is_later = (models.c.name == model) & (func.coalesce(models.c.served_at, 0) < served_at)
        connection.execute(update(models).where(is_later).values(served_at=served_at))


def read_totals(
    connection: Connection, model: str, version: int, since: int, until: int
) -> Iterator[tuple[Slot, Totals]]:
    """Yield the slots that start in the span, in order."""
    query = select(counts).where(_in_span(model, since, until), counts.c.version == version)
    for row in connection.execute(query.order_by(counts.c.start)):
        yield Slot(model, version, row.start, row.seconds, row.job), _totals(row)


def sum_totals(connection: Connection, model: str, version: int, since: int, until: int) -> Totals:
    slots = read_totals(connection, model, version, since, until)
    return sum((totals for _, totals in slots), Totals())


def rows_by_version(connection: Connection, model: str, since: int, until: int) -> dict[int, int]:
    """The rows of each version that served in the span, newest version first."""
    query = (
        select(counts.c.version, func.sum(counts.c.rows))
        .where(_in_span(model, since, until))
        .group_by(counts.c.version)
        .order_by(counts.c.version.desc())
    )
    return {version: int(rows) for version, rows in connection.execute(query)}


def recent_slots(connection: Connection, model: str) -> Sequence[Row[float, int, str]]:
    """The `served_at`, `rows` and `job` of the slots that were added to last, the latest first."""
    query = select(counts.c.served_at, counts.c.rows, counts.c.job).filter_by(model=model)
    return connection.execute(query.order_by(counts.c.served_at.desc()).limit(RECENT_SLOTS)).all()


def sum_by_version(
    connection: Connection, model: str, where: ColumnElement[bool]
) -> dict[int, Totals]:
    found: defaultdict[int, Totals] = defaultdict(Totals)
    for row in connection.execute(select(counts).where(counts.c.model == model, where)):
        found[row.version] += _totals(row)
    return found


def delete_batch_counts(connection: Connection, model: str, job: str) -> bool:
    """Returns whether the scoring job had any."""
    begin_change(connection, model)  # So that its alerts are checked again.
    return bool(connection.execute(delete(counts).filter_by(model=model, job=job)).rowcount)


def first_whole_hour(now: float) -> int:
    """Counts from this midnight on are kept by the hour, and earlier ones by the day."""
    return int((now - HOURS_KEPT_SECONDS) // DAY) * DAY


def sweep_counts(database: Database, now: float) -> None:
    """Delete the counts that are past their model's retention, and merge old hours into days."""
    _expire(database, now)
    day = counts.c.start - counts.c.start % DAY
    old_hours = (counts.c.seconds == HOUR) & (counts.c.start < first_whole_hour(now))
    query = select(counts.c.model, counts.c.version, day, counts.c.job).where(old_hours).distinct()
    with database.read() as connection:
        days = connection.execute(query.limit(MERGES_PER_SWEEP)).all()
    for model, version, start, job in days:
        with database.write() as connection:
            lock_models(connection, {model})
            hours = old_hours & _in_span(model, start, start + DAY) & (counts.c.version == version)
            removal = delete(counts).where(hours, counts.c.job == job).returning(counts)
            removed = connection.execute(removal).all()
            if removed:
                merged = sum(map(_totals, removed), Totals())
                add_totals(connection, {Slot(model, version, start, DAY, job): merged})


def _expire(database: Database, now: float) -> None:
    end = counts.c.served_at
    first_end = select(func.min(end)).where(counts.c.model == models.c.name).scalar_subquery()
    with database.read() as connection:
        found = connection.execute(select(models.c.name, models.c.monitoring, first_end)).all()
    for model, stored, oldest in found:
        cutoff = int(now - Monitoring.from_stored(stored).kept_days * DAY)
        if oldest is not None and oldest <= cutoff:
            with database.write() as connection:
                lock_models(connection, {model})
                connection.execute(delete(counts).where(counts.c.model == model, end <= cutoff))


def _lock_versions(connection: Connection, wanted: set[tuple[str, int]]) -> set[tuple[str, int]]:
    """Return the versions that exist. None of them can be deleted until the transaction ends."""
    lock_models(connection, {model for model, _ in wanted})
    key = (versions.c.model, versions.c.version)
    found = connection.execute(select(*key).where(tuple_(*key).in_(wanted)))
    return {(row.model, row.version) for row in found}


def lock_models(connection: Connection, names: set[str]) -> None:
    """In order of name, so that two writers cannot deadlock."""
    query = select(models.c.name).where(models.c.name.in_(names)).order_by(models.c.name)
    connection.execute(query.with_for_update(key_share=True)).all()


def _in_span(model: str, since: int, until: int) -> ColumnElement[bool]:
    return (counts.c.model == model) & (counts.c.start >= since) & (counts.c.start < until)


def _columns(totals: Totals) -> dict[str, Any]:
    packed = None
    if totals.vector is not None:
        # With the numbers' first bytes together, then their second, and so on, most are runs of 0.
        by_byte = totals.vector.astype("<f8").view(np.uint8).reshape(-1, 8).T
        packed = zlib.compress(by_byte.tobytes(), level=1)
    dropped = {"uncounted": totals.uncounted, "unlogged": totals.unlogged}
    return {"rows": totals.rows, "histograms": packed, "served_at": totals.served_at, **dropped}


def _totals(row: Row[*tuple[Any, ...]]) -> Totals:
    vector = None
    if row.histograms is not None:
        by_byte = np.frombuffer(zlib.decompress(row.histograms), np.uint8).reshape(8, -1)
        vector = np.frombuffer(by_byte.T.tobytes(), "<f8")
    return Totals(row.rows, vector, row.uncounted, row.unlogged, row.served_at)
