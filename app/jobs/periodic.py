"""Work that recurs in the background for as long as the process runs."""

import logging
import threading
from collections.abc import Callable
from typing import Self

from app.core.errors import Unavailable

log = logging.getLogger(__name__)


class Periodic:
    """Calls `action` in a thread, with a pause of `seconds` after each call, even a failed one."""

    def __init__(self, name: str, seconds: float, action: Callable[[], None]) -> None:
        self._seconds = seconds
        self._action = action
        self._due = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self.stopping = False

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping = True
        self.wake()
        self._thread.join()

    def wake(self) -> None:
        """End the current pause, so that `action` runs now."""
        self._due.set()

    def _run(self) -> None:
        while not self.stopping:
            try:
                self._action()
            except Unavailable:
                pass  # Logged where it was raised; the next call is the retry.
            except Exception:
                log.exception("The %s thread failed, and will try again.", self._thread.name)
            self._due.wait(self._seconds)
            self._due.clear()
