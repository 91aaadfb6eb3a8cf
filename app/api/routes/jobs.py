"""Routes that list, inspect, cancel and delete jobs."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from app.api.auth.job_access import get_visible_job, list_visible_jobs, require_own_job
from app.api.auth.keys import caller_of
from app.api.dependencies import PageNewestFirst
from app.api.fields import FieldsQuery
from app.api.http import bodies
from app.api.http.problems import problem_responses
from app.api.services import Services, ServicesDep
from app.api.submission import JOB_RESPONSES, JobView, WaitSeconds, wait_for_result
from app.core.errors import Conflict, NotFound
from app.jobs.job import Job, JobState
from app.registry.models import NAME
from app.registry.versions import Version
from app.storage.offload import in_storage_thread
from app.storage.pagination import Page

JobId = Annotated[str, Path(alias="id", pattern="^[A-Za-z0-9_-]{1,64}$")]

router = APIRouter(prefix="/jobs", tags=["Jobs"])


def _job(job_id: JobId, request: Request, services: ServicesDep) -> Job:
    return get_visible_job(services, caller_of(request.scope), job_id)


JobDep = Annotated[Job, Depends(_job)]


@router.get("")
def list_jobs(
    request: Request,
    services: ServicesDep,
    paging: PageNewestFirst,
    state: JobState | None = None,
    model: Annotated[str | None, Query(pattern=NAME)] = None,
) -> Page[JobView]:
    """Jobs, newest first. A `predict` key sees only its own."""
    page = list_visible_jobs(services, caller_of(request.scope), paging, state, model)
    return Page(items=_views(services, page.items), next=page.next)


@router.get("/{id}", responses=problem_responses(NotFound))
def get_job(job: JobDep, services: ServicesDep) -> JobView:
    """A job's state and progress."""
    return _views(services, [job])[0]


@router.post("/{id}/cancel", responses=problem_responses(NotFound, Conflict))
@in_storage_thread
def cancel_job(job: JobDep, services: ServicesDep) -> JobView:
    """Stop a job that has not finished. It leaves nothing behind."""
    return JobView.of(services.queue.cancel(job.id))


@router.delete(
    "/{id}",
    dependencies=bodies.NO_BODY,
    status_code=204,
    responses=problem_responses(NotFound, Conflict),
)
@in_storage_thread
def delete_job(job: JobDep, request: Request, services: ServicesDep) -> None:
    """Delete a finished job and its files. Only the key that submitted it, or an admin, may."""
    require_own_job(caller_of(request.scope), job)
    services.queue.delete(job.id)


@router.get(
    "/{id}/result",
    status_code=201,
    response_model=Version,
    responses=JOB_RESPONSES | problem_responses(NotFound),
)
async def get_result(
    job: JobDep,
    request: Request,
    services: ServicesDep,
    wait: WaitSeconds = 0,
    fields: FieldsQuery = None,
) -> Response:
    """The job's result: the response that the request which started it gets if it waits."""
    return await wait_for_result(request, services, job, wait, fields)


def _views(services: Services, jobs: Sequence[Job]) -> list[JobView]:
    """Refresh the predictors first, so that a caller who sees a success can use its version."""
    if any(job.state == "succeeded" for job in jobs):
        services.predictors.refresh()
    return [JobView.of(job) for job in jobs]
