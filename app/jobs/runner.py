"""The main loop of a job process."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import NoReturn, Protocol

from app.errors import ClassifydError, TooLarge, Unavailable
from app.jobs.child import DONE
from app.jobs.job import Progress
from app.jobs.leases import Commit, Lease, Leases
from app.settings import Settings

log = logging.getLogger(__name__)

REPORT_EVERY_SECONDS = 0.1

OnProgress = Callable[[float, str], None]


class Performer(Protocol):
    leases: Leases

    def perform(self, lease: Lease, progress: OnProgress) -> Commit: ...


def serve(prepare: Callable[[Settings], Performer]) -> NoReturn:
    """Run the jobs that the supervisor sends, for as long as the supervisor lives."""
    # Leave signals to the supervisor, which requeues the job without counting the attempt.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    pipe = Connection(int(sys.argv[1]))
    inbox: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, inbox), daemon=True).start()
    settings = Settings.model_validate_json(inbox.get())
    # Prepare inside the loop, so that an outage does not end a process that is slow to start.
    performer = cache(partial(prepare, settings))
    while True:
        lease = Lease.model_validate_json(inbox.get())
        last = lease.charged >= settings.job_attempts
        with suppress(Unavailable):  # The job is retried when its lease expires.
            _attempt(performer(), lease, _reporter(pipe), last=last)
        pipe.send_bytes(DONE)


def _listen(pipe: Connection, inbox: SimpleQueue[bytes]) -> NoReturn:
    """Forward the supervisor's messages. Exit when the pipe closes, as it does if that dies."""
    with suppress(EOFError, OSError):
        while True:
            inbox.put(pipe.recv_bytes())
    os._exit(0)


def _attempt(performer: Performer, lease: Lease, progress: OnProgress, *, last: bool) -> None:
    leases = performer.leases
    try:
        progress(0, "starting")
        leases.succeed(lease, performer.perform(lease, progress))
    except Unavailable as error:
        if not leases.excuse(lease) and last:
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
