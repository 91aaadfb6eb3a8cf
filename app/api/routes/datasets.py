"""Routes for datasets: tables that are uploaded once, and trained on or scored many times."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from app.api.forms import Form, form_body, table_form
from app.api.long_work import JOB_RESPONSES, LongWork
from app.api.parameters import NewestFirst
from app.api.problems import problems
from app.api.services import Service
from app.errors import Conflict, Forbidden, Invalid, NotFound
from app.locations import allowed
from app.registry.dataset import Dataset, DatasetSummary
from app.settings import Settings
from app.storage.pages import Page
from app.tasks.forms import FileDataset
from app.tasks.orders import Ingest

DatasetId = Annotated[str, Path(alias="id", pattern="^[A-Za-z0-9_-]{1,64}$")]

router = APIRouter(prefix="/datasets", tags=["Datasets"])


@router.post(
    "",
    status_code=201,
    response_model=Dataset,
    responses=JOB_RESPONSES | problems(Forbidden),
    openapi_extra=form_body(FileDataset, "location", required=[]),
)
async def upload_dataset(request: Request, services: Service, work: LongWork) -> Response:
    """Store a CSV, TSV, Parquet, JSON or xlsx file as a typed table, and see its profile.

    Data that is in storage already is named by `location`, in the form or in a JSON body.
    """
    async with table_form(request, services, FileDataset) as form:
        job = await work.submit(_job_spec(form, services.settings), form.file)
    return await work.answer(job)


def _job_spec(form: Form[FileDataset], settings: Settings) -> Ingest:
    location = form.fields.location
    if location is None:
        form.require_file()
    elif form.file is not None:
        raise Invalid.at(["location"], "invalid_request", "Give `file` or `location`, not both.")
    else:
        allowed(location, settings.dataset_prefixes)
    return Ingest(name=location or form.filename, location=location, options=form.fields)


@router.get("")
def list_datasets(services: Service, window: NewestFirst) -> Page[DatasetSummary]:
    """Datasets, newest first."""
    return services.registry.datasets.page(window)


@router.get("/{id}", responses=problems(NotFound))
def get_dataset(dataset_id: DatasetId, services: Service) -> Dataset:
    """Each column's type, missing count and range or levels, and how the file was read."""
    return services.registry.datasets.get(dataset_id)


@router.delete("/{id}", status_code=204, responses=problems(NotFound, Conflict))
def delete_dataset(dataset_id: DatasetId, services: Service) -> None:
    """Delete a dataset that no unfinished job uses. Versions trained on it keep working."""
    services.registry.datasets.delete(dataset_id)
