"""Bytes under keys, in a folder or an object store, with the same guarantees in both."""

import fcntl
import io
import logging
import mmap
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

from app.config.limits import MB
from app.config.loopback import is_loopback
from app.core.errors import Invalid, NeedsOperator, Unavailable
from app.settings import Settings
from app.storage.disk import LinkableFile, chunks, translate_disk_errors

if TYPE_CHECKING:
    from obstore.store import ClientConfig

log = logging.getLogger(__name__)

PART_BYTES = 8 * MB
PARTS_AT_ONCE = 4
SMALL_BYTES = MB // 8
STALL_SECONDS = 20
SLOWEST_BYTES_PER_SECOND = 16 << 10

_PERMANENT_FAULTS = {
    re.compile("NoSuchBucket"): "does not exist. Create it, or correct CLASSIFYD_STORAGE_URL",
    re.compile("InvalidAccessKeyId|SignatureDoesNotMatch|AccessDenied|403 Forbidden|401 Unauth"): (
        "refuses the service's credentials. Check the AWS_* variables and the bucket's policy"
    ),
    re.compile("PermanentRedirect|AuthorizationHeaderMalformed|redirect without LOCATION"): (
        "is in another region. Check AWS_REGION"
    ),
}


class RangeReader(io.RawIOBase):
    """`read` returns the fetched buffer without copying, so Arrow can use it directly."""

    def __init__(self, size: int, fetch: Callable[[slice], memoryview]) -> None:
        self._size, self._fetch = size, fetch
        self._position = 0

    @classmethod
    def over(cls, content: memoryview) -> "RangeReader":
        return cls(len(content), content.__getitem__)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> memoryview:
        start = self._position
        self._position = self._size if size < 0 else min(start + size, self._size)
        if start >= self._position:
            return memoryview(b"")
        return self._fetch(slice(start, self._position))


class Bucket(Protocol):
    def write(self, key: str, file: IO[bytes]) -> None:
        """Returns once the bytes would survive a power cut."""

    def read(self, key: str, scratch: IO[bytes]) -> IO[bytes]:
        """The content as a local file: `scratch`, if it must be copied. A missing key is empty."""

    def open(self, key: str) -> RangeReader:
        """Open for range reads. A missing key reads as empty."""

    def delete(self, key: str) -> None:
        """A missing key is no error."""


def open_bucket(settings: Settings) -> Bucket:
    url = settings.storage_url
    if url is None:
        return FolderBucket(settings.data_dir.resolve() / "blobs")
    if url.startswith("file:///"):
        return FolderBucket(Path(unquote(url.removeprefix("file://"))))
    if url.startswith("s3://"):
        return S3Bucket(url)
    raise Invalid(
        "invalid_setting", "CLASSIFYD_STORAGE_URL must be s3://BUCKET/PREFIX or file:///FOLDER."
    )


class FolderBucket:
    """Writes in place, with no temporary file. Nothing refers to a key until its write returns,
    and a partial file left by a hard kill has a pending key, which the sweep removes."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self._path = path

    def write(self, key: str, file: IO[bytes]) -> None:
        with translate_disk_errors():
            try:
                if not (isinstance(file, LinkableFile) and file.link(self._path / key)):
                    with (self._path / key).open("wb") as target:
                        target.writelines(chunks(file))
                _fsync(self._path / key)
                _fsync(self._path)
            except OSError:
                self.delete(key)  # A full disk needs the room now, not at the next sweep.
                raise

    def read(self, key: str, scratch: IO[bytes]) -> IO[bytes]:
        with translate_disk_errors(), suppress(FileNotFoundError):
            return (self._path / key).open("rb")
        return scratch

    def open(self, key: str) -> RangeReader:
        """Memory-map the file. The map stays open while any buffer read from it is alive."""
        absent = suppress(FileNotFoundError, ValueError)  # An empty file cannot be mapped.
        with translate_disk_errors(), absent, (self._path / key).open("rb") as file:
            return RangeReader.over(
                memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            )
        return RangeReader.over(memoryview(b""))

    def delete(self, key: str) -> None:
        with translate_disk_errors():
            (self._path / key).unlink(missing_ok=True)


class S3Bucket:
    """Every call starts with a small request, which fails soon if the bucket stalls."""

    def __init__(self, url: str) -> None:
        self._url, self._store = url, s3_store(url)

    @cached_property
    def _uploads(self) -> S3Store:
        """An upload gets no answer until it has been sent, which on a slow link takes long."""
        seconds = PARTS_AT_ONCE * PART_BYTES // SLOWEST_BYTES_PER_SECOND
        return s3_store(self._url, answer_seconds=seconds, is_large=True)

    @cached_property
    def _downloads(self) -> S3Store:
        return s3_store(self._url, is_large=True)

    def write(self, key: str, file: IO[bytes]) -> None:
        size = file.seek(0, os.SEEK_END)
        with translate_s3_errors():
            if size > SMALL_BYTES:
                self._store.put(key, b"")
            (self._uploads if size > SMALL_BYTES else self._store).put(
                key,
                chunks(file),
                use_multipart=size > PART_BYTES,
                chunk_size=PART_BYTES,
                max_concurrency=PARTS_AT_ONCE,
            )

    def read(self, key: str, scratch: IO[bytes]) -> IO[bytes]:
        with translate_disk_errors(), translate_s3_errors(), _suppress_missing_key():
            response = self._store.get(key)
            if response.meta["size"] > PART_BYTES:
                response = self._downloads.get(key)
            for chunk in response:
                scratch.write(chunk)
        scratch.seek(0)
        return scratch

    def open(self, key: str) -> RangeReader:
        def fetch(span: slice) -> memoryview:
            store = self._downloads if span.stop - span.start > PART_BYTES else self._store
            with translate_s3_errors():
                return memoryview(store.get_range(key, start=span.start, end=span.stop))

        with translate_s3_errors(), _suppress_missing_key():
            return RangeReader(self._store.head(key)["size"], fetch)
        return RangeReader(0, fetch)

    def delete(self, key: str) -> None:
        with translate_s3_errors():
            self._store.delete(key)


def s3_store(url: str, answer_seconds: int | None = None, *, is_large: bool = False) -> S3Store:
    """obstore's defaults retry an outage for three minutes, and end a healthy transfer at 30 s.

    It retries only within `retry_timeout` of a transfer's start, so a large one gets longer.
    """
    retry_timeout = timedelta(days=1) if is_large else timedelta(seconds=5)
    try:
        return S3Store.from_url(
            url,
            client_options={
                "allow_http": True,  # Only an endpoint that is given as http:// uses it.
                "connect_timeout": "3s",
                "read_timeout": f"{answer_seconds or STALL_SECONDS}s",
                "timeout": "1d",
                **bypass_proxy_for_loopback(),
            },
            retry_config={"max_retries": 3, "retry_timeout": retry_timeout},
        )
    except (BaseError, ValueError) as error:
        detail = f"CLASSIFYD_STORAGE_URL or an AWS_* variable is wrong: {_short_message(error)}"
        raise Invalid("invalid_setting", detail) from error


def bypass_proxy_for_loopback() -> "ClientConfig":
    """obstore obeys HTTP_PROXY for any host, unless it is given a proxy, which can exclude one."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    host = urlsplit(endpoint).hostname or ""
    return {"proxy_url": endpoint, "proxy_excludes": host} if is_loopback(host) else {}


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if command := getattr(fcntl, "F_FULLFSYNC", None):  # On macOS, fsync stops at the cache.
            with suppress(OSError):  # Network file systems lack it.
                fcntl.fcntl(descriptor, command)
    finally:
        os.close(descriptor)


@contextmanager
def _suppress_missing_key() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error):
            raise


@contextmanager
def translate_s3_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, FileNotFoundError) as error:  # The latter is a bucket that does not exist.
        log.warning("The bucket failed: %s", _short_message(error))
        for sign, fault in _PERMANENT_FAULTS.items():
            if sign.search(str(error)):
                raise NeedsOperator("storage_misconfigured", f"The bucket {fault}.") from error
        raise Unavailable(
            "storage_unavailable",
            "The bucket is unreachable or full; the server's log says which. Try again shortly.",
        ) from error


def _short_message(error: Exception) -> str:
    """obstore's message, without the dump of the Rust error that follows it."""
    return str(error).partition("\n\nDebug source")[0]
