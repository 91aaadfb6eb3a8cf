"""Making new versions."""

from typing import IO

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.api.bodies import spooled
from app.api.forms import form_body, table_form
from app.api.long_work import JOB_RESPONSES, LongWork
from app.api.openapi import accepts
from app.api.parameters import Name
from app.api.problems import problems
from app.api.services import Service
from app.errors import NotFound
from app.registry.version import Version
from app.storage.pages import Page
from app.tables.sources import StoredData
from app.tasks.forms import FileTraining
from app.tasks.orders import Train, parse_training
from app.training.request import ALGORITHMS, EXAMPLES, TrainingRequest
from app.values import Value

# Parsing holds the interpreter, and with it every prediction; a larger body is left to its job.
CHECKED_AT_ONCE_BYTES = 256 << 10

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
        dataset = await to_thread.run_sync(_check, body)
        job = await work.submit(Train(model=name, dataset=dataset), body)
    return await work.answer(job)


def _check(body: IO[bytes]) -> str | None:
    """Refuses a small request that is invalid, and gives the dataset that it names."""
    if body.tell() > CHECKED_AT_ONCE_BYTES:
        return None
    body.seek(0)
    data = parse_training(body.read()).data
    return data.dataset if isinstance(data, StoredData) else None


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
