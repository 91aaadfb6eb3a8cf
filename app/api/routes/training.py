"""Making new versions."""

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.api.bodies import spooled
from app.api.long_work import JOB_RESPONSES, LongWork
from app.api.openapi import accepts
from app.api.parameters import Name
from app.api.problems import problems
from app.api.services import Service
from app.errors import NotFound
from app.registry.version import Version
from app.storage.pages import Page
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
        if body.tell() <= CHECKED_AT_ONCE_BYTES:
            body.seek(0)
            await to_thread.run_sync(parse_training, body.read())
        job = await work.submit(Train(model=name), body)
    return await work.answer(job)


@router.get("/algorithms")
def list_algorithms() -> Page[Algorithm]:
    """Each algorithm, with the schema of its `params`."""
    algorithms = [
        Algorithm(name=name, summary=summary, params=params.model_json_schema())
        for name, (summary, params) in ALGORITHMS.items()
    ]
    return Page(items=algorithms, next=None)
