"""Routes that set, show and run a model's schedule."""

import time
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, Request, Response

from app.api.auth.keys import caller_of
from app.api.dependencies import ModelName, PageNewestFirst
from app.api.http import bodies
from app.api.http.problems import problem_responses
from app.api.openapi import accepts
from app.api.services import ServicesDep
from app.api.submission import JOB_RESPONSES, SubmitterDep
from app.core.errors import Conflict, NotFound, TooLarge, validate_json
from app.storage.pagination import Page
from app.tasks.schedule.cron import Cron, find_zone
from app.tasks.schedule.schemas import RunRequest, Schedule, ScheduleRequest, ScheduleRun
from app.tasks.specs import RunJob

_WAREHOUSE = {"connection": "warehouse"}
MONTHLY = {
    "cron": "0 6 1 * *",
    "retrain": {"data": _WAREHOUSE | {"query": "select * from churn where labelled_on <= :as_of"}},
    "score": {
        "data": _WAREHOUSE | {"query": "select * from churn where month = :as_of"},
        "output": _WAREHOUSE | {"table": "scores"},
    },
}

router = APIRouter(
    prefix="/models/{name}/schedule", tags=["Schedule"], responses=problem_responses(NotFound)
)


async def _schedule(request: Request, services: ServicesDep) -> ScheduleRequest:
    return await bodies.parse(request, services.settings, ScheduleRequest)


@router.put("", responses=problem_responses(Conflict, TooLarge))
@accepts(ScheduleRequest, monthly=MONTHLY)
def set_schedule(
    name: ModelName,
    given: Annotated[ScheduleRequest, Depends(_schedule)],
    request: Request,
    services: ServicesDep,
) -> Schedule:
    """Set or replace the model's schedule. Its queries and its table are checked at once."""
    from app.tasks.schedule.checks import ScheduleCheck  # It loads the databases' drivers.

    state = services.registry.models.state(name)
    found = ScheduleCheck(services.registry, services.settings, state).check(given)
    schedule = services.schedules.put(name, given, caller_of(request.scope).actor)
    services.predictors.refresh()
    services.workers.wake()
    return schedule.model_copy(update={"warnings": [*schedule.warnings, *found]})


@router.get("")
def get_schedule(name: ModelName, services: ServicesDep) -> Schedule:
    """The schedule, when it is next due, its last run, and its alerts."""
    return services.schedules.get(name)


@router.delete("", dependencies=bodies.NO_BODY, status_code=204)
def delete_schedule(name: ModelName, services: ServicesDep) -> None:
    """Delete the schedule, and cancel its unfinished runs."""
    services.schedules.delete(name)


@router.post(
    "/run",
    response_model=ScheduleRun,
    responses=JOB_RESPONSES,
    openapi_extra={"requestBody": {"required": False}},
)
@accepts(RunRequest, march={"as_of": "2026-03-01"})
async def run_schedule(
    name: ModelName, request: Request, services: ServicesDep, submitter: SubmitterDep
) -> Response:
    """Run the schedule now, after any run that has started. The runs that are due stay due."""
    given = validate_json(
        RunRequest, (await bodies.read(request, services.settings)).strip() or b"{}"
    )
    schedule = await to_thread.run_sync(services.schedules.get, name)
    today = Cron(schedule.cron, find_zone(schedule.timezone)).date_of(time.time())
    job = await submitter.submit(RunJob(model=name, as_of=given.as_of or today))
    return await submitter.respond(job)


@router.get("/runs")
def list_runs(name: ModelName, services: ServicesDep, paging: PageNewestFirst) -> Page[ScheduleRun]:
    """The last 1,000 runs that have started, newest first."""
    return services.schedules.runs(name, paging)
