"""The log's database, the form of its rows, and the queries that the other modules share.

Times are whole microseconds since the epoch, so that they compare exactly.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import starmap
from typing import Any, Self

from msgspec import Struct
from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Connection,
    Integer,
    Select,
    bindparam,
    case,
    func,
    literal,
    select,
)
from xxhash import xxh3_128_digest

from app.core.errors import NotFound
from app.core.ids import MADE_ID, RowId, plain_id
from app.core.values import Label, Value
from app.pipeline.cells import ClassMatcher
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema
from app.registry.monitoring import Monitoring
from app.storage.database import Database, insert_if_absent, lock, slices
from app.storage.schema import log_layouts, predictions

SECOND = 1_000_000
DAY = 86_400 * SECOND
CACHED_LAYOUTS = 32
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class LogLayout(Value):
    """What is needed to read a version's rows, even after the version is deleted."""

    inputs: Schema
    classes: list[Label]
    probabilistic: bool

    @classmethod
    def of(cls, pipeline: Pipeline) -> Self:
        classes = list(pipeline.classes)
        return cls(inputs=pipeline.schema, classes=classes, probabilistic=pipeline.probabilistic)

    @cached_property
    def names(self) -> list[str]:
        """The user's columns that are logged. A label that is sent with a row is not."""
        return self.inputs.names + self.inputs.others

    @cached_property
    def numeric(self) -> set[str]:
        """The columns whose cells were validated as numbers."""
        return {f.name for f in self.inputs.features if f.cell_type == "numeric"}

    @cached_property
    def matcher(self) -> ClassMatcher:
        return ClassMatcher(self.classes, self.inputs.missing_values)

    def default_class(self, monitoring: Monitoring) -> int | None:
        """The position of `default_outcome`, if it applies and is a class of this version."""
        if monitoring.default_outcome is None or monitoring.outcome_delay_days is None:
            return None
        return self.matcher.find(monitoring.default_outcome)


class LogRow(Struct, gc=False, array_like=True):
    """A row of the table `predictions`, which describes the fields."""

    serial: int | None
    version: int
    id_key: bytes
    time: int
    served_at: int
    choice: int
    scores: bytes
    size: int
    outcome: int | None = None
    superseded: bool = False
    id: str = ""
    cells: str = ""
    threshold: float | None = None
    actor: str | None = None
    job: str | None = None


_FIELDS = [predictions.c[name] for name in LogRow.__struct_fields__]
WHOLE_ROWS = select(*_FIELDS)
ROWS = select(*_FIELDS[: LogRow.__struct_fields__.index("id")])
"""Only the fields that outcomes and totals need."""


class LogStore:
    """The log's database. A `log` is a model's `log_name`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._layouts: dict[tuple[str, int], LogLayout] = {}

    @contextmanager
    def changing(self, log: str, *, slow: bool = False) -> Iterator[Connection]:
        """A transaction during which no other changes this log. Keep it short."""
        with self.database.write(slow=slow) as connection:
            lock(connection, log)
            yield connection

    def store_layout(self, log: str, version: int, layout: LogLayout) -> None:
        """Do this before adding the version's rows."""
        with self.database.read() as connection:
            if version in logged_versions(connection, log):
                return
        with self.database.write() as connection:
            text = layout.model_dump_json()
            insert_if_absent(connection, log_layouts, model=log, version=version, layout=text)

    def layout(self, connection: Connection, log: str, version: int) -> LogLayout:
        """Version numbers are never reused, so a cached layout cannot go stale."""
        if (layout := self._layouts.get((log, version))) is None:
            query = select(log_layouts.c.layout).filter_by(model=log, version=version)
            if (text := connection.scalar(query)) is None:
                raise NotFound("model_not_found", "The model has just been deleted.")
            if len(self._layouts) >= CACHED_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[log, version] = LogLayout.model_validate_json(text)
        return layout


def logged_versions(connection: Connection, log: str) -> list[int]:
    """The versions that have ever had a row in the log, newest first."""
    query = select(log_layouts.c.version).filter_by(model=log)
    return list(connection.scalars(query.order_by(log_layouts.c.version.desc())))


def id_key(row_id: RowId) -> bytes:
    """The 16 bytes by which an id is indexed: its hash or, if the service made it, its digits.

    SQLite leaves stray copies of index entries in its pages, which an erasure could not reach.
    """
    if made := MADE_ID.fullmatch(text := plain_id(row_id)):
        return bytes.fromhex(made[1])
    return xxh3_128_digest(text.encode())


def in_log(log: str | BindParameter[str]) -> ColumnElement[bool]:
    """For a query by id. An expression keeps the planner from the indexes that start with the
    model, by which it would read the whole of a log that its statistics do not know yet."""
    return predictions.c.model.concat("") == log


def read_rows(
    connection: Connection, query: Select[*tuple[Any, ...]], **bound: Any
) -> list[LogRow]:
    return list(starmap(LogRow, connection.execute(query, bound).all()))


def rows_with_ids(
    connection: Connection, log: str, keys: Iterable[bytes], *where: ColumnElement[bool]
) -> list[LogRow]:
    """In the order in which they were served."""
    has_key = predictions.c.id_key.in_(bindparam("keys", expanding=True))
    query, in_order = ROWS.where(in_log(log), has_key, *where), sorted(set(keys))
    found = [row for some in slices(in_order) for row in read_rows(connection, query, keys=some)]
    return sorted(found, key=lambda row: (row.served_at, row.serial))


def now() -> int:
    return time.time_ns() // 1_000


def retention_start(monitoring: Monitoring) -> int:
    """Rows that were served before this are never read, even if they are still stored."""
    return now() - round(monitoring.kept_days * DAY)


def due_until(monitoring: Monitoring) -> int | None:
    """Under `default_outcome`, the latest time of a row that is due.

    Later rows then count as unlabelled even if they have a label, since the labels that come early
    are all of the other classes.
    """
    if monitoring.default_outcome is None or monitoring.outcome_delay_days is None:
        return None
    return now() - round(monitoring.outcome_delay_days * DAY)


def current_outcome(layout: LogLayout, monitoring: Monitoring) -> ColumnElement[int]:
    """A row's outcome as it counts now, given `default_outcome`."""
    outcome = predictions.c.outcome
    if (due := due_until(monitoring)) is None:
        return outcome
    default = literal(layout.default_class(monitoring), Integer)
    return case((predictions.c.time <= due, func.coalesce(outcome, default)))


def to_microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def to_datetime(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)
