"""Print an export in a process of its own.

Printing is pure Python and can take seconds, which in a thread would slow every prediction. This
way the server also never loads sqlglot, ONNX or PyArrow.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from app.core.errors import Unavailable
from app.export.request import Export
from app.pipeline.steps import not_supported

REFUSED = 3
"""The exit status with which the process says that its output is a reason, and not a file."""
MAX_AT_ONCE = 2
MAX_WAIT_SECONDS = 20
MAX_SECONDS = 300

_places = threading.BoundedSemaphore(MAX_AT_ONCE)


@contextmanager
def export_slot() -> Iterator[None]:
    """Bounds the memory and the cores that exports take."""
    if not _places.acquire(timeout=MAX_WAIT_SECONDS):
        raise Unavailable("overloaded", "Other exports are being written. Try again shortly.")
    try:
        yield
    finally:
        _places.release()


def print_in_process(export: Export) -> bytes:
    done = subprocess.run(
        # -P and PYTHONPATH: import this `app`, not one that lies in the working folder.
        [sys.executable, "-P", "-m", "app.export"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        input=export.model_dump_json().encode(),
        stdout=subprocess.PIPE,
        timeout=MAX_SECONDS,
        check=False,
    )
    if done.returncode == REFUSED:
        raise not_supported(done.stdout.decode())
    done.check_returncode()
    return done.stdout
