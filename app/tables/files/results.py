"""Writing a result table as it is produced."""

from collections.abc import Iterator
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from app.compute.threads import map_in_threads
from app.tables.files.inference.cleaning import text_bytes
from app.tables.files.options import ResultFormat

_FORMULA = r"^(?:[\t\r]|\s*[-=+@＝＋－＠])"
_STARTS_FORMULA = np.isin(np.arange(256), list("\t\n\f\r -=+@＝＋－＠".encode()))
_SIGNED_NUMBER = r"\s*[-+][.,]?\d[\d.,]*(?:[eE][-+]?\d+)?%?\s*"
_ONLY_SIGNS = r"[-=+@＝＋－＠/ ]+"  # labels such as + or +/-, which have no operand to compute
_HARMLESS = f"^(?:{_SIGNED_NUMBER}|{_ONLY_SIGNS})$"


def write_results(chunks: Iterator[pa.Table], file: IO[bytes], result_format: ResultFormat) -> None:
    """In CSV, text that a spreadsheet would run as a formula gets an apostrophe in front."""
    first = next(chunks)
    if result_format == "csv":
        file.write(_as_csv(first, has_header=True))
        for text in map_in_threads(_as_csv, chunks):
            file.write(text)
        return
    with pq.ParquetWriter(file, first.schema) as writer:
        for chunk in chain([first], chunks):
            writer.write(chunk)


def _as_csv(chunk: pa.Table, has_header: bool = False) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    csv.write_csv(_escape_formulas(chunk), sink, csv.WriteOptions(include_header=has_header))
    return sink.getvalue()


def _escape_formulas(batch: pa.Table) -> pa.Table:
    columns = [
        _escape_column(cells.cast(pa.string()).combine_chunks()) if _is_text(cells.type) else cells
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
    first_bytes = text_bytes(pc.binary_slice(texts.view(pa.binary()), 0, 1))
    if not _STARTS_FORMULA[first_bytes].any():  # Much quicker than the patterns.
        return texts
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _HARMLESS)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
