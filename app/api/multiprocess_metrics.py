"""Adding up the metrics of several server processes, through files in a folder that they share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

FOLDER = "PROMETHEUS_MULTIPROC_DIR"


@contextmanager
def shared_metrics(workers: int) -> Iterator[None]:
    """Enter this before starting the workers: prometheus_client reads the variable on import."""
    if workers == 1 or FOLDER in os.environ:
        yield
        return
    with TemporaryDirectory(prefix="classifyd-metrics-") as folder:
        os.environ[FOLDER] = folder
        yield
