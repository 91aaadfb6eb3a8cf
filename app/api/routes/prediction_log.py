"""Routes that read and erase logged predictions, and join outcomes to them."""

from contextlib import suppress
from typing import Annotated

import orjson
from fastapi import APIRouter, Path, Query, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from app.api.dependencies import CURSOR, ModelName, PageSize
from app.api.external_data import require_permitted
from app.api.http import bodies
from app.api.http.forms import UploadForm, form_openapi, read_upload_form
from app.api.http.problems import problem_responses
from app.api.openapi import accepts
from app.api.services import Services, ServicesDep
from app.api.submission import JOB_RESPONSES, JobSubmitter, SubmitterDep
from app.core.errors import Conflict, Invalid, NotFound, Unavailable, validate_json
from app.core.ids import MAX_ID_LENGTH
from app.core.values import Moment
from app.jobs.job import Job
from app.monitoring.log import batches, lookup
from app.monitoring.log.erasure import erase
from app.monitoring.log.outcomes import OutcomeJoin
from app.monitoring.log.schemas import (
    Erasure,
    FileOutcomes,
    LoggedPrediction,
    OutcomesReceipt,
    OutcomesRequest,
)
from app.monitoring.log.store import LogLayout
from app.pipeline.row_keys import parse_times
from app.registry.models import ModelState
from app.serving.replay import replay
from app.storage.offload import in_storage_thread
from app.storage.pagination import Page, Paging
from app.tasks.specs import OutcomesJob


class _AnyText(PathConvertor):
    regex = "(?s:.+)"  # Starlette's `path` stops at a line break.


register_url_convertor("any_text", _AnyText())

PredictionId = Annotated[
    str,
    Path(
        alias="id",
        max_length=MAX_ID_LENGTH,
        description="The row's id, percent-encoded. It may hold slashes.",
    ),
]
Replaying = Annotated[
    bool, Query(alias="replay", description="Decide each row again, without logging it.")
]

router = APIRouter(prefix="/models/{name}", tags=["Monitor"], responses=problem_responses(NotFound))


@router.get("/predictions")
@in_storage_thread
def list_predictions(
    name: ModelName,
    services: ServicesDep,
    row_id: Annotated[
        str | None,
        Query(alias="id", min_length=1, max_length=MAX_ID_LENGTH, description="Only this id."),
    ] = None,
    since: Annotated[Moment | None, Query(description="The earliest time of a row.")] = None,
    until: Annotated[Moment | None, Query(description="Exclusive.")] = None,
    limit: PageSize = 100,
    cursor: Annotated[str | None, Query(pattern=lookup.CURSOR, description=CURSOR)] = None,
    replaying: Replaying = False,
) -> Page[LoggedPrediction]:
    """The logged rows, newest first by their own times. Superseded rows are among them."""
    state, paging = _state(services, name), Paging(limit, cursor)
    page = lookup.list_predictions(services.log, state, paging, row_id, since, until)
    if not replaying:
        return page
    return Page(items=replay(services.predictors, state, page.items), next=page.next)


@router.get("/predictions/{id:any_text}")
@in_storage_thread
def get_prediction(
    name: ModelName, row_id: PredictionId, services: ServicesDep, replaying: Replaying = False
) -> LoggedPrediction:
    """The latest logged row with this id, with its answer and its outcome."""
    state = _state(services, name, services.predictors.known_state(name))
    record = lookup.get_prediction(services.log, state, row_id)
    return replay(services.predictors, state, [record])[0] if replaying else record


@router.delete("/predictions/{id:any_text}", dependencies=bodies.NO_BODY)
@in_storage_thread
def erase_prediction(name: ModelName, row_id: PredictionId, services: ServicesDep) -> Erasure:
    """Erase every logged row with this id, and its outcome. Repeating it does no harm."""
    return erase(services.log, services.database, services.queue, _state(services, name), row_id)


@router.delete(
    "/batches/{job}",
    dependencies=bodies.NO_BODY,
    status_code=204,
    responses=problem_responses(Conflict),
)
@in_storage_thread
def delete_batch(
    name: ModelName,
    job: Annotated[str, Path(pattern="^[A-Za-z0-9_-]{1,64}$", description="The scoring job's id.")],
    services: ServicesDep,
) -> None:
    """Take a scored file out of the counts and the log. The rows that it superseded count again."""
    batches.delete_batch(services.log, services.database, _state(services, name), job)


@router.post(
    "/outcomes",
    response_model=OutcomesReceipt,
    responses=JOB_RESPONSES,
    openapi_extra=form_openapi(
        FileOutcomes, "id_column", "time_column", "target", "match", "label_map", required=["file"]
    ),
)
@accepts(OutcomesRequest, demo={"ids": ["a-1", "a-2"], "labels": ["yes", "no"]})
async def add_outcomes(
    name: ModelName, request: Request, services: ServicesDep, submitter: SubmitterDep
) -> Response:
    """Give logged rows their true labels, by id: from JSON at once, or from a file as a job.

    A JSON body may have the form's fields too, with a query or a location as `data`.
    """
    state = await in_storage_thread(_state)(services, name)
    if bodies.is_multipart(request):
        async with read_upload_form(request, services, FileOutcomes) as form:
            job = await _submit_join(name, form, submitter)
        return await submitter.respond(job)
    body = await bodies.read(request, services.settings)
    if _names_data(body):
        form = UploadForm(validate_json(FileOutcomes, body), "")
        return await submitter.respond(await _submit_join(name, form, submitter))
    predictor = await services.predictors.get(name, str(state.serving_or_latest()))
    serving = LogLayout.of(predictor.pipeline)
    receipt = await in_storage_thread(_join)(services, state, serving, body)
    return Response(receipt.model_dump_json(), media_type="application/json")


def _names_data(body: bytes) -> bool:
    """A body of ids and labels may be large, and is not parsed here."""
    with suppress(orjson.JSONDecodeError):
        fields = orjson.loads(body) if len(body) <= bodies.CHECKED_AT_ONCE_BYTES else None
        return isinstance(fields, dict) and "data" in fields
    return False


async def _submit_join(name: str, form: UploadForm[FileOutcomes], submitter: JobSubmitter) -> Job:
    spec = OutcomesJob(model=name, form=form.fields)
    if (data := form.fields.data) is None:
        return await submitter.submit(spec, form.require_file(), form.filename)
    if form.file is not None:
        raise Invalid.at(["data"], "invalid_request", "Give `file` or `data`, not both.")
    require_permitted(data, submitter.services.settings)
    return await submitter.submit(spec, None, data.name)


def _join(
    services: Services, state: ModelState, serving: LogLayout, body: bytes
) -> OutcomesReceipt:
    request = validate_json(OutcomesRequest, body)
    join = OutcomeJoin(services.log, state, serving, request.label_map, request.match)
    join.check_labels(request.labels)
    join.add(request.ids, request.labels, parse_times(request.times))
    return join.receipt()


def _state(services: Services, name: str, cached: ModelState | None = None) -> ModelState:
    """The model, once this process has stored the rows it holds, so that they are found at once."""
    state = cached or services.registry.models.state(name)
    state.require_exists()
    with suppress(Unavailable):
        services.log_writer.flush()
    return state
