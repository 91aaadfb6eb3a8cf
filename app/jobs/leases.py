"""The durable queue, as seen by those who do the work.

A claim leases a job for a while and counts an attempt. Every later write names that attempt, so a
worker that lost its lease, or whose job was cancelled, changes nothing.
"""

from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import ColumnElement, Connection, select, update

from app.errors import ClassifydError, Invalid, TooLarge, Unavailable
from app.jobs.job import Failure, File, Order, Progress, Result
from app.jobs.queue import finish
from app.storage.blobs import Blob, Blobs
from app.storage.clock import Now
from app.storage.database import Database
from app.storage.schema import jobs
from app.values import Value

Commit = Callable[[Connection], Result]
"""A job's effects, applied in the transaction that records its success."""


class Lease(Value):
    job_id: str
    kind: str
    arguments: str
    input: Blob | None
    attempt: int
    charged: int
    """The attempts that count toward the cap, this one included."""


class Leases:
    def __init__(self, database: Database, blobs: Blobs, seconds: float) -> None:
        self._database = database
        self._blobs = blobs
        self._expiry = Now() + seconds

    def claim(self) -> Lease | None:
        """Lease the oldest job that is queued or whose worker has gone silent."""
        lapsed = (jobs.c.state == "running") & (jobs.c.leased_until < Now())
        oldest = (
            select(jobs.c.serial)
            .where((jobs.c.state == "queued") | lapsed)
            .order_by(jobs.c.serial)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        claim = (
            update(jobs)
            .where(jobs.c.serial == oldest.scalar_subquery())
            .values(state="running", attempt=jobs.c.attempt + 1, progress=0, stage=None)
            .values(leased_until=self._expiry, started_at=Now())
            .returning(jobs)
        )
        with self._database.write() as connection:
            if (job := connection.execute(claim).first()) is None:
                return None
            return Lease(
                job_id=job.id,
                kind=job.kind,
                arguments=job.arguments,
                input=job.input and self._blobs.find(connection, job.input),
                attempt=job.attempt,
                charged=job.attempt - job.handed_back,
            )

    def extend(self, lease: Lease, progress: Progress) -> bool:
        """The heartbeat. False if the lease is lost, and the work should stop."""
        return self._change(
            lease, leased_until=self._expiry, progress=progress.fraction, stage=progress.stage
        ) or self._has_concluded(lease)

    def requeue(self, lease: Lease, *, charge: bool) -> None:
        handed_back = jobs.c.handed_back + (0 if charge else 1)
        self._change(lease, state="queued", progress=0, stage=None, handed_back=handed_back)

    def excuse(self, lease: Lease) -> bool:
        """If storage is down for everyone, take this attempt off the job's account, and say so."""
        if self._blobs.writable():
            return False
        return self._change(lease, handed_back=jobs.c.handed_back + 1)

    def succeed(self, lease: Lease, commit: Commit) -> None:
        notices = Order.model_validate_json(lease.arguments, extra="ignore").notices
        with self._database.write() as connection:
            if finish(connection, self._blobs, _held(lease), "succeeded"):
                result = commit(connection).with_notices(notices)
                if isinstance(result, File):
                    self._blobs.keep(connection, result.blob)
                _record(connection, lease, progress=1, result=result.model_dump_json())

    def fail(self, lease: Lease, error: ClassifydError) -> None:
        with self._database.write() as connection:
            if ended := finish(connection, self._blobs, _held(lease), "failed"):
                _record(connection, lease, error=Failure.of(error).model_dump_json())
        if ended and lease.input and isinstance(error, Invalid | TooLarge):
            with suppress(Unavailable):  # The sweep will get it.
                self._blobs.remove([lease.input.key])

    def _has_concluded(self, lease: Lease) -> bool:
        """A heartbeat that crosses the attempt's own commit is no reason to kill its process."""
        concluded = select(jobs.c.id).where(_of(lease), jobs.c.state.in_(("succeeded", "failed")))
        with self._database.read() as connection:
            return connection.scalar(concluded) is not None

    def _change(self, lease: Lease, **values: object) -> bool:
        with self._database.write() as connection:
            return bool(
                connection.execute(update(jobs).where(_held(lease)).values(values)).rowcount
            )


def _of(lease: Lease) -> ColumnElement[bool]:
    return (jobs.c.id == lease.job_id) & (jobs.c.attempt == lease.attempt)


def _held(lease: Lease) -> ColumnElement[bool]:
    return _of(lease) & (jobs.c.state == "running")


def _record(connection: Connection, lease: Lease, **values: object) -> None:
    connection.execute(update(jobs).where(jobs.c.id == lease.job_id).values(values))
