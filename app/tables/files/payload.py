"""A file's bytes and text, through gzip where need be."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from app.errors import Invalid
from app.limits import MB, Limits

MAX_RECORD_CHARS = 16 * MB


def damaged(kind: str) -> Invalid:
    return Invalid("damaged_file", f"The {kind} file is cut short or damaged. Send it again.")


def enforce_size(size: int, limits: Limits) -> None:
    what = "Uncompressed, the file takes at least {} bytes"
    limits.enforce("max_upload_bytes", size, what, "Send fewer rows or columns.")


class Text:
    """Decoded text with no byte-order mark, in which every line ends with a line feed."""

    def __init__(self, stream: io.TextIOWrapper, done: Callable[[], float]) -> None:
        self.done = done
        self._stream = stream
        self._started = False

    def read(self, chars: int) -> str:
        return self._unmarked(self._stream.read(chars))

    def line(self) -> str:
        """The rest of the line, or "" at the end."""
        line = self._unmarked(self._stream.readline(MAX_RECORD_CHARS))
        if len(line) >= MAX_RECORD_CHARS - 1:
            detail = f"A line is longer than {MAX_RECORD_CHARS:,} characters. Write a row per line."
            raise Invalid("unsupported_file", detail)
        return _ended(line)

    def lines(self, chars: int) -> str:
        """Whole lines of about `chars` characters together, or "" at the end."""
        return _ended(self.read(chars) + self.line())

    def _unmarked(self, text: str) -> str:
        started, self._started = self._started, True
        return text if started else text.removeprefix("\ufeff")


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


@dataclass(frozen=True)
class Payload:
    path: Path
    gzipped: bool
    size: int
    """In bytes, uncompressed."""

    @classmethod
    def measure(cls, path: Path, limits: Limits) -> Self:
        with path.open("rb") as file:
            gzipped = file.read(2) == b"\x1f\x8b"
        size = _inflated_size(path, limits) if gzipped else path.stat().st_size
        enforce_size(size, limits)
        return cls(path, gzipped, size)

    def open(self) -> gzip.GzipFile | io.BufferedReader:
        return gzip.GzipFile(self.path) if self.gzipped else self.path.open("rb")

    @contextmanager
    def text(self, encoding: str) -> Iterator[Text]:
        try:
            with self.open() as raw, io.TextIOWrapper(raw, encoding) as stream:
                yield Text(stream, done=lambda: raw.tell() / self.size)
        except UnicodeError:
            raise Invalid(
                "wrong_encoding",
                f"Line {self._undecodable_line(encoding)} is not {encoding} text. Save the file as "
                "UTF-8, or set `encoding` to the one it has, such as cp1252 or utf-16.",
            ) from None

    def _undecodable_line(self, encoding: str) -> int:
        with io.TextIOWrapper(self.open(), encoding, errors="replace") as stream:
            lines = enumerate(iter(partial(stream.readline, MAX_RECORD_CHARS), ""), 1)
            try:
                return next((number for number, line in lines if "\ufffd" in line), 1)
            except UnicodeError:  # UTF-16 with no byte-order mark cannot even start
                return 1


def _inflated_size(path: Path, limits: Limits) -> int:
    """Counted, because the size that gzip records wraps at 4 GB and may be false."""
    size = 0
    try:
        with gzip.GzipFile(path) as stream:
            while piece := stream.read(MB):
                size += len(piece)
                enforce_size(size, limits)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise damaged("gzip") from None
    return size
