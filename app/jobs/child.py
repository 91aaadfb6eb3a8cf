"""A supervisor's handle on the process in which its jobs run.

Down the pipe go the settings, then one lease per job. Up it comes progress, then `DONE`.
"""

import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe

import psutil

from app.jobs.cores import thread_count
from app.jobs.job import Progress
from app.jobs.leases import Lease
from app.settings import Settings

DONE = b""
# Predictions come first, yet a saturated server still leaves a job a quarter of a core.
NICENESS = 5
# Read at import by BLAS and by PyArrow, which otherwise count the host's cores.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class ChildDiedError(Exception):
    """The process ended in the middle of a job."""


class Child:
    def __init__(self, module: str, settings: Settings) -> None:
        """Start `python -m module`, which is expected to call `app.jobs.runner.serve`."""
        threads = dict.fromkeys(THREAD_VARIABLES, str(thread_count(settings)))
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = psutil.Popen(
                # -P and PYTHONPATH: import this `app`, not one that lies in the working folder.
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                env=os.environ | threads | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        with suppress(psutil.NoSuchProcess):  # The next `wait` reports a death.
            self._process.nice(self._process.nice() + NICENESS)
        self._resting_bytes: int | None = None
        self.progress = Progress()
        self._send(settings.model_dump_json())

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def start(self, lease: Lease) -> None:
        self.progress = Progress(stage="starting")
        self._send(lease.model_dump_json())

    def wait(self, seconds: float) -> bool:
        """Listen for up to `seconds`, and say whether the job is over."""
        try:
            if not self._pipe.poll(seconds):
                return False
            message = self._pipe.recv_bytes()
        except (EOFError, OSError) as error:
            raise ChildDiedError from error
        if self._resting_bytes is None:
            self._resting_bytes = self._private_bytes()
        if message != DONE:
            self.progress = Progress.model_validate_json(message)
        return message == DONE

    def memory(self) -> int:
        """The bytes held beyond what the interpreter and its libraries took before any job."""
        return 0 if self._resting_bytes is None else self._private_bytes() - self._resting_bytes

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _send(self, message: str) -> None:
        with suppress(OSError):  # The next `wait` reports a death.
            self._pipe.send_bytes(message.encode())

    def _private_bytes(self) -> int:
        """Mapped files are left out, since the kernel can take their pages back."""
        try:
            memory = self._process.memory_info()
        except psutil.NoSuchProcess:
            return 0
        return int(memory.rss - getattr(memory, "shared", 0))
