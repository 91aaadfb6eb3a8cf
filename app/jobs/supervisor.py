"""Claims jobs and monitors the process that runs them, one at a time."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Self

from app.config.limits import MB
from app.core.errors import TooLarge, Unavailable
from app.jobs.leases import Lease, Leases
from app.jobs.periodic import Periodic
from app.jobs.process import JobProcess, ProcessDiedError
from app.settings import Settings

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
WATCH_SECONDS = 0.05
HEARTBEAT_SECONDS = 0.25
MAX_RETAINED_BYTES = 256 * MB
"""A process that holds more than this after its jobs is replaced, to give the memory back."""


class Supervisor:
    """Starts a job process when there is work, and stops it after `job_idle_seconds` idle.

    Once `draining` is set, it claims no job. A running job goes on until the supervisor exits,
    which sets `draining` and requeues the job.
    """

    def __init__(
        self,
        leases: Leases,
        settings: Settings,
        module: str,
        draining: threading.Event,
        span: Callable[[Lease], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self._span = span
        self._leases = leases
        self._settings = settings
        self._module = module
        self._draining = draining
        self._process: JobProcess | None = None
        self._idle_since = time.monotonic()
        self.job_id: str | None = None
        """The job that is running now."""
        self._loop = Periodic("supervisor", POLL_SECONDS, self._run_queued)

    def __enter__(self) -> Self:
        self._loop.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._draining.set()  # First, so that no supervisor claims the job that this one requeues.
        self._loop.__exit__()
        self._stop_process()

    def wake(self) -> None:
        self._loop.wake()

    def _run_queued(self) -> None:
        while not self._draining.is_set() and (lease := self._leases.claim()):
            self.job_id = lease.job_id
            try:
                with self._span(lease):
                    self._run(lease)
            finally:
                self.job_id = None
            self._leases.clean_up(lease)
            if self._process and self._process.retained_bytes() > MAX_RETAINED_BYTES:
                self._stop_process()
            self._idle_since = time.monotonic()
        if time.monotonic() - self._idle_since >= self._settings.job_idle_seconds:
            self._stop_process()

    def _run(self, lease: Lease) -> None:
        try:
            self._check_attempts(lease)
            if not self._watch(self._ensure_process(), lease):
                self._stop_process()
                self._leases.requeue(lease, charge=False)
        except ProcessDiedError:
            log.warning(
                "The process of the job %s died on attempt %d.", lease.job_id, lease.attempt
            )
            self._stop_process()
            self._leases.requeue(lease, charge=True)
        except TooLarge as error:
            self._stop_process()
            self._leases.fail(lease, error)
        except Exception:
            self._stop_process()  # Otherwise this job's `DONE` would be read as the next job's.
            raise

    def _watch(self, process: JobProcess, lease: Lease) -> bool:
        """True once the job is over; False if the lease is lost or the supervisor is exiting."""
        started = last_heartbeat = time.monotonic()
        process.start(lease)
        while not process.wait(WATCH_SECONDS):
            now = time.monotonic()
            self._check_limits(process.memory(), now - started)
            if self._loop.stopping:
                return False
            if now - last_heartbeat >= HEARTBEAT_SECONDS:
                last_heartbeat = now
                with suppress(Unavailable):  # Safe to go on: the commit checks the lease.
                    if not self._leases.extend(lease, process.progress):
                        return False
        return True

    def _check_attempts(self, lease: Lease) -> None:
        if lease.counted_attempts > self._settings.job_attempts:
            raise TooLarge(
                "attempts_exhausted",
                f"The job was interrupted {lease.counted_attempts - 1} times, which is the limit "
                "(CLASSIFYD_JOB_ATTEMPTS). Its machine may be running out of memory.",
            )

    def _check_limits(self, memory: int, seconds: float) -> None:
        remedy = "Use fewer rows or columns, or raise the limit."
        self._settings.enforce("job_memory_bytes", memory, "The job reached {} bytes", remedy)
        if seconds > self._settings.job_timeout_seconds:
            raise TooLarge(
                "deadline_exceeded",
                f"The job ran past {self._settings.job_timeout_seconds:g} seconds "
                f"(CLASSIFYD_JOB_TIMEOUT_SECONDS). {remedy}",
            )

    def _ensure_process(self) -> JobProcess:
        if self._process is None or not self._process.alive:
            self._stop_process()
            self._process = JobProcess(self._module, self._settings)
        return self._process

    def _stop_process(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process = None
