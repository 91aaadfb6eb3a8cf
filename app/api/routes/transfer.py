"""Routes that export and import a version as one file."""

from fastapi import APIRouter, Request, Response

from app.api.downloads import download
from app.api.long_work import JOB_RESPONSES, LongWork
from app.api.parameters import Name, Selector
from app.api.problems import problems
from app.api.services import Service
from app.api.uploads import uploaded
from app.errors import NotFound
from app.registry.version import Version
from app.tasks.orders import Import

ZIP = "application/zip"
BINARY = {"type": "string", "format": "binary"}
FORM = {"type": "object", "properties": {"file": BINARY}, "required": ["file"]}
UPLOAD = {"multipart/form-data": {"schema": FORM}, "application/octet-stream": {"schema": BINARY}}

router = APIRouter(prefix="/models/{name}", tags=["Export and import"])


@router.get(
    "/export",
    response_class=Response,
    responses={200: {"content": {ZIP: {"schema": BINARY}}}, **problems(NotFound)},
)
def export_version(name: Name, services: Service, version: Selector = None) -> Response:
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
    name: Name, request: Request, services: Service, work: LongWork
) -> Response:
    """Add an exported file as a new version. Send it as the body, or as the form field `file`."""
    async with uploaded(request, services) as file:
        job = await work.submit(Import(model=name), file)
    return await work.answer(job)
