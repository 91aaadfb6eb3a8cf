"""The tables that jobs work on. Each partition's loader pickles, and reads storage by itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO

import pyarrow as pa

from app.pipeline.schema import Schema
from app.registry.datasets import StoredDataset
from app.storage.blobs import Blob
from app.storage.bucket import open_bucket
from app.tables.features import check_options
from app.tables.files.convert import convert
from app.tables.files.options import ReadOptions
from app.tables.files.partition_files import stored_table
from app.tables.files.profile import Profile
from app.tables.files.source import OnFraction
from app.tables.inline import inline_table
from app.tables.request_data import InlineData, StoredData
from app.tables.table import Table
from app.tasks.backend import Backend
from app.training.request import TrainingSpec


def training_table(data: InlineData | StoredData, spec: TrainingSpec, backend: Backend) -> Table:
    """The spec's `target` and `types` type inline rows; a dataset was typed on upload."""
    if isinstance(data, InlineData):
        return inline_table(data, spec.target, spec.types, backend.settings)
    return open_dataset(backend.registry.datasets.contents(data.dataset), backend)


def scoring_table(
    data: InlineData | StoredData, target: str | None, schemas: Sequence[Schema], backend: Backend
) -> Table:
    """New rows for trained models. Inline rows are named and typed by the first that has them."""
    if isinstance(data, StoredData):
        table = open_dataset(backend.registry.datasets.contents(data.dataset), backend, True)
        for schema in schemas:
            check_options(schema, table.given_options, "when uploading the dataset")
        return table
    first, target = schemas[0], target or schemas[0].target
    if data.columns is None and isinstance(data.rows[0], list):
        labelled = target is not None and len(data.rows[0]) == len(first.names) + 1
        data = data.model_copy(
            update={"columns": [*first.names, target][: len(first.names) + labelled]}
        )
    types = {f.name: f.type for schema in reversed(schemas) for f in schema.features if f.used}
    return inline_table(data, target, types, backend.settings, first)


def open_dataset(contents: StoredDataset, backend: Backend, keep_markers: bool = False) -> Table:
    bucket = open_bucket(backend.settings)
    openers = [partial(bucket.open, key) for key in contents.keys]
    return stored_table(contents.profile, openers, keep_markers)


def store_partitions(
    files: Mapping[str, IO[bytes]],
    options: ReadOptions,
    backend: Backend,
    progress: OnFraction,
    needed: Callable[[str], bool] = lambda name: True,
) -> tuple[Profile, list[Blob]]:
    """Convert files to pending blobs. A refusal leaves none."""
    parts: list[Blob] = []

    def write(content: pa.Buffer) -> None:
        parts.append(backend.blobs.put(pa.BufferReader(content)))

    try:
        return convert(files, options, backend.settings, write, progress, needed), parts
    except Exception:
        _remove(parts, backend)
        raise


@contextmanager
def temporary_table(profile: Profile, parts: Sequence[Blob], backend: Backend) -> Iterator[Table]:
    """The table in pending blobs, which are removed after this one use."""
    try:
        yield open_dataset(StoredDataset(profile, [blob.key for blob in parts]), backend)
    finally:
        _remove(parts, backend)


def _remove(parts: Sequence[Blob], backend: Backend) -> None:
    """No row has ever referred to these, so their bytes need no period of grace."""
    with backend.database.write() as connection:
        backend.blobs.discard(connection, [blob.key for blob in parts])
    backend.blobs.remove(blob.key for blob in parts)
