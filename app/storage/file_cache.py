"""A bounded folder of local copies, named by checksum and shared by a machine's processes."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from app.storage.disk import sha256


class FileCache:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes

    def open(self, checksum: str, source: IO[bytes]) -> IO[bytes]:
        """Open the cached copy, first making it if absent or corrupt. It survives eviction."""
        path = self._folder / checksum
        with suppress(FileNotFoundError):
            os.utime(path)
            copy = path.open("rb")
            if sha256(copy) == checksum:
                return copy
            copy.close()
        return self._add(path, source)

    def _add(self, path: Path, source: IO[bytes]) -> IO[bytes]:
        self._folder.mkdir(exist_ok=True)
        self._evict(source.seek(0, os.SEEK_END))
        source.seek(0)
        descriptor, partial = tempfile.mkstemp(dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                shutil.copyfileobj(source, file)
                copy = os.fdopen(os.dup(descriptor), "rb")
        except OSError:
            Path(partial).unlink(missing_ok=True)  # Free the space, in case the disk is full.
            raise
        with suppress(FileNotFoundError):  # Evicted already, by another process.
            Path(partial).replace(path)
        return copy

    def _evict(self, needed: int) -> None:
        entries = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            needed += size
            if needed > self._max_bytes:
                path.unlink(missing_ok=True)
