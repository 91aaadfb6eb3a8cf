"""Telling a file's format by its content."""

import re
from typing import IO

from app.errors import Invalid
from app.limits import Limits
from app.tables.files.delimited import open_delimited
from app.tables.files.json_records import open_json
from app.tables.files.options import ReadOptions
from app.tables.files.parquet import open_parquet
from app.tables.files.payload import Payload
from app.tables.files.source import Source
from app.tables.files.workbook import open_workbook

_HEAD = 4096
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
# After a comment or a code fence too, so that it is refused as such and not read as CSV.
_JSON = re.compile(r'(?:(?:#|//|```).*\n)*\s*(?:(?P<lines>\{\s*["}])|\[\s*(?:[{\[\]]|$))')
_OTHER_DOCUMENT = re.compile(r"\s*(?:%PDF-|<\?xml|<!doctype|<html)", re.IGNORECASE)


def open_source(file: IO[bytes], options: ReadOptions, limits: Limits) -> Source:
    """Find the file's format, layout and column names, or refuse it."""
    payload = Payload.measure(file, limits)
    with payload.open() as stream:
        head = stream.read(_HEAD)
    if not payload.gzipped and head.startswith(b"PAR1\x15"):
        return open_parquet(file, limits)
    if not payload.gzipped and head.startswith(b"PK\x03\x04"):
        return open_workbook(file, options, limits)
    if options.encoding == "utf-8" and len(_CONTROL.findall(head)) > len(head) // 20:
        raise _unsupported()
    return _open_text(payload, options, limits)


def _open_text(payload: Payload, options: ReadOptions, limits: Limits) -> Source:
    with payload.text(options.encoding) as text:
        start = text.read(_HEAD)
    if _OTHER_DOCUMENT.match(start):
        raise _unsupported()
    if json := _JSON.match(start):
        return open_json(payload, "jsonl" if json["lines"] else "json", options, limits)
    return open_delimited(payload, options, limits)


def _unsupported() -> Invalid:
    return Invalid(
        "unsupported_file",
        "The file is binary or holds no table. Send CSV, TSV, JSON Lines or a JSON array (plain or "
        "gzipped), Parquet, or xlsx. If it is UTF-16 text, set `encoding` to utf-16.",
    )
