"""Adding up the metrics of several server processes, through files in a folder that they share."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

FOLDER = "PROMETHEUS_MULTIPROC_DIR"


@contextmanager
def shared_metrics(workers: int, data_dir: Path) -> Iterator[None]:
    """Enter this before starting the workers: prometheus_client reads the variable on import.

    Servers may share a data folder, so each has a folder of its own there, and locks it while it
    lives. One that is not locked was left by a hard kill.
    """
    if workers == 1 or FOLDER in os.environ:
        yield
        return
    parent = data_dir.resolve() / "metrics"
    parent.mkdir(exist_ok=True)
    with ExitStack() as stack:
        with _locked(parent, fcntl.LOCK_EX):
            _remove_abandoned(parent)
            os.environ[FOLDER] = folder = stack.enter_context(TemporaryDirectory(dir=parent))
            stack.enter_context(_locked(Path(folder), fcntl.LOCK_EX))
        yield


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob("*/"):
        with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    with (folder / "lock").open("w") as file:
        fcntl.flock(file, mode)
        yield
