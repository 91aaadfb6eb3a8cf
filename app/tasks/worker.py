"""The background work of a server or a lone worker: running jobs and schedules, and sweeping up."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from app.compute.threads import limit_threads
from app.core.tracing import flush_spans
from app.jobs.cores import thread_count
from app.jobs.periodic import Periodic
from app.jobs.queue import delete_old_jobs
from app.jobs.supervisor import Supervisor
from app.monitoring.count_store import sweep_counts
from app.monitoring.count_writer import delete_old_writers
from app.monitoring.log.batches import delete_failed_batches
from app.monitoring.log.retention import check_log_matches, delete_old_notes, trimmer
from app.monitoring.log.upgrade import move_segments
from app.tasks.backend import Backend
from app.tasks.job_spans import job_span
from app.tasks.schedule.runs import POLL_SECONDS, Scheduler

SWEEP_SECONDS = 60


@dataclass(frozen=True)
class Workers:
    """The supervisors and the scheduler of this process."""

    supervisors: Sequence[Supervisor]
    scheduler: Periodic

    def wake(self) -> None:
        """Have them look for a job now, not at their next poll."""
        _wake(self.supervisors)
        self.scheduler.wake()

    def are_running(self, job_id: str) -> bool:
        return any(supervisor.job_id == job_id for supervisor in self.supervisors)


@contextmanager
def run_workers(backend: Backend, stopping: threading.Event) -> Iterator[Workers]:
    settings = backend.settings
    move_segments(backend.log, backend.database, backend.blobs)
    check_log_matches(backend.log, backend.database)
    with ExitStack() as stack:
        stack.callback(flush_spans)
        stack.enter_context(limit_threads(thread_count(settings)))
        stack.enter_context(Periodic("sweeper", SWEEP_SECONDS, lambda: _sweep(backend)))
        stack.enter_context(trimmer(backend.log, backend.database))
        span = partial(job_span, backend.queue)
        supervisors = [
            stack.enter_context(Supervisor(backend.leases, settings, "app.tasks", stopping, span))
            for _ in range(settings.job_slots)
        ]
        advance = Scheduler(backend, lambda: _wake(supervisors)).advance
        yield Workers(
            supervisors, stack.enter_context(Periodic("scheduler", POLL_SECONDS, advance))
        )


def _wake(supervisors: Sequence[Supervisor]) -> None:
    for supervisor in supervisors:
        supervisor.wake()


def _sweep(backend: Backend) -> None:
    delete_old_jobs(backend.database, backend.blobs, backend.settings.job_keep_seconds)
    sweep_counts(backend.database, time.time())
    delete_old_writers(backend.database)
    delete_old_notes(backend.log)
    delete_failed_batches(backend.log, backend.database)
    backend.registry.datasets.delete_unneeded()
    backend.blobs.sweep()
