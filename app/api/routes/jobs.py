"""Routes that list, inspect and cancel jobs."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from app.api.callers import caller_of
from app.api.job_access import visible_job, visible_page
from app.api.long_work import JOB_RESPONSES, JobView, Patience, outcome
from app.api.parameters import NewestFirst
from app.api.problems import problems
from app.api.services import Service, Services
from app.errors import Conflict, NotFound
from app.jobs.job import Job, State
from app.registry.state import NAME
from app.registry.version import Version
from app.storage.pages import Page

JobId = Annotated[str, Path(alias="id", pattern="^[A-Za-z0-9_-]{1,64}$")]

router = APIRouter(prefix="/jobs", tags=["Jobs"])


def _job(job_id: JobId, request: Request, services: Service) -> Job:
    return visible_job(services, caller_of(request.scope).role, job_id)


Visible = Annotated[Job, Depends(_job)]


@router.get("")
def list_jobs(
    request: Request,
    services: Service,
    window: NewestFirst,
    state: State | None = None,
    model: Annotated[str | None, Query(pattern=NAME)] = None,
) -> Page[JobView]:
    """The jobs that the caller's role could have created, newest first."""
    page = visible_page(services, caller_of(request.scope).role, window, state, model)
    return Page(items=_views(services, page.items), next=page.next)


@router.get("/{id}", responses=problems(NotFound))
def get_job(job: Visible, services: Service) -> JobView:
    """A job's state and progress."""
    return _views(services, [job])[0]


@router.post("/{id}/cancel", responses=problems(NotFound, Conflict))
def cancel_job(job: Visible, services: Service) -> JobView:
    """Stop a job that has not finished. It leaves nothing behind."""
    return JobView.of(services.queue.cancel(job.id))


@router.get(
    "/{id}/result",
    status_code=201,
    response_model=Version,
    responses=JOB_RESPONSES | problems(NotFound),
)
async def get_result(
    job: Visible, request: Request, services: Service, wait: Patience = 0
) -> Response:
    """The job's result: the response that the request which started it gets if it waits."""
    return await outcome(request, services, job, wait)


def _views(services: Services, jobs: Sequence[Job]) -> list[JobView]:
    """Refresh the predictors first, so that a caller who sees a success can use its version."""
    if any(job.state == "succeeded" for job in jobs):
        services.predictors.refresh()
    return [JobView.of(job) for job in jobs]
