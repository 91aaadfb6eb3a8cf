"""Where a prediction runs: on the event loop if it fits a time budget, else in a thread pool."""

import asyncio
import math
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import TypeVar

from app.core.errors import Unavailable
from app.settings import Settings

Result = TypeVar("Result")

# With two threads, one slow request does not block the rest. More would contend for the GIL.
THREADS = 2
NICENESS = 10


class OverBudget(Exception):
    """The next step would block the event loop too long, so the request is retried in a thread."""


@dataclass(frozen=True)
class TimeBudget:
    microseconds: float

    def allow(self, microseconds: float) -> None:
        """Raise `OverBudget` if the next step's estimated time exceeds the budget."""
        if microseconds > self.microseconds:
            raise OverBudget


# For shorter work, the overhead of switching to a thread is a large share of the total.
EVENT_LOOP_BUDGET = TimeBudget(1_500)
UNLIMITED = TimeBudget(math.inf)


class PredictionPool:
    """Use only from the event loop. `on_change` is called with each new queue length."""

    def __init__(self, settings: Settings, on_change: Callable[[int], None]) -> None:
        self._max_length = settings.max_queued_predictions
        self._max_bytes = settings.max_queued_prediction_bytes
        self._on_change = on_change
        self._length = self._bytes = 0
        self._threads = ThreadPoolExecutor(THREADS, "prediction", _lower_thread_priority)

    async def run(self, work: Callable[[], Result], body_size: int) -> Result:
        if self._length >= self._max_length:
            raise self._overloaded_error("CLASSIFYD_MAX_QUEUED_PREDICTIONS")
        if self._length and self._bytes + body_size > self._max_bytes:
            raise self._overloaded_error("CLASSIFYD_MAX_QUEUED_PREDICTION_BYTES")
        self._update_totals(+1, body_size)
        try:
            return await asyncio.wrap_future(self._threads.submit(copy_context().run, work))
        finally:
            self._update_totals(-1, body_size)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _update_totals(self, change: int, body_size: int) -> None:
        self._length += change
        self._bytes += change * body_size
        self._on_change(self._length)

    def _overloaded_error(self, setting: str) -> Unavailable:
        return Unavailable(
            "overloaded",
            f"The queue of large predictions is full, with {self._length:,} ({setting}). "
            "Try again shortly, or send fewer rows at a time.",
        )


def _lower_thread_priority() -> None:
    """Let the event loop run first on a busy core. Only Linux has per-thread priorities."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(NICENESS)
