"""The background work of a server or a lone worker: running jobs and sweeping up after them."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from app.compute.threads import limit_threads
from app.jobs.cores import thread_count
from app.jobs.periodic import Periodic
from app.jobs.queue import delete_old_jobs
from app.jobs.supervisor import Supervisor
from app.monitoring.count_store import sweep_counts
from app.monitoring.count_writer import delete_old_writers
from app.monitoring.log.upkeep import compactor
from app.tasks.backend import Backend

SWEEP_SECONDS = 60


@dataclass(frozen=True)
class Workers:
    """The supervisors of this process."""

    supervisors: Sequence[Supervisor]

    def wake(self) -> None:
        """Have them look for a job now, not at their next poll."""
        for supervisor in self.supervisors:
            supervisor.wake()

    def are_running(self, job_id: str) -> bool:
        return any(supervisor.job_id == job_id for supervisor in self.supervisors)


@contextmanager
def run_workers(backend: Backend, stopping: threading.Event) -> Iterator[Workers]:
    settings = backend.settings
    with ExitStack() as stack:
        stack.enter_context(limit_threads(thread_count(settings)))
        stack.enter_context(Periodic("sweeper", SWEEP_SECONDS, lambda: _sweep(backend)))
        stack.enter_context(compactor(backend.log))
        supervisors = [
            stack.enter_context(Supervisor(backend.leases, settings, "app.tasks", stopping))
            for _ in range(settings.job_slots)
        ]
        yield Workers(supervisors)


def _sweep(backend: Backend) -> None:
    delete_old_jobs(backend.database, backend.blobs, backend.settings.job_keep_seconds)
    sweep_counts(backend.database, time.time())
    delete_old_writers(backend.database)
    backend.blobs.sweep()
