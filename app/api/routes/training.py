"""Routes that train a version and list the algorithms."""

from fastapi import APIRouter, Request, Response

from app.api.dependencies import ModelName
from app.api.http.forms import form_openapi, read_upload_form
from app.api.http.problems import problem_responses
from app.api.openapi import accepts
from app.api.services import ServicesDep
from app.api.submission import JOB_RESPONSES, SubmitterDep
from app.core.errors import NotFound
from app.core.values import Value
from app.registry.versions import Version
from app.storage.pagination import Page
from app.tasks.specs import FileTraining, TrainJob
from app.training.request import ALGORITHMS, EXAMPLES, TrainingRequest

router = APIRouter(tags=["Train"])


class Algorithm(Value):
    name: str
    summary: str
    params: dict[str, object]
    """The JSON Schema of this algorithm's `params`."""


@router.post(
    "/models/{name}/train",
    status_code=201,
    response_model=Version,
    responses=JOB_RESPONSES | problem_responses(NotFound),
)
@accepts(TrainingRequest, **EXAMPLES)
async def train(name: ModelName, submitter: SubmitterDep) -> Response:
    """Train a new version from labelled rows. The first version creates the model."""
    return await submitter.submit_and_respond(TrainJob(model=name), TrainingRequest)


@router.post(
    "/models/{name}/train/file",
    status_code=201,
    response_model=Version,
    responses=JOB_RESPONSES | problem_responses(NotFound),
    openapi_extra=form_openapi(FileTraining, "target", "algorithm", "like", required=["file"]),
)
async def train_file(
    name: ModelName, request: Request, services: ServicesDep, submitter: SubmitterDep
) -> Response:
    """Train a new version from a CSV, TSV, Parquet, JSON or xlsx file, as it is."""
    async with read_upload_form(request, services, FileTraining) as form:
        filename = form.filename if form.fields.keeps_file else ""
        spec = TrainJob(model=name, form=form.text, filename=filename)
        job = await submitter.submit(spec, form.require_file(), form.filename)
    return await submitter.respond(job)


@router.get("/algorithms")
def list_algorithms() -> Page[Algorithm]:
    """Each algorithm, with the schema of its `params`."""
    algorithms = [
        Algorithm(name=name, summary=summary, params=params.model_json_schema())
        for name, (summary, params) in ALGORITHMS.items()
    ]
    return Page(items=algorithms, next=None)
