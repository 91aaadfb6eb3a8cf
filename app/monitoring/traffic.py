"""The bounded buffer to which requests hand their rows, and the threads that empty it."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Protocol

from app.classifiers.predictions import Predictions
from app.errors import Unavailable
from app.jobs.periodic import Periodic
from app.monitoring.counts import Binner
from app.pipeline.batch import Batch
from app.pipeline.model import Pipeline

log = logging.getLogger(__name__)

DRAIN_SECONDS = 1
FLUSH_SECONDS = 2
REQUEST_BYTES = 2_000
"""What a request's objects take besides their arrays' contents."""
# Either is enough to share NumPy's overhead, and is counted in a millisecond or two.
DRAIN_BYTES = 2 << 20
DRAIN_REQUESTS = 256
MAX_LOOP_DRAIN_BYTES = 2 * DRAIN_BYTES


class LogRecord(Protocol):
    """What the prediction log keeps of a request."""

    @property
    def nbytes(self) -> int: ...


class Served(NamedTuple):
    """One answered request."""

    model: str
    version: int
    pipeline: Pipeline
    binner: Binner
    time: float
    """In seconds since the epoch."""
    batch: Batch
    predictions: Predictions
    counted: bool
    record: LogRecord | None
    """None unless the log is on."""
    ordinary: bool = False
    """True if the rows are known to have drawn no input warning."""


class Consumer(Protocol):
    """Turns served requests into something stored. Its two methods run in different threads."""

    def take(self, served: Sequence[Served]) -> None:
        """Receive the requests since the last call. This may run on the event loop, so it must be
        quick, and do no I/O."""

    def flush(self) -> None:
        """Store what was taken. What an outage prevents is kept for the next call."""


class TrafficBuffer:
    """Holds up to `max_bytes` of requests, or one larger request. Others go to `on_overflow`."""

    def __init__(
        self, consumers: Sequence[Consumer], max_bytes: int, on_overflow: Callable[[Served], None]
    ) -> None:
        self._consumers, self._max_bytes, self._on_overflow = consumers, max_bytes, on_overflow
        self._served: list[Served] = []
        self._bytes, self._drain_bytes = 0, min(DRAIN_BYTES, max_bytes // 2)
        self._lock, self._drain_lock = threading.Lock(), threading.RLock()
        self._drainer = Periodic("traffic", DRAIN_SECONDS, self.drain)

    def add(self, served: Served) -> None:
        size = REQUEST_BYTES + served.batch.values.nbytes + 3 * served.predictions.scores.nbytes
        if served.batch.words is not None:
            size += 2 * served.batch.words.data.nbytes
        if served.record is not None:
            size += served.record.nbytes
        with self._lock:
            if fits := not self._served or self._bytes + size <= self._max_bytes:
                self._served.append(served)
                self._bytes += size
        if not fits:
            self._on_overflow(served)
        if not fits or self._bytes > MAX_LOOP_DRAIN_BYTES:
            self._drainer.wake()

    def drain_if_due(self) -> None:
        """For the event loop, between requests: drain now if that is worthwhile and brief.

        Under load this costs less than a thread does, which must contend for the interpreter.
        """
        if self._bytes < self._drain_bytes and len(self._served) < DRAIN_REQUESTS:
            return
        if self._bytes <= MAX_LOOP_DRAIN_BYTES and self._drain_lock.acquire(blocking=False):
            try:
                self.drain()
            finally:
                self._drain_lock.release()

    def drain(self) -> None:
        """Hand everything to the consumers."""
        with self._drain_lock:
            with self._lock:
                served, self._served, self._bytes = self._served, [], 0
            for consumer in self._consumers if served else ():
                try:
                    consumer.take(served)
                except Exception:
                    log.exception("%s failed to take served rows.", type(consumer).__name__)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Drain and flush in the background, and once more at the end.

        Each consumer has a thread of its own, so that a hung bucket does not stop the counts. The
        first consumer is flushed last, so it can store what the others report.
        """
        with ExitStack() as stack:
            for consumer in self._consumers:
                stack.callback(_last_flush, consumer)
                name = type(consumer).__name__
                stack.enter_context(Periodic(name, FLUSH_SECONDS, consumer.flush))
            stack.callback(self.drain)
            stack.enter_context(self._drainer)
            yield


def _last_flush(consumer: Consumer) -> None:
    try:
        consumer.flush()
    except Unavailable as error:
        name = type(consumer).__name__
        log.error("The server is stopping, and %s could not store its last rows. %s", name, error)
