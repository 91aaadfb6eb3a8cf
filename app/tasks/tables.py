"""The tables that jobs work on. Each partition's loader pickles, and reads storage by itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import product

import pyarrow as pa

from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Label, quoted
from app.monitoring.log.table import KeyColumns, LoggedRows
from app.pipeline.schema import Schema
from app.registry.datasets import StoredDataset
from app.storage.blobs import Blob
from app.tables.concatenation import concatenate
from app.tables.features import check_markers_kept, check_options
from app.tables.files.convert import convert
from app.tables.files.options import ReadOptions
from app.tables.files.partition_files import stored_table
from app.tables.files.profile import Profile
from app.tables.files.source import OnFraction
from app.tables.inline import LABELS, inline_table
from app.tables.omitted_keys import with_omitted_features
from app.tables.request_data import CombinedData, Data, InlineData, dataset_ids
from app.tables.table import DatasetSource, Sources, SuspectSpan, Table
from app.tasks.backend import Backend
from app.tasks.inputs import InputFiles
from app.training.request import TrainingSpec

UPLOAD = "the file"
"""The id, and the name in messages, of a request's own file where it stands among datasets."""


def training_table(
    data: Data,
    spec: TrainingSpec,
    backend: Backend,
    model: str,
    pending: Mapping[str, StoredDataset] = {},
    suspect: Sequence[SuspectSpan] = (),
) -> Table:
    """The spec's `target` and `types` type inline rows; a dataset was typed on upload.

    `pending` has, by id, the datasets that the job has yet to register.
    """
    if isinstance(data, InlineData):
        return inline_table(data, spec.target, spec.types, backend.settings)
    tables = _open_datasets(data, backend, keep_markers=False, pending=pending)
    log = _open_log(data, model, backend, True, (spec.id_column, spec.time_column), suspect)
    return _combine(tables, log, spec.target or LABELS, spec.label_map, True, spec.features or ())


def scoring_table(
    data: Data,
    target: str | None,
    schemas: Sequence[Schema],
    backend: Backend,
    model: str,
    label_map: Mapping[str, Label] = {},
    *,
    labelled: bool = False,
    pending: Mapping[str, StoredDataset] = {},
) -> Table:
    """New rows for versions of `model`. With `labelled`, logged rows must have an outcome."""
    if isinstance(data, InlineData):
        return _inline_scoring_table(data, target, schemas, backend)
    tables = _open_datasets(data, backend, keep_markers=True, pending=pending)
    for (source, table), schema in product(tables.items(), schemas):
        if table.may_omit_nulls:
            tables[source] = with_omitted_features(tables[source], schema)
        where = "with the file" if source == UPLOAD else "when uploading the dataset"
        check_options(schema, table.given_options, where)
        levels = {
            feature.name.casefold(): feature.categories
            for feature in schema.features
            if feature.used
        }
        for column in table.columns:
            check_markers_kept(column, levels.get(column.name.casefold()) or [])
    id_column = next((each.id_column for each in schemas if each.id_column), None)
    time = next(
        (each.time.name for each in schemas if each.time and each.time.type == "date"), None
    )
    log = _open_log(data, model, backend, labelled, (id_column, time))
    target = target or schemas[0].target or LABELS
    columns = {column.name.casefold() for table in tables.values() for column in table.columns}
    has_labels = target.casefold() in columns or (log is not None and log.has_labels)
    return _combine(tables, log, target if has_labels else None, label_map, for_training=False)


def _open_log(
    data: Data,
    model: str,
    backend: Backend,
    labelled: bool,
    keys: KeyColumns,
    suspect: Sequence[SuspectSpan] = (),
) -> LoggedRows | None:
    if not isinstance(data, CombinedData) or data.log is None:
        return None
    state = backend.registry.models.state(model)
    return LoggedRows(backend.log, backend.blobs, state, data.log, labelled, keys, suspect)


def _combine(
    datasets: Mapping[str, Table],
    log: LoggedRows | None,
    target: str | None,
    label_map: Mapping[str, Label],
    for_training: bool,
    features: Sequence[str] = (),
) -> Table:
    """The datasets, and then the logged rows with their outcomes as `target`."""
    if log is None:
        return concatenate(datasets, for_training=for_training, features=features)
    warnings = [] if log.source.rows else [Notice(code="empty_log", message=log.why_empty)]
    if warnings and not datasets:
        raise Invalid.at(["data", "log"], "empty_log", log.why_empty)
    warnings += map(_left_out_warning, log.source.left_out)
    tables = {**datasets, **log.tables(target, label_map, for_training)}
    table = concatenate(tables, for_training=for_training, features=features)
    sources = Sources(datasets=table.sources.datasets, log=log.source)
    return replace(table, sources=sources, warnings=[*table.warnings, *warnings])


def _left_out_warning(span: SuspectSpan) -> Notice:
    days = dict.fromkeys(f"{each:%F}" for each in (span.since, span.until - timedelta(seconds=1)))
    message = (
        f"Left out, since a gate found them suspect: the logged rows of {' to '.join(days)}. They "
        "come back when they are scored again or get new outcomes."
    )
    return Notice(code="suspect_data_left_out", message=message)


def _open_datasets(
    data: Data, backend: Backend, keep_markers: bool, pending: Mapping[str, StoredDataset] = {}
) -> dict[str, Table]:
    """The datasets as tables, keyed by how messages name them."""
    tables = {}
    for dataset_id in dataset_ids(data):
        contents = pending.get(dataset_id) or backend.registry.datasets.contents(dataset_id)
        table = open_dataset(contents, backend, keep_markers)
        source = DatasetSource(
            id=dataset_id, name=contents.name, checksum=table.checksum, rows=table.rows
        )
        words = f"the dataset {quoted(contents.name)} ({dataset_id})"
        tables[UPLOAD if dataset_id == UPLOAD else words] = replace(
            table, sources=Sources(datasets=[source])
        )
    return tables


def _inline_scoring_table(
    data: InlineData, target: str | None, schemas: Sequence[Schema], backend: Backend
) -> Table:
    """The rows are named and typed by the first schema that has each column."""
    first, target = schemas[0], target or schemas[0].target
    if data.columns is None and isinstance(data.rows[0], list):
        labelled = target is not None and len(data.rows[0]) == len(first.names) + 1
        data = data.model_copy(
            update={"columns": [*first.names, target][: len(first.names) + labelled]}
        )
    types = {f.name: f.type for schema in reversed(schemas) for f in schema.features if f.used}
    return inline_table(data, target, types, backend.settings, first)


def open_dataset(contents: StoredDataset, backend: Backend, keep_markers: bool = False) -> Table:
    openers = [partial(backend.blobs.bucket.open, key) for key in contents.keys]
    return stored_table(contents.profile, openers, keep_markers)


def store_partitions(
    found: InputFiles,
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
        return convert(
            found.files, options, backend.settings, write, progress, needed, found.folder_columns
        ), parts
    except Exception:
        remove_partitions(parts, backend)
        raise


def remove_partitions(parts: Sequence[Blob], backend: Backend) -> None:
    """No database row has referred to these blobs, so they need no grace period."""
    with backend.database.write() as connection:
        backend.blobs.discard(connection, [blob.key for blob in parts])
    backend.blobs.remove(blob.key for blob in parts)
