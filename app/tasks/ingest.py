"""Storing an uploaded file, or the files at a location, as a dataset."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import IO

from sqlalchemy import Connection

from app.jobs.job import JsonResult
from app.jobs.leases import Commit
from app.storage.external_files import LocationFiles
from app.tasks.context import TaskContext
from app.tasks.specs import IngestJob
from app.tasks.tables import store_partitions


def ingest_dataset(spec: IngestJob, context: TaskContext) -> Commit:
    backend, progress = context.backend, context.stage("reading", 0, 1)
    with _files(spec, context) as files:
        in_folders = files.folder_columns if isinstance(files, LocationFiles) else {}
        profile, parts = store_partitions(
            files, spec.options, backend, progress, folder_columns=in_folders
        )
        file = backend.blobs.put(files[spec.name]) if spec.keep_file else None

    def commit(connection: Connection) -> JsonResult:
        dataset = backend.registry.datasets.add(
            connection, spec.name, profile, parts, spec.options, file=file
        )
        return JsonResult(text=dataset.model_dump_json(), created=f"/datasets/{dataset.id}")

    return commit


@contextmanager
def _files(spec: IngestJob, context: TaskContext) -> Iterator[Mapping[str, IO[bytes]]]:
    if spec.location is not None:
        with closing(LocationFiles(spec.location, context.backend.settings)) as files:
            yield files
    elif spec.dataset is not None:
        _, blob = context.backend.registry.datasets.kept_file(spec.dataset)
        with context.backend.blobs.open(blob, f"The file of the dataset {spec.dataset}") as file:
            yield {spec.name: file}
    else:
        with context.open_input() as file:
            yield {spec.name: file}
