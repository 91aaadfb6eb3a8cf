"""Submitting a job from a route, and waiting for its result."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Annotated, Any, Self

import anyio
from anyio import to_thread
from fastapi import Depends, Header, Query, Request, Response

from app.api.callers import caller_of
from app.api.downloads import download
from app.api.job_access import require_for_job
from app.api.parameters import API
from app.api.problems import Problem, problems
from app.api.services import Service, Services
from app.api.unknown_parameters import request_warnings
from app.errors import Conflict, TooLarge, Unavailable
from app.jobs.job import File, Job, JobStatus, Order, ScoringSummary

log = logging.getLogger(__name__)

JOB_HEADER = "X-Job-Id"

Patience = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the result.")]


class JobView(JobStatus):
    """A background job, which continues after the request that started it has ended."""

    error: Problem | None
    """Why the job failed."""
    summary: ScoringSummary | None
    """For a scoring job that has succeeded: how many rows have errors and warnings."""

    @classmethod
    def of(cls, job: Job) -> Self:
        status = {name: getattr(job, name) for name in JobStatus.model_fields}
        error = Problem.of(job.failure.as_error()) if job.failure else None
        return cls(**status, error=error, summary=job.summary)


JOB_RESPONSES: dict[int | str, dict[str, Any]] = {
    202: {"model": JobView, "description": "Not finished yet. `Location` is the job."},
    **problems(Conflict, TooLarge),
}


@dataclass(frozen=True)
class Submission:
    request: Request
    services: Service
    wait: Patience = 25
    idempotency_key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key",
            min_length=1,
            max_length=255,
            description="Repeated within 24 hours, it returns the first request's job.",
        ),
    ] = None

    async def submit(self, order: Order, body: IO[bytes] | None = None) -> Job:
        caller, route = caller_of(self.request.scope), self.request.scope["route"].name
        require_for_job(caller.role, order.kind, order.dataset)
        key = self.idempotency_key and f"{caller.id} {route} {order.model} {self.idempotency_key}"
        order = order.model_copy(update={"notices": request_warnings(self.request.scope)})
        job = await to_thread.run_sync(self.services.queue.submit, order, body, key)
        log.info("Accepted a job.", extra={"fields": {"job": job.id, "kind": job.kind}})
        self.services.wake_workers()
        return job

    async def answer(self, job: Job) -> Response:
        return await outcome(self.request, self.services, job, self.wait)


LongWork = Annotated[Submission, Depends()]


async def outcome(request: Request, services: Services, job: Job, wait: float) -> Response:
    """Wait up to `wait` seconds for the job's result or error. If it is unfinished, answer 202."""
    started = time.monotonic()
    while not job.finished and (waited := time.monotonic() - started) < wait:
        if services.stopping.is_set() or await request.is_disconnected():
            break
        # Polling works whichever replica runs the job. Each pause is a tenth of the time waited.
        await anyio.sleep(min(max(waited / 10, 0.005), 0.5, wait - waited))
        with suppress(Unavailable):  # A 503 would make the caller submit the job a second time.
            job = await to_thread.run_sync(services.queue.get, job.id)
    if job.finished:
        response = await to_thread.run_sync(_result_response, request, services, job)
    else:
        location = _location(request, f"/jobs/{job.id}")
        response = Response(JobView.of(job).model_dump_json(), 202, location, "application/json")
    response.headers[JOB_HEADER] = job.id
    return response


def _result_response(request: Request, services: Services, job: Job) -> Response:
    result = services.queue.result(job)
    if isinstance(result, File):
        source = services.blobs.open(result.blob, f"The result of the job {job.id}")
        return download(source, result.blob.size, result.media_type, result.filename)
    result = result.with_notices(request_warnings(request.scope))
    if result.created is None:
        return Response(result.text, media_type="application/json")
    services.predictors.refresh()
    return Response(result.text, 201, _location(request, result.created), "application/json")


def _location(request: Request, path: str) -> dict[str, str]:
    return {"Location": f"{request.scope.get('root_path', '')}{API}{path}"}
