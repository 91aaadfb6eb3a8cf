"""Routes that evaluate and compare stored versions."""

from anyio import to_thread
from fastapi import APIRouter, Response

from app.api.dependencies import ModelName, Selector
from app.api.http.forms import form_openapi, read_upload_form
from app.api.http.problems import problem_responses
from app.api.openapi import accepts
from app.api.services import ServicesDep
from app.api.submission import JOB_RESPONSES, JobSubmitter, SubmitterDep
from app.core.errors import NotFound
from app.evaluation.schemas import Comparison, ComparisonRequest, Evaluation, EvaluationRequest
from app.monitoring.schemas import DriftReport, DriftRequest
from app.registry.models import LATEST
from app.tasks.specs import (
    CompareJob,
    DriftJob,
    EvaluateJob,
    FileComparison,
    FileDrift,
    FileEvaluation,
    FileRows,
    MeasureJob,
)
from app.training.request import EXAMPLES

RESPONSES = JOB_RESPONSES | problem_responses(NotFound)
APPLICANTS = EXAMPLES["auto"]["data"]

router = APIRouter(tags=["Judge"])


@router.post("/models/{name}/evaluate", response_model=Evaluation, responses=RESPONSES)
@accepts(EvaluationRequest, applicants={"data": APPLICANTS})
async def evaluate(
    name: ModelName, services: ServicesDep, submitter: SubmitterDep, version: Selector = None
) -> Response:
    """Metrics on labelled rows, and each feature's drift from the training rows."""
    stored = await to_thread.run_sync(services.registry.versions.locate, name, version)
    spec = EvaluateJob(model=name, version=stored.version, selector=version)
    return await submitter.submit_and_respond(spec, EvaluationRequest)


@router.post("/models/{name}/drift", response_model=DriftReport, responses=RESPONSES)
@accepts(DriftRequest, applicants={"data": APPLICANTS})
async def measure_drift(
    name: ModelName, services: ServicesDep, submitter: SubmitterDep, version: Selector = None
) -> Response:
    """Drift, expected performance and alerts for rows without labels, as the monitor gives them."""
    stored = await to_thread.run_sync(services.registry.versions.locate, name, version)
    spec = DriftJob(model=name, version=stored.version, selector=version)
    return await submitter.submit_and_respond(spec, DriftRequest)


@router.post("/models/{name}/compare", response_model=Comparison, responses=RESPONSES)
@accepts(ComparisonRequest, applicants={"versions": [1, "latest"], "data": APPLICANTS})
async def compare(name: ModelName, services: ServicesDep, submitter: SubmitterDep) -> Response:
    """Compare two versions: which requests would break, which predictions change, and metrics."""
    await to_thread.run_sync(services.registry.versions.locate, name, LATEST)
    return await submitter.submit_and_respond(CompareJob(model=name), ComparisonRequest)


@router.post(
    "/models/{name}/evaluate/file",
    response_model=Evaluation,
    responses=RESPONSES,
    openapi_extra=form_openapi(FileEvaluation, "target", "threshold", required=["file"]),
)
async def evaluate_file(
    name: ModelName, services: ServicesDep, submitter: SubmitterDep, version: Selector = None
) -> Response:
    """`evaluate` on an uploaded file, which is not kept."""
    stored = await to_thread.run_sync(services.registry.versions.locate, name, version)
    spec = EvaluateJob(model=name, version=stored.version, selector=version)
    return await _measure_file(submitter, spec, FileEvaluation)


@router.post(
    "/models/{name}/drift/file",
    response_model=DriftReport,
    responses=RESPONSES,
    openapi_extra=form_openapi(FileDrift, required=["file"]),
)
async def measure_file_drift(
    name: ModelName, services: ServicesDep, submitter: SubmitterDep, version: Selector = None
) -> Response:
    """`drift` on an uploaded file, which is not kept."""
    stored = await to_thread.run_sync(services.registry.versions.locate, name, version)
    spec = DriftJob(model=name, version=stored.version, selector=version)
    return await _measure_file(submitter, spec, FileDrift)


@router.post(
    "/models/{name}/compare/file",
    response_model=Comparison,
    responses=RESPONSES,
    openapi_extra=form_openapi(FileComparison, "versions", "target", required=["file", "versions"]),
)
async def compare_file(name: ModelName, services: ServicesDep, submitter: SubmitterDep) -> Response:
    """`compare` on an uploaded file, which is not kept."""
    await to_thread.run_sync(services.registry.versions.locate, name, LATEST)
    return await _measure_file(submitter, CompareJob(model=name), FileComparison)


async def _measure_file(
    submitter: JobSubmitter, spec: MeasureJob, shape: type[FileRows]
) -> Response:
    async with read_upload_form(submitter.request, submitter.services, shape) as form:
        spec = spec.model_copy(update={"form": form.text}).reading(form.fields.datasets)
        job = await submitter.submit(spec, form.require_file(), form.filename)
    return await submitter.respond(job)
