"""Temporary files, checksums and the reporting of disk errors."""

import hashlib
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from app.errors import Unavailable
from app.limits import MB

log = logging.getLogger(__name__)


@contextmanager
def scratch_file(folder: Path) -> Iterator[IO[bytes]]:
    """A file in memory while it is small. It has no name, so a hard kill leaves nothing behind."""
    with disk_faults(), tempfile.SpooledTemporaryFile(max_size=MB, dir=str(folder)) as file:
        yield file


@contextmanager
def disk_faults() -> Iterator[None]:
    """Turn an OSError, such as a full disk, into `Unavailable` with the system's message."""
    try:
        yield
    except OSError as error:
        log.warning("The disk failed: %s", error)
        raise Unavailable(
            "storage_unavailable",
            f"The server cannot use its disk: {error.strerror}. Try again once that is mended.",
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
