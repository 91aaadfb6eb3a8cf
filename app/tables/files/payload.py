"""A file's bytes and text, through gzip where need be."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Self

from app.errors import Invalid
from app.limits import MB, Limits

MAX_RECORD_CHARS = 16 * MB


def damaged(kind: str) -> Invalid:
    return Invalid("damaged_file", f"The {kind} file is cut short or damaged. Send it again.")


def enforce_size(size: int, limits: Limits) -> None:
    what = "Uncompressed, the file takes at least {} bytes"
    limits.enforce("max_upload_bytes", size, what, "Send fewer rows or columns.")


def rewound(file: IO[bytes]) -> io.BufferedReader:
    """A new pass over a file, which stays open when the pass is closed."""
    reader: io.BufferedReader = io.BufferedReader(io.FileIO(file.fileno(), closefd=False))
    file.flush()
    reader.seek(0)
    return reader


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
    file: IO[bytes]
    gzipped: bool
    size: int
    """In bytes, uncompressed."""

    @classmethod
    def measure(cls, file: IO[bytes], limits: Limits) -> Self:
        with rewound(file) as raw:
            gzipped = raw.read(2) == b"\x1f\x8b"
        size = _inflated_size(file, limits) if gzipped else os.fstat(file.fileno()).st_size
        enforce_size(size, limits)
        return cls(file, gzipped, size)

    @contextmanager
    def open(self) -> Iterator[gzip.GzipFile | io.BufferedReader]:
        with rewound(self.file) as raw:
            yield gzip.GzipFile(fileobj=raw) if self.gzipped else raw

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
        with self.open() as raw, io.TextIOWrapper(raw, encoding, errors="replace") as stream:
            lines = enumerate(iter(partial(stream.readline, MAX_RECORD_CHARS), ""), 1)
            try:
                return next((number for number, line in lines if "\ufffd" in line), 1)
            except UnicodeError:  # UTF-16 with no byte-order mark cannot even start
                return 1


def _inflated_size(file: IO[bytes], limits: Limits) -> int:
    """Counted, because the size that gzip records wraps at 4 GB and may be false."""
    size = 0
    try:
        with rewound(file) as raw, gzip.GzipFile(fileobj=raw) as stream:
            while piece := stream.read(MB):
                size += len(piece)
                enforce_size(size, limits)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise damaged("gzip") from None
    return size
