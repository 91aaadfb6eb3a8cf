"""Routes that export and import a version as one file."""

from collections.abc import Iterator
from io import BytesIO
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.api.dependencies import ModelName, Selector
from app.api.http.downloads import download
from app.api.http.multipart import read_upload
from app.api.http.problems import problem_responses
from app.api.http.unknown_parameters import warning_header
from app.api.services import ServicesDep
from app.api.submission import JOB_RESPONSES, SubmitterDep
from app.core.errors import NotFound
from app.core.notices import Notice
from app.core.values import listed
from app.export.description import describe
from app.export.points import tabulate_points
from app.export.process import export_slot, print_in_process
from app.export.reasons import with_reasons
from app.export.request import (
    USUAL_SCALE,
    Export,
    ExportFormat,
    PointsScale,
    SqlDialect,
    SqlOptions,
)
from app.pipeline.reasons import MAX_REASONS
from app.registry.versions import Version
from app.storage.offload import in_storage_thread
from app.tasks.specs import ImportJob

ZIP = "application/zip"
PARAMETERS = {
    "sql": ("dialect", "table", "schema", "keep", "reasons"),
    "points": tuple(PointsScale.model_fields),
}
BINARY = {"type": "string", "format": "binary"}
FILE_TYPES: dict[ExportFormat, tuple[str, str]] = {
    "sql": ("text/plain", ".sql"),
    "onnx": ("application/octet-stream", ".onnx"),
    "scorecard": ("text/csv", ".csv"),
    "points": ("text/csv", "-points.csv"),
}
DOWNLOADS = {kind: {"schema": BINARY} for kind in [ZIP, *(kind for kind, _ in FILE_TYPES.values())]}
FORM = {"type": "object", "properties": {"file": BINARY}, "required": ["file"]}
UPLOAD = {"multipart/form-data": {"schema": FORM}, "application/octet-stream": {"schema": BINARY}}

router = APIRouter(prefix="/models/{name}", tags=["Export and import"])


@router.get(
    "/export",
    response_class=Response,
    responses={200: {"content": DOWNLOADS}, **problem_responses(NotFound)},
)
@in_storage_thread
def export_version(
    name: ModelName,
    request: Request,
    services: ServicesDep,
    version: Selector = None,
    format: Annotated[ExportFormat | None, Query(description="Default: the zip.")] = None,
    dialect: Annotated[SqlDialect, Query(description="For `sql`.")] = "postgresql",
    table: Annotated[str, Query(description="For `sql`: the table to score.")] = "input",
    schema: Annotated[str | None, Query(description="For `sql`: the table's schema.")] = None,
    keep: Annotated[
        tuple[str, ...], Query(description="For `sql`: a column to pass through. Repeat for more.")
    ] = (),
    reasons: Annotated[
        int | None,
        Query(ge=1, le=MAX_REASONS, description="For `sql`: how many reasons to give each row."),
    ] = None,
    base_points: Annotated[
        float, Query(ge=-1e6, le=1e6, description="For `points`: the score at `base_odds`.")
    ] = USUAL_SCALE.base_points,
    base_odds: Annotated[
        float, Query(ge=1e-6, le=1e6, description="For `points`: odds against the positive class.")
    ] = USUAL_SCALE.base_odds,
    pdo: Annotated[
        float, Query(ge=1, le=1e6, description="For `points`: the points that double the odds.")
    ] = USUAL_SCALE.pdo,
) -> Response:
    """One version as a zip that can be imported, or as SQL, ONNX, a scorecard or points.

    A `knn` model holds its training rows, and a model with a `kernel` holds some of them.
    """
    stored = services.registry.versions.locate(name, version)
    warnings = list(_unused_options(request, format))
    if format is None:
        source = services.registry.artifacts.open(stored)
        response = download(source, stored.blob.size, ZIP, f"{name}-{stored.version}.zip")
        return _with_warnings(response, warnings)
    sql = SqlOptions(dialect=dialect, table=table, table_schema=schema, keep=keep)
    with export_slot():
        pipeline, points = services.registry.artifacts.load(stored).pipeline, []
        if format == "points":
            scale = PointsScale(base_points=base_points, base_odds=base_odds, pdo=pdo)
            points = tabulate_points(pipeline, scale)
        export = Export(
            format=format,
            model=name,
            version=stored.version,
            scoring=describe(pipeline),
            sql=sql,
            points=points,
        )
        if reasons and format == "sql":
            export = with_reasons(export, pipeline, reasons)
        content = print_in_process(export)
    media_type, suffix = FILE_TYPES[format]
    response = download(
        BytesIO(content), len(content), media_type, f"{name}-{stored.version}{suffix}"
    )
    if export.disclosure:
        warnings.append(Notice(code="holds_training_rows", message=export.disclosure))
    return _with_warnings(response, warnings)


def _unused_options(request: Request, format: ExportFormat | None) -> Iterator[Notice]:
    for own, names in PARAMETERS.items():
        if own != format and (given := [name for name in names if name in request.query_params]):
            message = f"Only `format={own}` takes {listed(given)}, and this export is not that."
            yield Notice(code="unused_parameter", message=message)


def _with_warnings(response: Response, warnings: list[Notice]) -> Response:
    response.raw_headers += map(warning_header, warnings)
    return response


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
