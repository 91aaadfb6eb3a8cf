"""A file's bytes and text, through gzip where need be."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Self

from app.config.limits import MB, Limits
from app.core.errors import Invalid

MAX_RECORD_CHARS = 16 * MB

_ENCODINGS = {
    "utf-8": "Unicode",
    "cp1252": "Western European",
    "cp1250": "Central European",
    "cp1251": "Cyrillic",
    "cp932": "Japanese",
    "gb18030": "Simplified Chinese",
}


def damaged_error(kind: str) -> Invalid:
    return Invalid("damaged_file", f"The {kind} file is cut short or damaged. Send it again.")


def not_a_table() -> Invalid:
    return Invalid(
        "unsupported_file",
        "The file is binary or holds no table. Send CSV, TSV, ARFF, JSON Lines or a JSON array "
        "(plain or gzipped), Parquet, or xlsx. If it is UTF-16 text, set `encoding` to utf-16.",
    )


def enforce_size(size: int, limits: Limits) -> None:
    what = "Uncompressed, the file takes at least {} bytes"
    limits.enforce("max_upload_bytes", size, what, "Send fewer rows or columns.")


def reopen(file: IO[bytes]) -> io.BufferedReader:
    """A new pass over a file, which stays open when the pass is closed."""
    reader: io.BufferedReader = io.BufferedReader(io.FileIO(file.fileno(), closefd=False))
    file.flush()
    reader.seek(0)
    return reader


class TextReader:
    """Decoded text in which every line ends with a line feed."""

    def __init__(self, stream: io.TextIOWrapper, done: Callable[[], float]) -> None:
        self.done = done
        self._stream = stream

    def read(self, chars: int) -> str:
        return self._stream.read(chars)

    def line(self) -> str:
        """The rest of the line, or "" at the end."""
        line = self._stream.readline(MAX_RECORD_CHARS)
        if len(line) >= MAX_RECORD_CHARS - 1:
            detail = f"A line is longer than {MAX_RECORD_CHARS:,} characters. Write a row per line."
            raise Invalid("unsupported_file", detail)
        return _ended(line)

    def lines(self, chars: int) -> str:
        """Whole lines of about `chars` characters together, or "" at the end."""
        return _ended(self.read(chars) + self.line())


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


@dataclass(frozen=True)
class InputFile:
    file: IO[bytes]
    gzipped: bool
    size: int
    """In bytes, uncompressed."""

    @classmethod
    def measure(cls, file: IO[bytes], limits: Limits) -> Self:
        with reopen(file) as raw:
            gzipped = raw.read(2) == b"\x1f\x8b"
        size = _inflated_size(file, limits) if gzipped else os.fstat(file.fileno()).st_size
        enforce_size(size, limits)
        return cls(file, gzipped, size)

    @contextmanager
    def open(self) -> Iterator[gzip.GzipFile | io.BufferedReader]:
        with reopen(self.file) as raw:
            yield gzip.GzipFile(fileobj=raw) if self.gzipped else raw

    @contextmanager
    def text(self, encoding: str) -> Iterator[TextReader]:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with self.open() as raw, io.TextIOWrapper(raw, codec) as stream:
            try:
                yield TextReader(stream, done=lambda: raw.tell() / self.size)
            except UnicodeError as error:
                raise _decoding_refusal(error, raw, encoding) from None


def _decoding_refusal(error: UnicodeError, raw: io.BufferedIOBase, encoding: str) -> Invalid:
    line = 1
    if isinstance(error, UnicodeDecodeError):
        if encoding == "utf-8" and b"\0" in error.object:
            return not_a_table()
        offset = raw.tell() - len(error.object) + error.start
        raw.seek(0)
        line += sum(raw.read(min(MB, offset - at)).count(b"\n") for at in range(0, offset, MB))
    return Invalid.asking(
        "encoding",
        "wrong_encoding",
        f"Line {line} is not {encoding} text. Save the file as UTF-8, or set `encoding` to the one "
        "it has, such as cp1252 or utf-16.",
        {f"{what} ({name})": name for name, what in _ENCODINGS.items() if name != encoding},
    )


def _inflated_size(file: IO[bytes], limits: Limits) -> int:
    """Count the bytes, because the size that gzip records wraps at 4 GB and may be false."""
    size = 0
    try:
        with reopen(file) as raw, gzip.GzipFile(fileobj=raw) as stream:
            while chunk := stream.read(MB):
                size += len(chunk)
                enforce_size(size, limits)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise damaged_error("gzip") from None
    return size
