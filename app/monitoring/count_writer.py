"""Adds the counts of one process to the database exactly once.

Each write has the next sequence number of its writer, which is stored in the same transaction. A
write whose outcome is unknown is repeated unchanged, and does nothing if its number is stored.
"""

import logging
import threading
from collections import defaultdict, deque
from dataclasses import replace
from uuid import uuid4

from sqlalchemy import delete, update

from app.core.errors import Unavailable
from app.monitoring.count_store import DAY, Slot, Totals, add_totals
from app.storage.database import Database, Now, insert_if_absent
from app.storage.schema import count_writers

log = logging.getLogger(__name__)

# A transaction locks its models, so it is kept short.
SLOTS_PER_WRITE = 20
WRITER_KEPT_SECONDS = 30 * DAY


class CountWriter:
    """Rows whose histograms would exceed `max_bytes` are dropped."""

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database, self._max_bytes = database, max_bytes
        self._id, self._sequence = uuid4().hex, 0
        self._open: defaultdict[Slot, Totals] = defaultdict(Totals)
        self._sealed: deque[dict[Slot, Totals]] = deque()
        """Writes that may have been tried, and so must not change."""
        self._bytes = 0
        self._lock, self._flush_lock = threading.Lock(), threading.Lock()

    def add(self, slot: Slot, totals: Totals) -> None:
        with self._lock:
            if self._open[slot].vector is None:
                if self._bytes and self._bytes + totals.nbytes > self._max_bytes and totals.rows:
                    totals = Totals(uncounted=totals.rows, served_at=totals.served_at)
                self._bytes += totals.nbytes
            self._open[slot] += totals

    def drop(
        self, model: str, version: int, time: float, *, uncounted: int = 0, unlogged: int = 0
    ) -> None:
        """Record that served rows will be missing from the counts, or from the log."""
        self.add(Slot.at(model, version, time), Totals(0, None, uncounted, unlogged, time))

    def flush(self) -> None:
        with self._flush_lock:
            # Nothing more is sealed during an outage, so an hour's new rows stay in one histogram.
            self._write_sealed()
            with self._lock:
                slots, self._open = list(self._open.items()), defaultdict(Totals)
            for start in range(0, len(slots), SLOTS_PER_WRITE):
                self._sealed.append(dict(slots[start : start + SLOTS_PER_WRITE]))
            self._write_sealed()

    def _write_sealed(self) -> None:
        while self._sealed:
            try:
                self._write(self._sequence + 1, self._sealed[0])
            except Unavailable:
                raise
            except Exception:  # Trying again would fail too, and hold up every later write.
                log.exception("Counts could not be stored, and were dropped.")
                for slot, lost in self._sealed[0].items():
                    uncounted = lost.rows + lost.uncounted
                    self.add(slot, replace(lost, rows=0, vector=None, uncounted=uncounted))
            self._sequence += 1
            written = self._sealed.popleft()
            with self._lock:
                self._bytes -= sum(totals.nbytes for totals in written.values())

    def _write(self, sequence: int, additions: dict[Slot, Totals]) -> None:
        is_new = (count_writers.c.id == self._id) & (count_writers.c.sequence < sequence)
        advance = update(count_writers).where(is_new).values(sequence=sequence, written_at=Now())
        with self._database.write() as connection:
            insert_if_absent(connection, count_writers, id=self._id, sequence=0, written_at=Now())
            if connection.execute(advance).rowcount:
                add_totals(connection, additions)


def delete_old_writers(database: Database) -> None:
    is_old = count_writers.c.written_at < Now() - WRITER_KEPT_SECONDS
    with database.write() as connection:
        connection.execute(delete(count_writers).where(is_old))
