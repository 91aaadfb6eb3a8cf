"""The predictions that are too large for the event loop: a bounded queue before a few threads."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

from app.errors import Unavailable
from app.settings import Settings

Result = TypeVar("Result")

# One long search must not hold up the rest; more would only contend for the interpreter.
THREADS = 2
NICENESS = 10


class Backlog:
    """Used from the event loop only. `on_change` is told each new length."""

    def __init__(self, settings: Settings, on_change: Callable[[int], None]) -> None:
        self._most = settings.max_queued_predictions
        self._most_bytes = settings.max_queued_prediction_bytes
        self._on_change = on_change
        self._length = self._bytes = 0
        self._threads = ThreadPoolExecutor(THREADS, "prediction", _give_way)

    async def run(self, work: Callable[[], Result], body_size: int) -> Result:
        if self._length >= self._most:
            raise self._full("CLASSIFYD_MAX_QUEUED_PREDICTIONS")
        if self._length and self._bytes + body_size > self._most_bytes:
            raise self._full("CLASSIFYD_MAX_QUEUED_PREDICTION_BYTES")
        self._count(+1, body_size)
        try:
            return await asyncio.wrap_future(self._threads.submit(copy_context().run, work))
        finally:
            self._count(-1, body_size)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _count(self, change: int, body_size: int) -> None:
        self._length += change
        self._bytes += change * body_size
        self._on_change(self._length)

    def _full(self, setting: str) -> Unavailable:
        return Unavailable(
            "overloaded",
            f"The queue of large predictions is full, with {self._length:,} ({setting}). "
            "Try again shortly, or send fewer rows at a time.",
        )


def _give_way() -> None:
    """On a busy core, the event loop runs first. Only Linux gives a thread its own priority."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)
