"""Routes that train a version and list the algorithms."""

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.api.bodies import dataset_named, spooled
from app.api.forms import form_body, table_form
from app.api.long_work import JOB_RESPONSES, LongWork
from app.api.openapi import accepts
from app.api.parameters import Name
from app.api.problems import problems
from app.api.services import Service
from app.errors import NotFound
from app.registry.version import Version
from app.storage.pages import Page
from app.tasks.forms import FileTraining
from app.tasks.orders import Train
from app.training.request import ALGORITHMS, EXAMPLES, TrainingRequest
from app.values import Value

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
    responses=JOB_RESPONSES | problems(NotFound),
)
@accepts(TrainingRequest, **EXAMPLES)
async def train(name: Name, request: Request, services: Service, work: LongWork) -> Response:
    """Train a new version from labelled rows. The first version creates the model."""
    async with spooled(request, services, "max_inline_bytes") as body:
        dataset = await to_thread.run_sync(dataset_named, body, TrainingRequest)
        job = await work.submit(Train(model=name, dataset=dataset), body)
    return await work.answer(job)


@router.post(
    "/models/{name}/train/file",
    status_code=201,
    response_model=Version,
    responses=JOB_RESPONSES,
    openapi_extra=form_body(FileTraining, "target", "algorithm", required=["file", "target"]),
)
async def train_file(name: Name, request: Request, services: Service, work: LongWork) -> Response:
    """Train a new version from a CSV, TSV, Parquet, JSON or xlsx file, as it is."""
    async with table_form(request, services, FileTraining) as form:
        job = await work.submit(Train(model=name, form=form.text), form.require_file())
    return await work.answer(job)


@router.get("/algorithms")
def list_algorithms() -> Page[Algorithm]:
    """Each algorithm, with the schema of its `params`."""
    algorithms = [
        Algorithm(name=name, summary=summary, params=params.model_json_schema())
        for name, (summary, params) in ALGORITHMS.items()
    ]
    return Page(items=algorithms, next=None)
