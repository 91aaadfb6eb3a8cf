"""The files that a job reads: its upload, the files at a location, or a query's spooled rows."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import IO

import pyarrow as pa

from app.config.locations import FolderColumns, require_allowed
from app.core.errors import Invalid
from app.core.values import quoted
from app.storage.delta import read_delta
from app.storage.external_files import LocationFiles, NoFiles, open_file_system
from app.tables.files.fileset import FileSet
from app.tables.files.options import ReadOptions
from app.tables.files.source import FileSource
from app.tables.files.spool import spool
from app.tables.request_data import ExternalData, LocationData, QueryData
from app.tasks.context import TaskContext
from app.tasks.specs import NO_ROWS


@dataclass(frozen=True)
class InputFiles:
    files: Mapping[str, IO[bytes]]
    folder_columns: FolderColumns = field(default_factory=dict)


@contextmanager
def open_files(data: ExternalData | None, context: TaskContext) -> Iterator[InputFiles]:
    """Without `data`, the file is the job's input."""
    with ExitStack() as stack:
        if data is None:
            yield InputFiles({"file": stack.enter_context(context.open_input())})
        elif isinstance(data, QueryData):
            # Most jobs have no query, and should not wait for these imports.
            from app.connections.reading import read_query

            context.progress(0, "querying")
            batches = read_query(data, context.backend.settings)
            yield _spooled(batches, "The query gave no rows.", context, stack)
        else:
            yield _at_location(data, context, stack)


@contextmanager
def open_as_one(
    data: ExternalData | None, options: ReadOptions, context: TaskContext
) -> Iterator[FileSource]:
    with open_files(data, context) as found:
        limits = context.backend.settings
        yield FileSet(found.files, options, limits, found.folder_columns).as_source()


def _at_location(data: LocationData, context: TaskContext, stack: ExitStack) -> InputFiles:
    settings = context.backend.settings
    location = require_allowed(data.name, settings.dataset_prefixes)
    file_system = open_file_system(location, settings)
    if file_system.has_delta_log(location.path):
        if_empty = f"The Delta Lake table {quoted(data.name)} has no rows."
        return _spooled(read_delta(location, file_system), if_empty, context, stack)
    try:
        files = stack.enter_context(closing(LocationFiles(data.name, settings)))
    except NoFiles as error:
        if data.name == data.location:
            raise
        raise Invalid.at(["location"], NO_ROWS, error.detail) from None  # There is none that day.
    return InputFiles(files, files.folder_columns)


def _spooled(
    batches: Generator[pa.RecordBatch], if_empty: str, context: TaskContext, stack: ExitStack
) -> InputFiles:
    """The source is let go before the rows are used, so no transaction stays open during a fit."""
    backend = context.backend
    with closing(batches):
        file = spool(
            batches, lambda: stack.enter_context(backend.blobs.scratch()), backend.settings
        )
    if file is None:
        raise Invalid(NO_ROWS, if_empty)
    return InputFiles({"file": file})
