"""Writing a result table as it is produced."""

from collections.abc import Iterator
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from app.tables.files.options import ResultFormat

_FORMULA = r"^(?:[\t\r]|\s*[-=+@＝＋－＠])"
_SIGNED_NUMBER = r"\s*[-+][.,]?\d[\d.,]*(?:[eE][-+]?\d+)?%?\s*"
_ONLY_SIGNS = r"[-=+@＝＋－＠/ ]+"  # labels such as + or +/-, which have no operand to compute
_HARMLESS = f"^(?:{_SIGNED_NUMBER}|{_ONLY_SIGNS})$"


def write_results(chunks: Iterator[pa.Table], file: IO[bytes], result_format: ResultFormat) -> None:
    """In CSV, text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if result_format == "csv":
        chunks = map(_escape_formulas, chunks)
    first = next(chunks)
    with (csv.CSVWriter if result_format == "csv" else pq.ParquetWriter)(file, first.schema) as out:
        for chunk in chain([first], chunks):
            out.write(chunk)


def _escape_formulas(batch: pa.Table) -> pa.Table:
    columns = [
        _escape_column(cells.cast(pa.string())) if _is_text(cells.type) else cells
        for cells in batch.columns
    ]
    return pa.table(columns, names=_escape_column(pa.array(batch.schema.names)).to_pylist())


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
    )


def _escape_column(texts: pa.Array) -> pa.Array:
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _HARMLESS)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
