"""Reading a Delta Lake table at its current version, with the extra `[delta]`."""

import os
from collections.abc import Generator
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from app.config.locations import Location
from app.core.errors import Forbidden, Invalid
from app.core.values import quoted
from app.storage.bucket import STALL_SECONDS, bypass_proxy_for_loopback
from app.storage.external_files import FileSystem

MAX_MESSAGE = 300
# One stream, so that a table gives its rows in the same order each time and in bounded memory.
_SESSION = {"datafusion.execution.target_partitions": "1"}


def read_delta(location: Location, file_system: FileSystem) -> Generator[pa.RecordBatch]:
    """The library applies the table's deletion vectors, column mapping and partition values."""
    name = quoted(str(location.path))
    try:
        from deltalake import DeltaTable
    except ImportError:
        detail = (
            f"{name} holds a Delta Lake table, and reading one needs an extra. Have the operator "
            'run: pip install "classifyd[delta]"'
        )
        raise Invalid.at(["location"], "unsupported_table", detail) from None
    try:
        if location.bucket is None:
            table = DeltaTable(location.path.as_uri())
        else:
            url = f"s3://{location.bucket}{location.path.as_uri().removeprefix('file://')}"
            table = DeltaTable(url, storage_options=_s3_options())
        _check_files(pa.table(table.get_add_actions(flatten=True)), location.path, file_system)
        yield from pa.RecordBatchReader.from_stream(table.scan(session_config=_SESSION))
    except (Forbidden, Invalid, MemoryError):
        raise
    except Exception as error:  # The library raises some faults as plain exceptions.
        cause = " ".join(str(error).split())[:MAX_MESSAGE]
        detail = f"The Delta Lake table {name} cannot be read: {cause}"
        raise Invalid.at(["location"], "invalid_location", detail) from None


def _check_files(files: pa.Table, folder: PurePosixPath, file_system: FileSystem) -> None:
    """A table's log may name any file, as that of a shallow clone does."""
    kinds = [name for name in files.column_names if name == "deletion_vector.storage_type"]
    has_absolute_vector = any("p" in files[name].to_pylist() for name in kinds)
    for text in files["path"].to_pylist():
        path = PurePosixPath(unquote(text))
        has_scheme = ":" in PurePosixPath(text).parts[0].partition("=")[0]
        if has_absolute_vector or has_scheme or path.is_absolute() or ".." in path.parts:
            raise Forbidden(
                "location_forbidden",
                f"The Delta Lake table {quoted(str(folder))} names files by their whole paths, as "
                "a shallow clone does. Only a table whose files are in its own folder is read.",
            )
        file_system.require_readable(folder / path)


def _s3_options() -> dict[str, str]:
    """As the service's own bucket has them. The keys and the endpoint come from `AWS_*`."""
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return {
        "aws_region": region,
        "allow_http": "true",
        "connect_timeout": "3s",
        "timeout": f"{15 * STALL_SECONDS}s",
        "max_retries": "3",
        **{key: str(value) for key, value in bypass_proxy_for_loopback().items()},
    }
