"""The consumer that takes served requests to the log."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import TYPE_CHECKING

from app.core.errors import Unavailable
from app.jobs.periodic import Periodic
from app.monitoring.count_writer import CountWriter
from app.monitoring.log.record import AnsweredRequest, RequestRecord
from app.monitoring.log.store import SEGMENT_BYTES, LogLayout, LogStore, SegmentFile, segment_bytes
from app.monitoring.traffic import FLUSH_SECONDS, ServedBatch
from app.registry.monitoring import Monitoring
from app.storage.blobs import Damaged

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)

REQUEST_BYTES = 2_000
"""What a request's objects take besides their arrays' contents."""


@dataclass
class _Batch:
    """Requests to one version, on their way: first encoded, then stored as files."""

    model: str
    version: int
    layout: LogLayout
    requests: list[AnsweredRequest] = field(default_factory=list)
    nbytes: int = 0
    encoded: "deque[pa.RecordBatch]" = field(default_factory=deque)
    files: list[SegmentFile] = field(default_factory=list)


class LogWriter:
    """Holds up to `max_bytes` of unwritten requests, or one larger. `counter` is told of others.

    Files are stored as they fill, and listed together every `FLUSH_SECONDS`.
    """

    def __init__(
        self,
        store: LogStore,
        max_bytes: int,
        settings_of: Callable[[str], Monitoring],
        counter: CountWriter,
    ) -> None:
        self._store, self._max_bytes = store, max_bytes
        self._settings_of, self._counter = settings_of, counter
        self._filling: dict[tuple[str, int], _Batch] = {}
        self._waiting: deque[_Batch] = deque()
        self._unlisted: dict[tuple[str, int], tuple[LogLayout, list[SegmentFile]]] = {}
        self._bytes, self._listed_at = 0, monotonic()
        self._lock, self._flush_lock = threading.Lock(), threading.Lock()
        # The traffic buffer flushes by the clock. This thread stores a batch as soon as it is full.
        self._flusher = Periodic("log", 30 * FLUSH_SECONDS, self._store_waiting)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._flusher:
            yield

    def take(self, served: Sequence[ServedBatch]) -> None:
        for one in served:
            if isinstance(one.record, RequestRecord) and not self._hold(one, one.record):
                self._counter.drop(one.model, one.version, one.time, unlogged=len(one.batch))

    def flush(self) -> None:
        with self._lock:
            self._waiting += self._filling.values()
            self._filling = {}
        try:
            self._store_waiting()
        finally:
            with self._flush_lock:
                self._list_stored()

    def _hold(self, served: ServedBatch, record: RequestRecord) -> bool:
        size = REQUEST_BYTES + record.nbytes + 3 * served.predictions.scores.nbytes
        key = served.model, served.version
        with self._lock:
            if self._bytes and self._bytes + size > self._max_bytes:
                return False
            if (batch := self._filling.get(key)) is None:
                batch = self._filling[key] = _Batch(*key, LogLayout.of(served.pipeline))
            batch.requests.append(AnsweredRequest(served.time, record, served.predictions))
            batch.nbytes += size
            self._bytes += size
            if batch.nbytes >= min(3 * SEGMENT_BYTES // 2, self._max_bytes // 4):
                self._waiting.append(self._filling.pop(key))
                self._flusher.wake()
        return True

    def _store_waiting(self) -> None:
        with self._flush_lock:
            for _ in range(len(self._waiting)):
                # While files cannot be listed, no more are stored, so the buffer's bound holds.
                if monotonic() > self._listed_at + FLUSH_SECONDS:
                    self._list_stored()
                batch = self._waiting[0]
                rows = ((request.time, request.record.rows) for request in batch.requests)
                with self._dropping(batch.model, batch.version, rows):
                    self._put(batch)
                with self._lock:
                    self._bytes -= self._waiting.popleft().nbytes

    def _put(self, batch: _Batch) -> None:
        """After an outage this goes on from where it failed, so no row is stored twice."""
        from app.monitoring.log.segment_files import encode_requests, put_segment, split

        if not batch.encoded:
            rows = encode_requests(batch.layout, batch.requests)
            batch.encoded += split(rows, segment_bytes(self._settings_of(batch.model)))
        while batch.encoded:
            batch.files.append(put_segment(self._store.blobs, batch.encoded[0]))
            batch.encoded.popleft()
        _, files = self._unlisted.setdefault((batch.model, batch.version), (batch.layout, []))
        files += batch.files

    def _list_stored(self) -> None:
        for (model, version), (layout, files) in list(self._unlisted.items()):
            with self._dropping(model, version, ((file.oldest, file.rows) for file in files)):
                self._list(model, version, layout, files)
            del self._unlisted[model, version]
        self._listed_at = monotonic()

    def _list(self, model: str, version: int, layout: LogLayout, files: list[SegmentFile]) -> None:
        from app.monitoring.log.appending import append

        with self._store.database.write() as connection:
            append(self._store, connection, model, version, layout, files)

    @contextmanager
    def _dropping(
        self, model: str, version: int, rows_by_time: Iterable[tuple[float, int]]
    ) -> Iterator[None]:
        """Count the rows as dropped if the block fails, unless by an outage, which will pass."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Unavailable) and not isinstance(error, Damaged):
                raise
            log.exception("Rows of %s could not be logged, and were dropped.", model)
            for time, rows in rows_by_time:
                self._counter.drop(model, version, time, unlogged=rows)
