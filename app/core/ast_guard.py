"""A guard for code that parses Python text, against CPython's bug gh-106905.

Before 3.11.8, `ast.parse` raises SystemError if a garbage collection interrupts it and another
thread parses meanwhile.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LOCK = threading.Lock()


@contextmanager
def ast_guard() -> Iterator[None]:
    """Pause garbage collection. The lock keeps one caller from resuming it under another."""
    with _LOCK:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()
