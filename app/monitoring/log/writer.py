"""The buffer in which served rows wait, and from which a thread writes them to the log."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from os import urandom
from time import monotonic
from typing import Any

from msgspec import Struct

from app.classifiers.predictions import Predictions
from app.core.errors import Unavailable
from app.core.ids import RowId
from app.jobs.periodic import Periodic
from app.monitoring.count_writer import CountWriter
from app.monitoring.log.outcomes import join_kept
from app.monitoring.log.rows import add_rows, claim_writes, make_rows, without_erased
from app.monitoring.log.store import SECOND, LogLayout, LogRow, LogStore
from app.monitoring.traffic import FLUSH_SECONDS, flush_at_exit
from app.pipeline.model import Pipeline
from app.pipeline.rows import RawRows

log = logging.getLogger(__name__)

BATCH_ROWS = 20_000
REQUEST_BYTES = 2_000
CELL_BYTES = 40
"""Roughly what the objects of a request, and of each cell, take besides their text."""


class AnsweredRequest(Struct, gc=False):
    """Thousands wait to be written, in no cycle, so the garbage collector need not visit them."""

    model: str
    log_name: str
    version: int
    pipeline: Pipeline
    served_at: int
    ids: Sequence[RowId]
    sent: RawRows
    predictions: Predictions
    times: Sequence[int] | None = None
    """None if no row has a time of its own."""
    threshold: float | None = None
    actor: str | None = None
    retry_key: bytes | None = None
    """Of the requests that share one, only the first is logged."""
    body_bytes: int = 0


@dataclass
class _Batch:
    """Requests to one version, which are written in one transaction."""

    requests: list[AnsweredRequest] = field(default_factory=list)
    rows: int = 0
    nbytes: int = 0
    key: bytes = field(default_factory=lambda: urandom(16))


class LogWriter:
    """Holds about `max_bytes` of requests. `counter` is told of the rows that an outage drops."""

    def __init__(
        self, store: LogStore, max_bytes: int, stall_seconds: float, counter: CountWriter
    ) -> None:
        self._store, self._max_bytes = store, max_bytes
        self._stall_seconds, self._counter = stall_seconds, counter
        self._filling: dict[tuple[str, int], _Batch] = {}
        self._full: deque[_Batch] = deque()
        self._bytes = 0
        self._has_failed = False
        self._waiting_since: float | None = None
        """When the writer began to wait for the database, while it does."""
        self._lock, self._flush_lock = threading.Lock(), threading.Lock()
        self._flusher = Periodic("log", FLUSH_SECONDS, self.flush)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Flush in the background, and once more at the end."""
        try:
            with self._flusher:
                yield
        finally:
            flush_at_exit("log", self.flush)

    def has_room(self, is_small: bool) -> bool:
        """Large requests fill only half of the buffer, so that small ones seldom wait for them."""
        return self._bytes < self._max_bytes / (1 if is_small else 2)

    async def wait_for_room(self, is_small: bool) -> None:
        """Returns at once in an outage."""
        while not self.has_room(is_small) and self._is_healthy():
            self._flusher.wake()
            await asyncio.sleep(0.01)

    def add(self, request: AnsweredRequest) -> None:
        """This runs on the event loop, so it does no I/O."""
        if self._bytes >= self._max_bytes and not self._is_healthy():
            self._drop(request)
            return
        rows, key = len(request.ids), (request.log_name, request.version)
        cells = rows * (request.pipeline.schema.width + len(request.pipeline.classes) + 3)
        size = REQUEST_BYTES + request.body_bytes + CELL_BYTES * cells
        with self._lock:
            if (batch := self._filling.get(key)) is None:
                batch = self._filling[key] = _Batch()
            batch.requests.append(request)
            batch.rows += rows
            batch.nbytes += size
            self._bytes += size
            if batch.rows >= BATCH_ROWS or batch.nbytes >= self._max_bytes / 3:
                self._full.append(self._filling.pop(key))
                self._flusher.wake()

    def flush(self) -> None:
        """Write what has been added. What an outage prevents is kept for the next call."""
        with self._flush_lock:
            with self._lock:
                self._full += self._filling.values()
                self._filling = {}
            for _ in range(len(self._full)):
                self._write_or_drop(self._full[0])
                with self._lock:
                    self._bytes -= self._full.popleft().nbytes

    def _is_healthy(self) -> bool:
        since = self._waiting_since
        return not self._has_failed and (since is None or monotonic() - since < self._stall_seconds)

    def _write_or_drop(self, batch: _Batch) -> None:
        try:
            self._write(batch)
        except Unavailable:
            self._has_failed = True
            raise
        except Exception:  # Trying again would fail too, and hold up every later row.
            log.exception("Served rows could not be logged, and were dropped.")
            for request in batch.requests:
                self._drop(request)
        finally:
            self._waiting_since = None
        self._has_failed = False

    def _write(self, batch: _Batch) -> None:
        first = batch.requests[0]
        name, layout = first.log_name, LogLayout.of(first.pipeline)
        rows = rows_of_requests(layout, batch.requests)
        retry_keys = [request.retry_key for request in batch.requests if request.retry_key]
        self._waiting_since = monotonic()
        self._store.store_layout(name, first.version, layout)
        with self._store.changing(name) as connection:
            self._waiting_since = None
            if batch.key not in (new_keys := claim_writes(connection, [batch.key, *retry_keys])):
                return
            rows = _without_retries(rows, batch.requests, new_keys) if retry_keys else rows
            if rows := without_erased(connection, name, rows):
                add_rows(self._store, connection, name, rows)
                join_kept(self._store, connection, name, rows)

    def _drop(self, request: AnsweredRequest) -> None:
        served_at = request.served_at / SECOND
        self._counter.drop(request.model, request.version, served_at, unlogged=len(request.ids))


def rows_of_requests(layout: LogLayout, requests: Sequence[AnsweredRequest]) -> list[LogRow]:
    sources = [request for request in requests for _ in request.ids]
    rows = make_rows(
        requests[0].version,
        [*chain.from_iterable(request.ids for request in requests)],
        [time for each in requests for time in each.times or [each.served_at] * len(each.ids)],
        [request.served_at for request in sources],
        Predictions.concatenate([request.predictions for request in requests]),
        _cells(layout, requests),
    )
    for row, request in zip(rows, sources, strict=True):
        row.threshold, row.actor = request.threshold, request.actor
    return rows


def _cells(layout: LogLayout, requests: Sequence[AnsweredRequest]) -> Iterator[Sequence[Any]]:
    """Each row's cells, in the order of the layout's names."""
    names, sent = layout.names, (request.sent for request in requests)
    for columns, group in groupby(sent, lambda each: each.columns or layout.inputs.names):
        is_in_order = list(columns[: len(names)]) == names
        for row in chain.from_iterable(map(RawRows.as_lists, group)):
            if type(row) is dict:
                yield [*map(row.get, names)]
            elif is_in_order:
                yield row[: len(names)]
            else:
                yield [*map(dict(zip(columns, row, strict=True)).get, names)]


def _without_retries(
    rows: list[LogRow], requests: Sequence[AnsweredRequest], new_keys: set[bytes]
) -> list[LogRow]:
    kept, remaining = [], iter(rows)
    for request in requests:
        own = [*islice(remaining, len(request.ids))]
        if request.retry_key is None or request.retry_key in new_keys:
            kept += own
            new_keys.discard(request.retry_key)
    return kept
