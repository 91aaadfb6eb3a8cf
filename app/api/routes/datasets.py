"""Routes for datasets: tables that are uploaded once, and trained on or scored many times."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Path, Request, Response

from app.api.dependencies import PageNewestFirst
from app.api.external_data import require_permitted
from app.api.http import bodies
from app.api.http.forms import UploadForm, form_openapi, read_upload_form
from app.api.http.problems import problem_responses
from app.api.services import Services, ServicesDep
from app.api.submission import JOB_RESPONSES, SubmitterDep
from app.core.errors import Conflict, Forbidden, Invalid, NotFound
from app.registry.datasets import Dataset, DatasetSummary
from app.storage.pagination import Page
from app.tables.request_data import LocationData, QueryData
from app.tasks.specs import FileDataset, IngestJob

DatasetId = Annotated[str, Path(alias="id", pattern="^[A-Za-z0-9_-]{1,64}$")]

router = APIRouter(prefix="/datasets", tags=["Datasets"])


@router.post(
    "",
    status_code=201,
    response_model=Dataset,
    responses=JOB_RESPONSES | problem_responses(Forbidden, NotFound),
    openapi_extra=form_openapi(
        FileDataset, "location", "connection", "query", "dataset", "keep_file", required=[]
    ),
)
async def upload_dataset(
    request: Request, services: ServicesDep, submitter: SubmitterDep
) -> Response:
    """Store a CSV, TSV, Parquet, JSON or xlsx file as a typed table, and see its profile.

    Data that is in storage already is named by `location`, and data in a database by `connection`
    and `query`, in the form or in a JSON body.
    `dataset` reads again a file that was uploaded with `keep_file`, and makes a new dataset.
    """
    async with read_upload_form(request, services, FileDataset) as form:
        spec = await to_thread.run_sync(_job_spec, form, services)
        job = await submitter.submit(spec, form.file, spec.name)
    return await submitter.respond(job)


def _job_spec(form: UploadForm[FileDataset], services: Services) -> IngestJob:
    fields, name = form.fields, form.filename
    sources = {"dataset": fields.dataset, "location": fields.location, "query": fields.query}
    given = [key for key, source in ({"file": form.file} | sources).items() if source is not None]
    if len(given) > 1:
        detail = f"Give `{given[0]}` or `{given[1]}`, not both."
        raise Invalid.at([given[1]], "invalid_request", detail)
    if data := _external_data(fields):
        require_permitted(data, services.settings)
        name = data.name
    elif fields.dataset is not None:
        name, _ = services.registry.datasets.kept_file(fields.dataset)
    else:
        form.require_file()
    return IngestJob(
        name=name,
        location=name if isinstance(data, LocationData) else None,
        query=data if isinstance(data, QueryData) else None,
        dataset=fields.dataset,
        options=fields,
        keep_file=fields.keep_file,
    )


def _external_data(fields: FileDataset) -> QueryData | LocationData | None:
    if (fields.connection is None) != (fields.query is None):
        absent = "query" if fields.query is None else "connection"
        raise Invalid.at([absent], "invalid_request", "Give both `connection` and `query`.")
    if fields.keep_file and (fields.query or fields.location is not None):
        detail = "`keep_file` is for an upload. A query or a location can be read again."
        raise Invalid.at(["keep_file"], "invalid_request", detail)
    if fields.connection is not None and fields.query is not None:
        return QueryData(connection=fields.connection, query=fields.query, as_of=fields.as_of)
    if fields.location is not None:
        return LocationData(location=fields.location, as_of=fields.as_of)
    return None


@router.get("")
def list_datasets(services: ServicesDep, paging: PageNewestFirst) -> Page[DatasetSummary]:
    """Datasets, newest first."""
    return services.registry.datasets.page(paging)


@router.get("/{id}", responses=problem_responses(NotFound))
def get_dataset(dataset_id: DatasetId, services: ServicesDep) -> Dataset:
    """Each column's type, missing count and range or levels, and how the file was read."""
    return services.registry.datasets.get(dataset_id)


@router.delete(
    "/{id}",
    dependencies=bodies.NO_BODY,
    status_code=204,
    responses=problem_responses(NotFound, Conflict),
)
def delete_dataset(dataset_id: DatasetId, services: ServicesDep) -> None:
    """Delete a dataset that no unfinished job uses. Versions trained on it keep working."""
    services.registry.datasets.delete(dataset_id)
