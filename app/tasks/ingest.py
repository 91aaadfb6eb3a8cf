"""Storing an uploaded file, the files at a location or the rows of a query as a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from app.jobs.job import JsonResult
from app.jobs.leases import Commit
from app.tables.request_data import LocationData
from app.tasks.context import TaskContext
from app.tasks.inputs import InputFiles, open_files
from app.tasks.specs import IngestJob
from app.tasks.tables import store_partitions


def ingest_dataset(spec: IngestJob, context: TaskContext) -> Commit:
    backend = context.backend
    with _open(spec, context) as found:
        progress = context.stage("reading", 0, 1)
        profile, parts = store_partitions(found, spec.options, backend, progress)
        file = backend.blobs.put(*found.files.values()) if spec.keep_file else None

    def commit(connection: Connection) -> JsonResult:
        dataset = backend.registry.datasets.add(
            connection, spec.name, profile, parts, spec.options, file=file
        )
        return JsonResult(text=dataset.model_dump_json(), created=f"/datasets/{dataset.id}")

    return commit


@contextmanager
def _open(spec: IngestJob, context: TaskContext) -> Iterator[InputFiles]:
    if spec.dataset is not None:
        _, blob = context.backend.registry.datasets.kept_file(spec.dataset)
        with context.backend.blobs.open(blob, f"The file of the dataset {spec.dataset}") as file:
            yield InputFiles({spec.name: file})
    else:
        data = spec.query if spec.location is None else LocationData(location=spec.location)
        with open_files(data, context) as found:
            yield found
