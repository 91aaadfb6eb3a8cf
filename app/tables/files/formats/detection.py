"""Detecting a file's format from its content, without PyArrow, so a server can refuse at once."""

import os
import re
import zipfile
import zlib
from itertools import chain
from typing import IO
from xml.etree.ElementTree import ParseError

from app.config.limits import Limits
from app.core.errors import Invalid
from app.tables.files.formats.streams import (
    InputFile,
    TextReader,
    damaged_error,
    enforce_size,
    not_a_table,
    reopen,
)
from app.tables.files.formats.xlsx_package import find_workbook
from app.tables.files.profile import Format

_HEAD = 4096
_MEMORY_PER_XML_BYTE = 5
# JSON after a comment or a code fence matches too, so that it is refused and not read as CSV.
_JSON = re.compile(r'(?:(?:#|//|```).*\n)*\s*(?:(?P<lines>\{\s*["}])|\[\s*(?:[{\[\]]|$))')
_OTHER_DOCUMENT = re.compile(r"\s*(?:%PDF-|<\?xml|<!doctype|<html)", re.IGNORECASE)
_ARFF = re.compile(r"\s*@relation(?:\s|$)", re.IGNORECASE)
_LIBSVM = re.compile(
    r"(?:#.*\n|[-+\d.]+ *\n)*+[-+\d.,]+[ \t]+(?:qid:\d+ )?\d+:[-+\d.eE]+(?:[ \t]+\d+:| *\n| #)"
)
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ParseError,
    EOFError,
    LookupError,
    RuntimeError,
    ValueError,
    OSError,
)
_CLOCK_TIMES = re.compile(r"\S+(?:[ \t]+\d\d?:[0-5]\d(?::\d\d)?)+\s")


def detect_format(file: IO[bytes], encoding: str, limits: Limits) -> tuple[Format, InputFile]:
    """Refuses a file that is empty, binary, visibly cut short, or too large once inflated."""
    input_file = InputFile.measure(file, limits)
    with input_file.open() as stream:
        head = stream.read(_HEAD)
    if not head:
        raise Invalid("empty_file", "The file is empty. Export it again.")
    if not input_file.gzipped and head.startswith(b"PAR1\x15"):
        _check_footer(file)
        return "parquet", input_file
    if not input_file.gzipped and head.startswith(b"PK\x03\x04"):
        _check_archive(file, limits)
        return "xlsx", input_file
    return _text_format(input_file, encoding), input_file


def _text_format(input_file: InputFile, encoding: str) -> Format:
    with input_file.text(encoding) as text:
        start = text.read(_HEAD)
        is_arff = _is_arff(start, text)
    if _OTHER_DOCUMENT.match(start) or "\0" in start.partition("\n")[0]:
        raise not_a_table()
    if is_arff:
        return "arff"
    if _LIBSVM.match(start) and not _CLOCK_TIMES.match(start):
        detail = "The file is in LIBSVM format (label index:value ...). Save it as CSV or Parquet."
        raise Invalid("unsupported_file", detail)
    if json := _JSON.match(start):
        return "jsonl" if json["lines"] else "json"
    return "csv"


def _is_arff(start: str, text: TextReader) -> bool:
    """Whether @relation follows the opening comments, which may be longer than `start`."""
    if not start.lstrip().startswith(("%", "@")):
        return False
    lines = chain((start + text.line()).split("\n"), iter(text.line, ""))
    first = next((line for line in lines if line.strip()[:1] not in ("", "%")), "")
    return bool(_ARFF.match(first))


def _check_footer(file: IO[bytes]) -> None:
    with reopen(file) as raw:
        raw.seek(-4, os.SEEK_END)
        if raw.read() != b"PAR1":
            raise damaged_error("Parquet")


def _check_archive(file: IO[bytes], limits: Limits) -> None:
    """A workbook cannot be streamed, so it must fit in memory."""
    try:
        with reopen(file) as raw, zipfile.ZipFile(raw) as archive:
            if find_workbook(archive) is None:
                detail = "The file is a zip archive but no xlsx workbook. Send the table inside it."
                raise Invalid("unsupported_file", detail)
            size = sum(member.file_size for member in archive.infolist())
            enforce_size(size, limits)
            what, remedy = "Reading the workbook would take {} bytes", "Save the sheet as CSV."
            limits.enforce("job_memory_bytes", _MEMORY_PER_XML_BYTE * size, what, remedy)
            if archive.testzip():  # which also finds a member that understates its size
                raise damaged_error("xlsx")
    except _ARCHIVE_ERRORS:
        raise damaged_error("xlsx") from None
