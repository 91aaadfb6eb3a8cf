"""Submitting a job from a route, and waiting for its result."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Annotated, Any, Self

import anyio
from anyio import to_thread
from fastapi import Depends, Header, Query, Request, Response
from pydantic import BaseModel

from app.api.auth.job_access import require_job_role
from app.api.auth.keys import caller_of
from app.api.dependencies import API
from app.api.fields import FieldsQuery, json_response
from app.api.http.bodies import find_dataset_ids, spool
from app.api.http.downloads import download
from app.api.http.problems import Problem, problem_responses
from app.api.services import Services, ServicesDep
from app.config.principal import PRINCIPAL
from app.core.errors import Conflict, TooLarge, Unavailable
from app.jobs.job import FileResult, Job, JobSpec, JobStatus, ScoringSummary
from app.registry.versions import Version
from app.storage.offload import in_storage_thread
from app.tasks.specs import CompareJob, ImportJob, RunJob, TrainJob

log = logging.getLogger(__name__)

JOB_HEADER = "X-Job-Id"
MIN_PAUSE, MAX_PAUSE = 0.005, 0.5

WaitSeconds = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the result.")]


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
    **problem_responses(Conflict, TooLarge),
}


@dataclass(frozen=True)
class JobSubmitter:
    request: Request
    services: ServicesDep
    wait: WaitSeconds = 25
    fields: FieldsQuery = None
    idempotency_key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key",
            min_length=1,
            max_length=255,
            description="Repeated within 24 hours, it returns the first request's job.",
        ),
    ] = None

    async def submit(self, spec: JobSpec, body: IO[bytes] | None = None, filename: str = "") -> Job:
        caller, route = caller_of(self.request.scope), self.request.scope["route"].name
        require_job_role(caller.role, spec.kind, spec.dataset)
        key = self.idempotency_key and f"{caller.id} {route} {spec.model} {self.idempotency_key}"
        bounds = {
            "roles": PRINCIPAL.get().limited_roles,
            "needs_approval": self.services.settings.second_approver,
        }
        spec = spec.model_copy(update=bounds)
        submit = in_storage_thread(self.services.queue.submit)
        job = await submit(spec, body, key, caller.actor, filename or None)
        log.info("Accepted a job.", extra={"fields": {"job": job.id, "kind": job.kind}})
        self.services.workers.wake()
        return job

    async def submit_and_respond(self, spec: JobSpec, shape: type[BaseModel]) -> Response:
        """Submit a job whose input is the request's JSON body, and respond with its result."""
        async with spool(self.request, self.services, "max_inline_bytes") as body:
            datasets = await to_thread.run_sync(find_dataset_ids, body, shape)
            job = await self.submit(spec.reading(datasets), body)
        return await self.respond(job)

    async def respond(self, job: Job) -> Response:
        return await wait_for_result(self.request, self.services, job, self.wait, self.fields)


SubmitterDep = Annotated[JobSubmitter, Depends()]


async def wait_for_result(
    request: Request, services: Services, job: Job, wait: float, fields: str | None
) -> Response:
    """Wait up to `wait` seconds for the job's result or error. If it is unfinished, answer 202."""
    started = time.monotonic()
    while not job.finished and (waited := time.monotonic() - started) < wait:
        if services.shutdown.stopping.is_set() or await request.is_disconnected():
            break
        # Polling works whichever replica runs the job. Each pause is a tenth of the time waited.
        if not services.workers.are_running(job.id):
            await anyio.sleep(min(max(waited / 10, MIN_PAUSE), MAX_PAUSE, wait - waited))
        # A job that runs here is watched in memory, which is sooner and leaves it the cores.
        with anyio.move_on_after(min(MAX_PAUSE, started + wait - time.monotonic())):
            while services.workers.are_running(job.id):
                await anyio.sleep(max(waited / 100, MIN_PAUSE))
        with suppress(Unavailable):  # A 503 would make the caller submit the job a second time.
            job = await to_thread.run_sync(services.queue.get, job.id)
    if job.finished:
        response = await in_storage_thread(_result_response)(request, services, job, fields)
    else:
        location = _location(request, f"/jobs/{job.id}")
        response = Response(JobView.of(job).model_dump_json(), 202, location, "application/json")
    response.headers[JOB_HEADER] = job.id
    return response


def _result_response(
    request: Request, services: Services, job: Job, fields: str | None
) -> Response:
    result = services.queue.result(job)
    if isinstance(result, FileResult):
        source = services.blobs.open(result.blob, f"The result of the job {job.id}")
        return download(source, result.blob.size, result.media_type, result.filename)
    if result.created is not None or job.kind in (CompareJob.kind, RunJob.kind):  # They have gates.
        services.predictors.refresh()
    if result.created is None:
        return json_response(result.text, fields)
    text = result.text
    if job.kind in (TrainJob.kind, ImportJob.kind):
        version = services.registry.versions.with_present_status(Version.model_validate_json(text))
        text = version.model_dump_json()
    response = json_response(text, fields, 201)
    response.headers.update(_location(request, result.created))
    return response


def _location(request: Request, path: str) -> dict[str, str]:
    return {"Location": f"{request.scope.get('root_path', '')}{API}{path}"}
