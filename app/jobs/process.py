"""The process in which jobs run: the supervisor's handle on it, and its main loop.

Over a pipe, the supervisor sends the settings and then one lease per job. For each job the process
sends back progress and then `DONE`.
"""

import ctypes
import gc
import logging
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import NoReturn, Protocol

import psutil

from app.config.limits import MB
from app.core.errors import ClassifydError, NeedsOperator, TooLarge, Unavailable
from app.jobs.cores import thread_count
from app.jobs.job import Progress
from app.jobs.leases import Commit, Lease, Leases
from app.settings import Settings

DONE = b""
# Gives predictions priority, while a job still gets a quarter of a core on a saturated server.
NICENESS = 5
# Read at import by BLAS and by PyArrow, which otherwise count the host's cores.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# An idle thread of OpenBLAS spins for 2²⁰ cycles. Its default takes a core for a tenth of a second.
BLAS_DEFAULTS = {"OPENBLAS_THREAD_TIMEOUT": "20"}

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
REPORT_EVERY_SECONDS = 0.1
RELEASE_FROM_BYTES = 200 * MB
"""How far the process may have grown before a job's end returns its free memory."""

OnProgress = Callable[[float, str], None]


class ProcessDiedError(Exception):
    """The process ended in the middle of a job."""


class JobProcess:
    def __init__(self, module: str, settings: Settings) -> None:
        """Start `python -m module`, which is expected to call `app.jobs.process.serve`."""
        threads = dict.fromkeys(THREAD_VARIABLES, str(thread_count(settings)))
        self._pipe, child_end = Pipe()
        with child_end, _stop_signals_blocked():
            self._process = psutil.Popen(
                # -P and PYTHONPATH: import this `app`, not one that lies in the working folder.
                [sys.executable, "-P", "-m", module, str(child_end.fileno())],
                env={
                    **BLAS_DEFAULTS,
                    **os.environ,
                    **threads,
                    "PYTHONPATH": os.pathsep.join(sys.path),
                },
                stdin=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
            )
        with suppress(psutil.NoSuchProcess):  # If the process died, `wait` will raise.
            self._process.nice(self._process.nice() + NICENESS)
        # If memory runs out between two checks of the budget, Linux then ends this process first.
        with suppress(OSError):
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self._baseline_bytes: int | None = None
        self._earlier_bytes = 0
        self.progress = Progress()
        self._send(settings.model_dump_json())

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def start(self, lease: Lease) -> None:
        self.progress, self._earlier_bytes = Progress(stage="starting"), self.retained_bytes()
        self._send(lease.model_dump_json())

    def wait(self, seconds: float) -> bool:
        """Wait up to `seconds` for a message. Return True if the job has ended."""
        try:
            if not self._pipe.poll(seconds):
                return False
            message = self._pipe.recv_bytes()
        except (EOFError, OSError) as error:
            raise ProcessDiedError from error
        if self._baseline_bytes is None:
            self._baseline_bytes = _private_bytes(self._process)
        if message != DONE:
            self.progress = Progress.model_validate_json(message)
        return message == DONE

    def memory(self) -> int:
        """The bytes that the running job has added to the process."""
        return self.retained_bytes() - self._earlier_bytes

    def retained_bytes(self) -> int:
        """The bytes that the process uses, less what it used before its first job."""
        if self._baseline_bytes is None:
            return 0
        return _private_bytes(self._process) - self._baseline_bytes

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _send(self, message: str) -> None:
        with suppress(OSError):  # If the process died, `wait` will raise.
            self._pipe.send_bytes(message.encode())


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Block the stop signals in this thread, so that a child process starts with them blocked.

    They would otherwise end it during its imports, before `serve` ignores them.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class TaskRunner(Protocol):
    leases: Leases

    def perform(self, lease: Lease, progress: OnProgress) -> Commit: ...


def serve(prepare: Callable[[Settings], TaskRunner]) -> NoReturn:
    """Run the jobs that the supervisor sends, for as long as the supervisor lives."""
    # Leave signals to the supervisor, which requeues the job without counting the attempt.
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
    pipe = Connection(int(sys.argv[1]))
    inbox: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, inbox), daemon=True).start()
    settings = Settings.model_validate_json(inbox.get())
    # Prepare inside the loop, so that an outage does not end a process that is slow to start.
    runner = cache(partial(prepare, settings))
    process = psutil.Process()
    baseline_bytes = _private_bytes(process)
    while True:
        lease = Lease.model_validate_json(inbox.get())
        last = lease.counted_attempts >= settings.job_attempts
        with suppress(Unavailable):  # The job is retried when its lease expires.
            _attempt(runner(), lease, _reporter(pipe), last=last)
        if _private_bytes(process) - baseline_bytes > RELEASE_FROM_BYTES:
            _release_memory()
        pipe.send_bytes(DONE)


def _private_bytes(process: psutil.Process) -> int:
    """Resident memory without mapped files, whose pages the kernel can reclaim."""
    try:
        memory = process.memory_info()
    except psutil.NoSuchProcess:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def _release_memory() -> None:
    """Return what a large job left behind, or the supervisor would replace this process."""
    import pyarrow as pa  # The server imports this module too, and has no use for Arrow.

    gc.collect()
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _listen(pipe: Connection, inbox: SimpleQueue[bytes]) -> NoReturn:
    """Forward the supervisor's messages. Exit when the pipe closes, as it does if that dies."""
    with suppress(EOFError, OSError):
        while True:
            inbox.put(pipe.recv_bytes())
    os._exit(0)


def _attempt(runner: TaskRunner, lease: Lease, progress: OnProgress, *, last: bool) -> None:
    leases = runner.leases
    try:
        progress(0, "starting")
        leases.succeed(lease, runner.perform(lease, progress))
    except NeedsOperator as error:
        leases.fail(lease, error)
    except Unavailable as error:
        if not leases.refund_attempt(lease) and last:
            leases.fail(lease, error)
    except ClassifydError as error:
        leases.fail(lease, error)
    except MemoryError:
        detail = "The job needs more memory than its machine has. Use fewer rows or columns."
        leases.fail(lease, TooLarge("limit_exceeded", detail))
    except Exception:
        log.exception("The job %s failed unexpectedly.", lease.job_id)
        detail = f"The job failed unexpectedly. The server's log has more under {lease.job_id}."
        leases.fail(lease, ClassifydError("internal_error", detail))


def _reporter(pipe: Connection) -> OnProgress:
    due, reported = 0.0, ""
    lock = threading.Lock()

    def report(fraction: float, stage: str) -> None:
        nonlocal due, reported
        with lock:
            if stage != reported or time.monotonic() >= due:
                due, reported = time.monotonic() + REPORT_EVERY_SECONDS, stage
                pipe.send_bytes(Progress(fraction=fraction, stage=stage).model_dump_json().encode())

    return report
