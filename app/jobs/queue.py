"""The durable queue: submitting, reading, cancelling and deleting jobs."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any
from uuid import uuid4

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, Row, case, delete, func, insert, select, update

from app.core.errors import Conflict, Invalid, NotFound, TooLarge, Unavailable
from app.core.tracing import current_trace
from app.core.values import quoted
from app.jobs.job import (
    SCORING_KIND,
    UNFINISHED,
    Failure,
    FileResult,
    Job,
    JobResult,
    JobSpec,
    JobState,
    JobStatus,
)
from app.registry.datasets import lock_dataset
from app.registry.models import read_state
from app.storage.blobs import Blob, Blobs
from app.storage.database import Database, Now, insert_if_absent
from app.storage.pagination import Page, Paging
from app.storage.schema import blobs as blob_rows
from app.storage.schema import job_datasets, jobs

IDEMPOTENCY_SECONDS = 24 * 3600
RESULT: TypeAdapter[JobResult] = TypeAdapter(JobResult)
JOBS = select(
    jobs.c.serial,
    jobs.c.actor,
    jobs.c.error,
    # A scoring job's result is a summary and a reference to a file. Any other may be megabytes.
    case((jobs.c.kind == SCORING_KIND, jobs.c.result)).label("file"),
    *(jobs.c[name] for name in JobStatus.model_fields),
)
VISIBLE_JOBS = JOBS.where(jobs.c.deleted_at.is_(None))
"""A deleted job's row stays for a while, so that its idempotency key starts nothing."""

DELETE_BATCH = 200
MODEL_DELETED = "model_deleted"


class Queue:
    def __init__(
        self, database: Database, blobs: Blobs, max_queued: int, max_key_bytes: int
    ) -> None:
        self._database = database
        self._blobs = blobs
        self._max_queued = max_queued
        self._max_key_bytes = max_key_bytes

    def submit(
        self,
        spec: JobSpec,
        body: IO[bytes] | None = None,
        idempotency_key: str | None = None,
        actor: str | None = None,
        filename: str | None = None,
    ) -> Job:
        """Store a new job, or return the earlier job that has the same idempotency key."""
        key = None if idempotency_key is None else _digest(idempotency_key)
        if not self._is_known(key):
            self._check_capacity(spec.kind, actor)
        blob = None if body is None else self._blobs.put(body)
        try:
            with self._database.write() as connection:
                job, is_new = enqueue(connection, spec, blob, key, actor, filename)
                if blob and is_new:
                    self._blobs.keep(connection, blob)
        except (Conflict, Invalid, NotFound):
            self._discard(blob)
            raise
        if not is_new:
            self._discard(blob)
        return job

    def _is_known(self, key: str | None) -> bool:
        if key is None:
            return False
        with self._database.read() as connection:
            return bool(connection.scalar(select(jobs.c.id).where(jobs.c.idempotency_key == key)))

    def _check_capacity(self, kind: str, actor: str | None) -> None:
        """Refuse a new job if the queue is full. With no lock, racing requests may all pass."""
        waiting = select(func.count()).where(jobs.c.state == "queued")
        scoring = waiting.where(jobs.c.kind == SCORING_KIND, jobs.c.actor == actor)
        limits = {"The queue is at its limit": (waiting, self._max_queued)}
        if kind == SCORING_KIND and actor:
            limits["This key is at its limit"] = scoring, -(-self._max_queued // 2)
        with self._database.read() as connection:
            for what, (count, most) in limits.items():
                if connection.scalars(count).one() >= most:
                    raise Unavailable(
                        "overloaded",
                        f"{what} of {most:,} waiting jobs (CLASSIFYD_MAX_QUEUED_JOBS). Try again "
                        "later, or start more workers.",
                    )
        self.check_quota(kind, actor, with_uploads=True)

    def check_quota(self, kind: str, actor: str | None, *, with_uploads: bool = False) -> None:
        """Refuse to score a file for a key whose earlier files already fill its quota."""
        if kind != SCORING_KIND or actor is None:
            return
        own = (jobs.c.kind == SCORING_KIND) & (jobs.c.actor == actor)
        results = select(func.sum(jobs.c.result_bytes)).where(own)
        uploads = select(func.sum(blob_rows.c.size)).where(
            own, jobs.c.state.in_(UNFINISHED), jobs.c.input == blob_rows.c.key
        )
        with self._database.read() as connection:
            queries = [results, uploads] if with_uploads else [results]
            stored = sum(int(connection.scalar(query) or 0) for query in queries)
        if stored >= self._max_key_bytes:
            raise TooLarge(
                "quota_exceeded",
                f"This key's scoring jobs hold {stored:,} bytes, and its quota is "
                f"{self._max_key_bytes:,} (CLASSIFYD_MAX_KEY_BYTES). Delete finished jobs with "
                "DELETE /jobs/{id}.",
            )

    def _discard(self, blob: Blob | None) -> None:
        if blob:
            with self._database.write() as connection:
                self._blobs.discard(connection, [blob.key])

    def get(self, job_id: str) -> Job:
        with self._database.read() as connection:
            return _get(connection, job_id)

    def page(
        self,
        paging: Paging,
        state: JobState | None = None,
        model: str | None = None,
        *conditions: ColumnElement[bool],
    ) -> Page[Job]:
        query = VISIBLE_JOBS.where(jobs.c.state == state) if state else VISIBLE_JOBS
        query = query.where(jobs.c.model == model) if model else query
        with self._database.read() as connection:
            return paging.page(connection, query.where(*conditions), jobs.c.serial, _job)

    def arguments(self, job: Job) -> str:
        """The job's `JobSpec`, as JSON."""
        with self._database.read() as connection:
            _get(connection, job.id)  # It may have been deleted since.
            return str(connection.scalar(select(jobs.c.arguments).filter_by(id=job.id)))

    def result(self, job: Job) -> JobResult:
        """Return a finished job's result, or raise if the job failed or was cancelled."""
        if job.failure:
            raise job.failure.as_error()
        if job.state == "cancelled":
            raise Conflict("job_cancelled", f"The job {job.id} was cancelled. Submit it again.")
        with self._database.read() as connection:
            query = select(jobs.c.result).where(jobs.c.id == job.id)
            _get(connection, job.id)  # It may have been deleted since.
            return RESULT.validate_json(connection.execute(query).scalar_one())

    def cancel(self, job_id: str) -> Job:
        """Cancel a job at once. If it is running, it can no longer commit."""
        with self._database.write() as connection:
            cancel_jobs(connection, self._blobs, jobs.c.id == job_id)
            job = _get(connection, job_id)
            upload = connection.scalar(select(jobs.c.input).where(jobs.c.id == job_id))
        if not job.finished:
            detail = f"The job {job.id} is already writing its rows, and will finish."
            raise Conflict("job_finished", detail)
        if job.state != "cancelled":
            raise Conflict("job_finished", f"The job {job.id} has already {job.state}.")
        self._remove([upload])
        return job

    @contextmanager
    def failing_jobs_if_deleted(self, model: str) -> Iterator[Connection]:
        """A transaction that may delete a model. If it does, the model's unfinished jobs fail.

        One of them could otherwise bring the model back, or write to its log.
        """
        unfinished = select(jobs.c.id).where(jobs.c.model == model, jobs.c.state.in_(UNFINISHED))
        error = Conflict(MODEL_DELETED, f"The model {quoted(model)} was deleted during this job.")
        with self._database.write() as connection:
            # A job's commit locks its row and then its model. The same order prevents a deadlock.
            ids = connection.scalars(unfinished.order_by(jobs.c.serial).with_for_update()).all()
            yield connection
            for job_id in () if read_state(connection, model).versions else ids:
                finish(connection, self._blobs, this := jobs.c.id == job_id, "failed")
                failure = Failure.of(error).model_dump_json()
                connection.execute(update(jobs).where(this).values(error=failure))

    def delete(self, job_id: str) -> None:
        """Delete a finished job and its files. A version or dataset that it made stays."""
        with self._database.write() as connection:
            this = jobs.c.id == job_id
            row = connection.execute(
                JOBS.add_columns(jobs.c.input).where(this).with_for_update()
            ).first()
            if not _get(connection, job_id).finished or row is None:
                raise Conflict(
                    "job_unfinished", f"The job {job_id} has not finished. Cancel it first."
                )
            result = RESULT.validate_json(row.file) if row.file else None
            files = [result.blob.key] if isinstance(result, FileResult) else []
            self._blobs.discard(connection, files)
            emptied = dict.fromkeys(["result", "result_bytes", "error", "filename"])
            connection.execute(
                update(jobs).where(this).values(deleted_at=Now(), arguments="{}", **emptied)
            )
        self._remove([row.input, *files])

    def _remove(self, keys: Sequence[str | None]) -> None:
        with suppress(Unavailable):  # The sweep removes them later.
            self._blobs.remove(filter(None, keys))


def finish(
    connection: Connection, blobs: Blobs, which: ColumnElement[bool], state: JobState
) -> bool:
    """End a job and discard its input. False if `which` is not an unfinished job."""
    ended = connection.execute(
        update(jobs)
        .where(which, jobs.c.state.in_(UNFINISHED))
        .values(state=state, stage=None, leased_until=None, finished_at=Now())
        .returning(jobs.c.input)
    ).first()
    if ended and ended.input:
        blobs.discard(connection, [ended.input])
    return ended is not None


def cancel_jobs(connection: Connection, blobs: Blobs, which: ColumnElement[bool]) -> None:
    """Cancel these jobs and those that they queued, except any that has begun to commit."""
    unfinished = select(jobs.c.id).where(jobs.c.state.in_(UNFINISHED))
    for job_id in connection.scalars(unfinished.where(which)).all():
        if finish(connection, blobs, (jobs.c.id == job_id) & ~jobs.c.committing, "cancelled"):
            cancel_jobs(connection, blobs, jobs.c.parent == job_id)


def enqueue(
    connection: Connection,
    spec: JobSpec,
    blob: Blob | None = None,
    key: str | None = None,
    actor: str | None = None,
    filename: str | None = None,
    parent: str | None = None,
) -> tuple[Job, bool]:
    """Insert the job unless its idempotency key is taken. Return the job and whether it is new."""
    fingerprint = _digest(f"{spec.kind} {spec.fingerprint()} {blob.sha256 if blob else ''}")
    job_id = uuid4().hex
    if key is not None:
        _release_if_expired(connection, key)
    if insert_if_absent(
        connection,
        jobs,
        id=job_id,
        kind=spec.kind,
        model=spec.model,
        arguments=spec.model_copy(
            update={"trace": spec.trace or current_trace()}
        ).model_dump_json(),
        input=blob and blob.key,
        idempotency_key=key,
        fingerprint=fingerprint,
        actor=actor,
        filename=filename,
        parent=parent,
        state="queued",
        attempt=0,
        handed_back=0,
        progress=0,
        created_at=Now(),
    ):
        if spec.dataset is not None:
            # Checked after the insert, so that a retry finds its job even if the dataset is gone.
            for dataset in sorted({spec.dataset, *spec.more_datasets}):
                lock_dataset(connection, dataset)
                connection.execute(insert(job_datasets).values(job=job_id, dataset=dataset))
            connection.execute(update(jobs).where(jobs.c.id == job_id).values(dataset=spec.dataset))
        return _get(connection, job_id), True
    with_key = JOBS.add_columns(jobs.c.fingerprint, jobs.c.deleted_at).where(
        jobs.c.idempotency_key == key
    )
    first = connection.execute(with_key).one()
    if first.fingerprint != fingerprint:
        raise Invalid(
            "idempotency_key_reused",
            f"This Idempotency-Key started the job {first.id} with another body. "
            "Send the same body, or a new key.",
        )
    if first.deleted_at:
        detail = f"This Idempotency-Key started the job {first.id}, which was deleted."
        raise Conflict("job_deleted", f"{detail} Send a new key to do the work again.")
    return _job(first), False


def _release_if_expired(connection: Connection, key: str) -> None:
    expired = Now() - jobs.c.created_at > IDEMPOTENCY_SECONDS
    connection.execute(
        update(jobs).where(jobs.c.idempotency_key == key, expired).values(idempotency_key=None)
    )


def _get(connection: Connection, job_id: str) -> Job:
    row = connection.execute(VISIBLE_JOBS.where(jobs.c.id == job_id)).first()
    if row is None:
        raise job_not_found(job_id)
    return _job(row)


def job_not_found(job_id: str) -> NotFound:
    return NotFound("job_not_found", f"There is no job {quoted(job_id)}. GET /jobs lists them.")


def _job(row: Row[*tuple[Any, ...]]) -> Job:
    status = {name: getattr(row, name) for name in JobStatus.model_fields}
    failure = Failure.model_validate_json(row.error) if row.error else None
    summary = RESULT.validate_json(row.file).summary if row.file else None
    return Job(**status, actor=row.actor, failure=failure, summary=summary)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def delete_old_jobs(database: Database, blobs: Blobs, keep_seconds: float) -> None:
    """Delete jobs that ended over `keep_seconds` ago, unless their idempotency key is live."""
    key_free = jobs.c.idempotency_key.is_(None) | (Now() - jobs.c.created_at > IDEMPOTENCY_SECONDS)
    old = select(jobs.c.serial).where(Now() - jobs.c.finished_at > keep_seconds, key_free)
    batch = old.limit(DELETE_BATCH).with_for_update(skip_locked=True)
    removal = delete(jobs).where(jobs.c.serial.in_(batch)).returning(jobs.c.result)
    while True:
        with database.write() as connection:
            removed = connection.scalars(removal).all()
            results = [RESULT.validate_json(result) for result in removed if result]
            blobs.discard(
                connection, [one.blob.key for one in results if isinstance(one, FileResult)]
            )
        if len(removed) < DELETE_BATCH:
            return
