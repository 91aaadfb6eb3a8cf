"""Files on this machine: scratch files, checksums and a bounded cache of local copies."""

import hashlib
import io
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from app.config.limits import MB
from app.core.errors import Unavailable

log = logging.getLogger(__name__)


@contextmanager
def scratch_file(folder: Path) -> Iterator[IO[bytes]]:
    """A file in memory while it is small. It has no name, so a hard kill leaves nothing behind."""
    with (
        translate_disk_errors(),
        tempfile.SpooledTemporaryFile(max_size=MB, dir=str(folder)) as file,
    ):
        yield file


class LinkableFile(io.BufferedRandom):
    """A file with no name, which Linux can give one, so that it is stored without a copy."""

    def __init__(self, folder: Path) -> None:
        flags = getattr(os, "O_TMPFILE", 0) | os.O_RDWR  # Without the flag, a folder is refused.
        super().__init__(io.FileIO(os.open(folder, flags, 0o666), "r+"))
        self._folder = folder.resolve()

    def link(self, path: Path) -> bool:
        """False where the system cannot, as across file systems. Write nothing more after it."""
        self.flush()
        if not path.is_relative_to(self._folder):  # Files elsewhere may need another group.
            return False
        with suppress(OSError):
            # Only with a `src_dir_fd` does Python call linkat, which follows this symbolic link.
            os.link(f"/proc/self/fd/{self.fileno()}", path, src_dir_fd=self.fileno())
            return True
        return False


@contextmanager
def linkable_file(folder: Path) -> Iterator[IO[bytes]]:
    """A `LinkableFile`, or where the file system has none, a scratch file."""
    file: AbstractContextManager[IO[bytes]]
    try:
        file = LinkableFile(folder)
    except OSError:
        file = scratch_file(folder)
    with translate_disk_errors(), file as opened:
        yield opened


@contextmanager
def translate_disk_errors() -> Iterator[None]:
    """Turn an OSError, such as a full disk, into `Unavailable` with the system's message."""
    try:
        yield
    except OSError as error:
        log.warning("The disk failed: %s", error)
        raise Unavailable(
            "storage_unavailable",
            f"The server cannot use its disk: {error.strerror}. Fix that, and try again.",
        ) from error


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Read a file from its start, a megabyte at a time."""
    file.seek(0)
    while chunk := file.read(MB):
        yield chunk


def sha256(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks(file):
        digest.update(chunk)
    return digest.hexdigest()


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
