"""Bytes under keys, in a folder or an object store, with the same promises in both."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from app.errors import Invalid, Unavailable
from app.settings import Settings
from app.storage.disk import chunks

log = logging.getLogger(__name__)


class Bucket:
    def __init__(self, settings: Settings) -> None:
        self._store = _store(
            settings.storage_url or (settings.data_dir / "blobs").resolve().as_uri()
        )

    def write(self, key: str, file: IO[bytes]) -> None:
        """Returns once the bytes would survive a power cut."""
        with _translated():
            self._store.put(key, chunks(file))
            if isinstance(self._store, LocalStore) and self._store.prefix:
                # obstore does not sync what it writes to a folder.
                _sync(self._store.prefix / key)
                _sync(self._store.prefix)

    def read(self, key: str, into: IO[bytes]) -> None:
        """Copies what is there, which for a missing key is nothing."""
        with _translated(), suppress(FileNotFoundError):
            for chunk in self._store.get(key):
                into.write(chunk)

    def delete(self, key: str) -> None:
        with _translated(), suppress(FileNotFoundError):
            self._store.delete(key)


def _store(url: str) -> ObjectStore:
    if url.startswith("file:///"):
        return LocalStore.from_url(url, mkdir=True)
    if url.startswith("s3://"):
        return from_url(url)
    raise Invalid(
        "invalid_setting", "CLASSIFYD_STORAGE_URL must be s3://BUCKET/PREFIX or file:///FOLDER."
    )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        log.warning("Blob storage failed: %s", error)
        raise Unavailable(
            "storage_unavailable",
            "Blob storage is unreachable or full; the server's log says which. Try again shortly.",
        ) from error
