"""Storing an uploaded file, or the files at a location, as a dataset."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import IO

from sqlalchemy import Connection

from app.jobs.job import Document
from app.jobs.leases import Commit
from app.storage.holdings import Holdings
from app.tasks.context import Context
from app.tasks.orders import Ingest
from app.tasks.tables import store_partitions


def ingest_dataset(order: Ingest, context: Context) -> Commit:
    backend, progress = context.backend, context.stage("reading", 0, 1)
    with _files(order, context) as files:
        profile, parts = store_partitions(files, order.options, backend, progress)

    def commit(connection: Connection) -> Document:
        dataset = backend.registry.datasets.add(connection, order.name, profile, parts)
        return Document(text=dataset.model_dump_json(), created=f"/datasets/{dataset.id}")

    return commit


@contextmanager
def _files(order: Ingest, context: Context) -> Iterator[Mapping[str, IO[bytes]]]:
    if order.location is None:
        with context.open_input() as file:
            yield {order.name: file}
    else:
        with closing(Holdings(order.location, context.backend.settings)) as files:
            yield files
