"""The bounded buffer to which requests hand their rows, and the threads that empty it."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from msgspec import Struct

from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats, Ints
from app.core.errors import Unavailable
from app.jobs.periodic import Periodic
from app.monitoring.count_store import HOUR, Slot, Totals, split_by_slot
from app.monitoring.count_writer import CountWriter
from app.monitoring.counts import Binner
from app.pipeline.batch import Batch

log = logging.getLogger(__name__)

DRAIN_SECONDS = 1
FLUSH_SECONDS = 2
DRAIN_BYTES = 4 << 20
"""Enough to share NumPy's overhead among many requests, and counted in about two milliseconds."""
MAX_LOOP_VERSIONS = 8
MAX_COPIED_BYTES = 64 << 10


class ServedBatch(Struct):
    """One answered request."""

    model: str
    version: int
    binner: Binner
    served_at: float
    """In seconds since the epoch."""
    batch: Batch
    predictions: Predictions
    times: Sequence[int] | None = None
    """Each row's own time, in microseconds, if any row has one."""


class _Unbinned:
    """The rows of one version and hour that wait to be counted.

    Small arrays are appended as bytes. Keeping each request's objects would cost several times
    as much, in garbage collection and in joining them later.
    """

    def __init__(self, first: ServedBatch) -> None:
        self._binner, self._probabilistic = (
            first.binner,
            first.predictions.probabilities is not None,
        )
        self._width, self._classes = first.batch.values.shape[1], first.predictions.scores.shape[1]
        self._large: list[tuple[Floats, Floats, Ints]] = []
        self._values, self._scores, self._choices = bytearray(), bytearray(), bytearray()
        self._rows, self._served_at = 0, first.served_at

    def add(self, values: Floats, predictions: Predictions, served_at: float) -> None:
        scores = predictions.probabilities
        scores = predictions.scores if scores is None else scores
        if values.nbytes > MAX_COPIED_BYTES:
            self._large.append((values, scores, predictions.choices))
        else:
            self._values += values.tobytes()
            self._scores += scores.tobytes()
            self._choices += predictions.choices.tobytes()
        self._rows += len(values)
        self._served_at = served_at

    def count(self) -> Totals:
        try:
            small = (
                np.frombuffer(self._values).reshape(-1, self._width),
                np.frombuffer(self._scores).reshape(-1, self._classes),
                np.frombuffer(self._choices, np.int64),
            )
            parts, *answers = zip(*self._large, small, strict=True)
            scores, choices = map(np.concatenate, answers)
            predictions = Predictions(scores, choices, scores if self._probabilistic else None)
            return Totals.of(self._binner.count(parts, predictions), self._served_at)
        except Exception:
            log.exception("Served rows could not be counted, and were dropped.")
            return Totals(uncounted=self._rows, served_at=self._served_at)


class TrafficBuffer:
    """Holds up to `max_bytes` of rows to count, or one larger request, and reports any others as
    dropped."""

    def __init__(self, counter: CountWriter, max_bytes: int) -> None:
        self._counter, self._max_bytes = counter, max_bytes
        self._unbinned: dict[tuple[str, int, int, int], _Unbinned] = {}
        self._bytes, self._drain_bytes = 0, min(DRAIN_BYTES, max_bytes // 2)
        self._lock, self._drain_lock = threading.Lock(), threading.RLock()
        self._drainer = Periodic("traffic", DRAIN_SECONDS, self.drain)

    def add(self, served: ServedBatch) -> None:
        values, predictions, served_at = served.batch.values, served.predictions, served.served_at
        if served.times is None:
            parts = [((int(served_at // HOUR) * HOUR, HOUR), values, predictions)]
        else:
            slots = split_by_slot(np.array(served.times), served_at)
            parts = [(slot, values[rows], predictions[rows]) for slot, rows in slots.items()]
        size = values.nbytes + 2 * predictions.scores.nbytes
        with self._lock:
            if fits := not self._bytes or self._bytes + size <= self._max_bytes:
                for slot, values, predictions in parts:
                    key = served.model, served.version, *slot
                    if (rows := self._unbinned.get(key)) is None:
                        rows = self._unbinned[key] = _Unbinned(served)
                    rows.add(values, predictions, served_at)
                self._bytes += size
        if not fits:
            self._counter.drop(served.model, served.version, served_at, uncounted=len(served.batch))
        if not fits or self._bytes > self._drain_bytes * 2:
            self._drainer.wake()

    def drain_if_due(self) -> None:
        """For the event loop, between requests: drain now if that is worthwhile and brief.

        Under load this costs less than a thread does, which must contend for the interpreter.
        """
        if not self._drain_bytes <= self._bytes <= 2 * self._drain_bytes:
            return
        if len(self._unbinned) <= MAX_LOOP_VERSIONS and self._drain_lock.acquire(blocking=False):
            try:
                self.drain()
            finally:
                self._drain_lock.release()

    def drain(self) -> None:
        """Bin the waiting rows, and hand their counts to the writer."""
        with self._drain_lock:
            with self._lock:
                unbinned, self._unbinned, self._bytes = self._unbinned, {}, 0
            for slot, rows in unbinned.items():
                self._counter.add(Slot(*slot), rows.count())

    @contextmanager
    def running(self) -> Iterator[None]:
        """Drain and flush in the background, and once more at the end."""
        with ExitStack() as stack:
            stack.callback(flush_at_exit, "counts", self._counter.flush)
            stack.enter_context(Periodic("counts", FLUSH_SECONDS, self._counter.flush))
            stack.callback(self.drain)
            stack.enter_context(self._drainer)
            yield


def flush_at_exit(name: str, flush: Callable[[], None]) -> None:
    try:
        flush()
    except Unavailable as error:
        log.error("The server is stopping, and the last rows are lost to the %s. %s", name, error)
