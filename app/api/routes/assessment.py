"""Routes that evaluate and compare stored versions."""

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.api.bodies import dataset_named, spooled
from app.api.long_work import JOB_RESPONSES, LongWork
from app.api.openapi import accepts
from app.api.parameters import Name, Selector
from app.api.problems import problems
from app.api.services import Service
from app.errors import NotFound
from app.tasks.orders import Compare, Evaluate
from app.training.assessment import Comparison, ComparisonRequest, Evaluation, EvaluationRequest
from app.training.request import EXAMPLES

RESPONSES = JOB_RESPONSES | problems(NotFound)
APPLICANTS = EXAMPLES["auto"]["data"]

router = APIRouter(tags=["Judge"])


@router.post("/models/{name}/evaluate", response_model=Evaluation, responses=RESPONSES)
@accepts(EvaluationRequest, applicants={"data": APPLICANTS})
async def evaluate(
    name: Name, request: Request, services: Service, work: LongWork, version: Selector = None
) -> Response:
    """Metrics on labelled rows, and each feature's drift from the training rows."""
    stored = await to_thread.run_sync(services.registry.versions.locate, name, version)
    async with spooled(request, services, "max_inline_bytes") as body:
        dataset = await to_thread.run_sync(dataset_named, body, EvaluationRequest)
        order = Evaluate(model=name, version=stored.version, selector=version, dataset=dataset)
        job = await work.submit(order, body)
    return await work.answer(job)


@router.post("/models/{name}/compare", response_model=Comparison, responses=RESPONSES)
@accepts(ComparisonRequest, applicants={"versions": [1, "latest"], "data": APPLICANTS})
async def compare(name: Name, request: Request, services: Service, work: LongWork) -> Response:
    """Compare two versions: which requests would break, which predictions change, and metrics."""
    await to_thread.run_sync(services.registry.versions.locate, name, None)
    async with spooled(request, services, "max_inline_bytes") as body:
        dataset = await to_thread.run_sync(dataset_named, body, ComparisonRequest)
        job = await work.submit(Compare(model=name, dataset=dataset), body)
    return await work.answer(job)
