"""Storing an uploaded file as a dataset."""

from sqlalchemy import Connection

from app.jobs.job import Document
from app.jobs.leases import Commit
from app.tasks.context import Context
from app.tasks.orders import Ingest
from app.tasks.tables import store_partitions


def ingest_dataset(order: Ingest, context: Context) -> Commit:
    backend, progress = context.backend, context.stage("reading", 0, 1)
    with context.open_input() as file:
        profile, parts = store_partitions({order.name: file}, order.options, backend, progress)

    def commit(connection: Connection) -> Document:
        dataset = backend.registry.datasets.add(connection, order.name, profile, parts)
        return Document(text=dataset.model_dump_json(), created=f"/datasets/{dataset.id}")

    return commit
