"""Estimate a job's progress from the number of partitions processed."""

import time
from collections.abc import Callable
from dataclasses import dataclass

OnProgress = Callable[[float, str], None]
INTERVAL = 0.2


@dataclass
class ProgressTracker:
    report: OnProgress
    _stage: str = ""
    _start: float = 0
    _end: float = 0
    _expected: float = 1
    _done: int = 0
    _reported: float = 0

    def begin(self, stage: str, until: float, n_partitions: float) -> None:
        """Start a stage that ends at the fraction `until` of the job, after about `n_partitions`
        ticks."""
        self._stage, self._start, self._end = stage, self._end, until
        self._expected, self._done = max(1, n_partitions), 0
        self._send(self._start)

    def tick(self) -> None:
        """Count one partition. Past 80% of a stage, progress slows and never reaches the end,
        because an iterative fit may need more passes than expected."""
        self._done += 1
        if time.monotonic() > self._reported + INTERVAL:
            ratio = self._done / self._expected
            share = ratio if ratio < 0.8 else 1 - 0.16 / ratio
            self._send(self._start + share * (self._end - self._start))

    def _send(self, share: float) -> None:
        self._reported = time.monotonic()
        self.report(share, self._stage)
