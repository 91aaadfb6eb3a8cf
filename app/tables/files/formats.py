"""A file of any format as a source of cells."""

from typing import IO

from app.limits import Limits
from app.tables.files.arff import open_arff
from app.tables.files.delimited import open_delimited
from app.tables.files.json_records import open_json
from app.tables.files.options import ReadOptions
from app.tables.files.parquet import open_parquet
from app.tables.files.screening import screen
from app.tables.files.source import Source
from app.tables.files.workbook import open_workbook


def open_source(file: IO[bytes], options: ReadOptions, limits: Limits) -> Source:
    """Find the file's format, layout and column names, or refuse it."""
    found, payload = screen(file, options.encoding, limits)
    if found == "parquet":
        return open_parquet(file, limits)
    if found == "xlsx":
        return open_workbook(file, options, limits)
    if found == "csv":
        return open_delimited(payload, options, limits)
    if found == "arff":
        return open_arff(payload, options, limits)
    return open_json(payload, found, options, limits)
