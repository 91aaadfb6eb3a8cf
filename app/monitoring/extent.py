"""The times for which a model's monitor has something to show."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select

from app.monitoring.log.store import LogStore
from app.monitoring.log.totals import labelled_slots
from app.monitoring.periods import as_datetime
from app.registry.models import ModelState
from app.storage.database import Database
from app.storage.schema import counts


class Extent(NamedTuple):
    first: datetime
    latest: datetime
    """A span from here on holds both the latest rows and the latest that have outcomes."""


def find_extent(database: Database, log: LogStore, state: ModelState) -> Extent | None:
    ends = select(func.min(counts.c.start), func.max(counts.c.start)).filter_by(model=state.name)
    with database.read() as connection:
        counted = [start for start in connection.execute(ends).one() if start is not None]
    with log.database.read() as connection:
        labelled = [slot.start for slot in labelled_slots(connection, state)]
    if not (found := [starts for starts in (counted, labelled) if starts]):
        return None
    return Extent(as_datetime(min(map(min, found))), as_datetime(min(map(max, found))))
