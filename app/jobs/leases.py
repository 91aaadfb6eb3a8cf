"""The worker's side of the job queue: claiming, extending and finishing leases.

Claiming a job leases it for a fixed time and raises its attempt number. That number is a fencing
token: every later write checks it, so a worker that lost its lease, or whose job was cancelled,
changes nothing.
"""

from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import ColumnElement, Connection, func, select, update

from app.core.errors import ClassifydError, Conflict, Invalid, TooLarge, Unavailable
from app.core.values import Value
from app.jobs.job import MEASURING_KINDS, RUN_KIND, Failure, FileResult, JobResult, Progress
from app.jobs.queue import MODEL_DELETED, finish
from app.storage.blobs import Blob, Blobs
from app.storage.database import Database, Now
from app.storage.schema import jobs

Commit = Callable[[Connection], JobResult]
"""A job's effects, applied in the transaction that records its success."""


class Lease(Value):
    job_id: str
    kind: str
    arguments: str
    input: Blob | None
    attempt: int
    counted_attempts: int
    """The attempts that count toward the cap, this one included."""
    actor: str | None
    """Who submitted the job: the name or fingerprint of an API key."""

    @property
    def name(self) -> str:
        return f"{self.job_id}/{self.attempt}"


class Leases:
    def __init__(self, database: Database, blobs: Blobs, seconds: float) -> None:
        self._database = database
        self._blobs = blobs
        self._expiry = Now() + seconds

    def claim(self) -> Lease | None:
        """Lease a job that is queued or whose lease has expired.

        Keys take turns: it is the oldest job of the key whose last job started longest ago.
        """
        same_key = jobs.alias()
        last_turn = select(func.max(same_key.c.started_at)).where(same_key.c.actor == jobs.c.actor)
        expired = (jobs.c.state == "running") & (jobs.c.leased_until < Now())
        oldest = (
            select(jobs.c.serial)
            .where((jobs.c.state == "queued") | expired, jobs.c.kind != RUN_KIND)
            .order_by(func.coalesce(last_turn.scalar_subquery(), 0), jobs.c.serial)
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
                counted_attempts=job.attempt - job.handed_back,
                actor=job.actor,
            )

    def extend(self, lease: Lease, progress: Progress) -> bool:
        """Renew the lease and record progress. False means the lease is lost: stop the work."""
        return self._update_if_held(
            lease, leased_until=self._expiry, progress=progress.fraction, stage=progress.stage
        ) or self._has_finished(lease)

    def requeue(self, lease: Lease, *, charge: bool) -> None:
        handed_back = jobs.c.handed_back + (0 if charge else 1)
        self._update_if_held(lease, state="queued", progress=0, stage=None, handed_back=handed_back)

    def begin_commit(self, lease: Lease) -> None:
        """For a job that writes outside its own transaction: to the prediction log, or to a user's
        database. From here on it cannot be cancelled."""
        if not self._update_if_held(lease, committing=True):
            raise Conflict("job_cancelled", f"The job {lease.job_id} was cancelled.")

    def clean_up(self, lease: Lease) -> None:
        """Remove the files that an attempt left, once its process has stopped working on it."""
        with suppress(Unavailable):  # The sweep removes them later.
            self._blobs.remove_pending(lease.name)

    def refund_attempt(self, lease: Lease) -> bool:
        """If storage is down, do not count this attempt toward the cap, and return True."""
        if self._blobs.writable():
            return False
        return self._update_if_held(lease, handed_back=jobs.c.handed_back + 1)

    def succeed(self, lease: Lease, commit: Commit) -> None:
        with self._database.write() as connection:
            if ended := finish(connection, self._blobs, _lease_held(lease), "succeeded"):
                result = commit(connection)
                if isinstance(result, FileResult):
                    self._blobs.keep(connection, result.blob)
                    _record(connection, lease, result_bytes=result.blob.size)
                _record(connection, lease, progress=1, result=result.model_dump_json())
        if ended and lease.kind in MEASURING_KINDS:
            self._remove_input(lease)

    def fail(self, lease: Lease, error: ClassifydError) -> None:
        with self._database.write() as connection:
            if ended := finish(connection, self._blobs, _lease_held(lease), "failed"):
                _record(connection, lease, error=Failure.of(error).model_dump_json())
        if ended and (lease.kind in MEASURING_KINDS or isinstance(error, Invalid | TooLarge)):
            self._remove_input(lease)

    def _remove_input(self, lease: Lease) -> None:
        if lease.input:
            with suppress(Unavailable):  # The periodic sweep removes the input later.
                self._blobs.remove([lease.input.key])

    def _has_finished(self, lease: Lease) -> bool:
        """True if this attempt ended the job. A later heartbeat has then not lost the lease."""
        query = select(jobs.c.state, jobs.c.error).where(_same_attempt(lease))
        with self._database.read() as connection:
            job = connection.execute(query).first()
        if job and job.error:
            return Failure.model_validate_json(job.error).code != MODEL_DELETED
        return job is not None and job.state == "succeeded"

    def _update_if_held(self, lease: Lease, **values: object) -> bool:
        with self._database.write() as connection:
            return bool(
                connection.execute(update(jobs).where(_lease_held(lease)).values(values)).rowcount
            )


def _same_attempt(lease: Lease) -> ColumnElement[bool]:
    return (jobs.c.id == lease.job_id) & (jobs.c.attempt == lease.attempt)


def _lease_held(lease: Lease) -> ColumnElement[bool]:
    return _same_attempt(lease) & (jobs.c.state == "running")


def _record(connection: Connection, lease: Lease, **values: object) -> None:
    connection.execute(update(jobs).where(jobs.c.id == lease.job_id).values(values))
