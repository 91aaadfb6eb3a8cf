"""Routes that export and import a version as one file."""

from fastapi import APIRouter, Request, Response

from app.api.dependencies import ModelName, Selector
from app.api.http.downloads import download
from app.api.http.multipart import read_upload
from app.api.http.problems import problem_responses
from app.api.services import ServicesDep
from app.api.submission import JOB_RESPONSES, SubmitterDep
from app.errors import NotFound
from app.registry.versions import Version
from app.storage.offload import in_storage_thread
from app.tasks.specs import ImportJob

ZIP = "application/zip"
BINARY = {"type": "string", "format": "binary"}
FORM = {"type": "object", "properties": {"file": BINARY}, "required": ["file"]}
UPLOAD = {"multipart/form-data": {"schema": FORM}, "application/octet-stream": {"schema": BINARY}}

router = APIRouter(prefix="/models/{name}", tags=["Export and import"])


@router.get(
    "/export",
    response_class=Response,
    responses={200: {"content": {ZIP: {"schema": BINARY}}}, **problem_responses(NotFound)},
)
@in_storage_thread
def export_version(name: ModelName, services: ServicesDep, version: Selector = None) -> Response:
    """One version as a zip of JSON and plain arrays. A `knn` model holds its training rows."""
    stored = services.registry.versions.locate(name, version)
    source = services.registry.artifacts.open(stored)
    return download(source, stored.blob.size, ZIP, f"{name}-{stored.version}.zip")


@router.post(
    "/import",
    status_code=201,
    response_model=Version,
    responses=JOB_RESPONSES,
    openapi_extra={"requestBody": {"required": True, "content": UPLOAD}},
)
async def import_version(
    name: ModelName, request: Request, services: ServicesDep, submitter: SubmitterDep
) -> Response:
    """Add an exported file as a new version. Send it as the body, or as the form field `file`."""
    async with read_upload(request, services) as file:
        job = await submitter.submit(ImportJob(model=name), file)
    return await submitter.respond(job)
