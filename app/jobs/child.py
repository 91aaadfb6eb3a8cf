"""A supervisor's handle on the process in which its jobs run.

Over a pipe, the supervisor sends the settings and then one lease per job. For each job the process
sends back progress and then `DONE`.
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
# Gives predictions priority, while a job still gets a quarter of a core on a saturated server.
NICENESS = 5
# Read at import by BLAS and by PyArrow, which otherwise count the host's cores.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class ChildDiedError(Exception):
    """The process ended in the middle of a job."""


class Child:
    def __init__(self, module: str, settings: Settings) -> None:
        """Start `python -m module`, which is expected to call `app.jobs.runner.serve`."""
        threads = dict.fromkeys(THREAD_VARIABLES, str(thread_count(settings)))
        self._pipe, child_end = Pipe()
        with child_end:
            self._process = psutil.Popen(
                # -P and PYTHONPATH: import this `app`, not one that lies in the working folder.
                [sys.executable, "-P", "-m", module, str(child_end.fileno())],
                env=os.environ | threads | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
            )
        with suppress(psutil.NoSuchProcess):  # If the process died, `wait` will raise.
            self._process.nice(self._process.nice() + NICENESS)
        self._baseline_bytes: int | None = None
        self.progress = Progress()
        self._send(settings.model_dump_json())

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def start(self, lease: Lease) -> None:
        self.progress = Progress(stage="starting")
        self._send(lease.model_dump_json())

    def wait(self, seconds: float) -> bool:
        """Wait up to `seconds` for a message. Return True if the job has ended."""
        try:
            if not self._pipe.poll(seconds):
                return False
            message = self._pipe.recv_bytes()
        except (EOFError, OSError) as error:
            raise ChildDiedError from error
        if self._baseline_bytes is None:
            self._baseline_bytes = self._private_bytes()
        if message != DONE:
            self.progress = Progress.model_validate_json(message)
        return message == DONE

    def memory(self) -> int:
        """The bytes that the process uses, less what it used before its first job."""
        return 0 if self._baseline_bytes is None else self._private_bytes() - self._baseline_bytes

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _send(self, message: str) -> None:
        with suppress(OSError):  # If the process died, `wait` will raise.
            self._pipe.send_bytes(message.encode())

    def _private_bytes(self) -> int:
        """Resident memory without mapped files, whose pages the kernel can reclaim."""
        try:
            memory = self._process.memory_info()
        except psutil.NoSuchProcess:
            return 0
        return int(memory.rss - getattr(memory, "shared", 0))
