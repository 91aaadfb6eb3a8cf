"""A key-value store for files, with the same guarantees in a local folder and in S3."""

import logging
import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Protocol
from urllib.parse import unquote

from obstore.exceptions import BaseError
from obstore.store import S3Store

from app.errors import Invalid, Unavailable
from app.limits import MB
from app.settings import Settings
from app.storage.disk import chunks, disk_faults
from app.storage.ranges import Ranges

log = logging.getLogger(__name__)

PART_BYTES = 8 * MB


class Bucket(Protocol):
    def write(self, key: str, file: IO[bytes]) -> None:
        """Returns once the bytes would survive a power cut."""

    def read(self, key: str, into: IO[bytes]) -> None:
        """Copy the content into a file. A missing key copies nothing."""

    def open(self, key: str) -> Ranges:
        """Open for range reads. A missing key reads as empty."""

    def delete(self, key: str) -> None:
        """A missing key is no error."""


def open_bucket(settings: Settings) -> Bucket:
    url = settings.storage_url
    if url is None:
        return Folder(settings.data_dir.resolve() / "blobs")
    if url.startswith("file:///"):
        return Folder(Path(unquote(url.removeprefix("file://"))))
    if url.startswith("s3://"):
        return S3(url)
    raise Invalid(
        "invalid_setting", "CLASSIFYD_STORAGE_URL must be s3://BUCKET/PREFIX or file:///FOLDER."
    )


class Folder:
    """Writes in place, with no temporary file. Nothing refers to a key until its write returns,
    and a partial file left by a hard kill has a pending key, which the sweep removes."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self._path = path

    def write(self, key: str, file: IO[bytes]) -> None:
        with disk_faults():
            try:
                with (self._path / key).open("wb") as target:
                    target.writelines(chunks(file))
                _fsync(self._path / key)
                _fsync(self._path)
            except OSError:
                self.delete(key)  # A full disk needs the room now, not at the next sweep.
                raise

    def read(self, key: str, into: IO[bytes]) -> None:
        with disk_faults(), suppress(FileNotFoundError), (self._path / key).open("rb") as source:
            shutil.copyfileobj(source, into, MB)

    def open(self, key: str) -> Ranges:
        """Memory-map the file. The map stays open while any buffer read from it is alive."""
        absent = suppress(FileNotFoundError, ValueError)  # An empty file cannot be mapped.
        with disk_faults(), absent, (self._path / key).open("rb") as file:
            return Ranges.over(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
        return Ranges.over(memoryview(b""))

    def delete(self, key: str) -> None:
        with disk_faults():
            (self._path / key).unlink(missing_ok=True)


class S3:
    def __init__(self, url: str) -> None:
        self._store = s3_store(url)

    def write(self, key: str, file: IO[bytes]) -> None:
        large = file.seek(0, os.SEEK_END) > PART_BYTES
        with outages():
            self._store.put(
                key, chunks(file), use_multipart=large, chunk_size=PART_BYTES, max_concurrency=4
            )

    def read(self, key: str, into: IO[bytes]) -> None:
        with disk_faults(), outages(), suppress(FileNotFoundError):
            for chunk in self._store.get(key):
                into.write(chunk)

    def open(self, key: str) -> Ranges:
        def fetch(span: slice) -> memoryview:
            with outages():
                return memoryview(self._store.get_range(key, start=span.start, end=span.stop))

        with outages(), suppress(FileNotFoundError):
            return Ranges(self._store.head(key)["size"], fetch)
        return Ranges(0, fetch)

    def delete(self, key: str) -> None:
        with outages():
            self._store.delete(key)


def s3_store(url: str) -> S3Store:
    # The defaults retry an outage for three minutes, and cut off a healthy download at 30 s.
    try:
        return S3Store.from_url(
            url,
            client_options={
                "allow_http": True,  # Only an endpoint that is given as http:// uses it.
                "connect_timeout": "3s",
                "read_timeout": "20s",
                "timeout": "1d",
            },
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
        )
    except (BaseError, ValueError) as error:
        detail = f"CLASSIFYD_STORAGE_URL or an AWS_* variable is wrong: {_short_message(error)}"
        raise Invalid("invalid_setting", detail) from error


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def outages() -> Iterator[None]:
    try:
        yield
    except (BaseError, FileNotFoundError) as error:  # The latter is a bucket that does not exist.
        log.warning("The bucket failed: %s", _short_message(error))
        raise Unavailable(
            "storage_unavailable",
            "The bucket is unreachable, missing or full; the server's log says which. "
            "Try again shortly.",
        ) from error


def _short_message(error: Exception) -> str:
    """obstore's message, without the dump of the Rust error that follows it."""
    return str(error).partition("\n\nDebug source")[0]
