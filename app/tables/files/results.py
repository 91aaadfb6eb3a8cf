"""Writing a result table as it is produced."""

from collections.abc import Iterable
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from app.tables.files.options import ResultFormat

_FORMULA = r"^(?:[\t\r]|\s*[-=+@＝＋－＠])"
_SIGNED_NUMBER = r"^\s*[-+][.,]?\d[\d.,]*(?:[eE][-+]?\d+)?%?\s*$"


def write_results(
    batches: Iterable[pa.RecordBatch | pa.Table],
    schema: pa.Schema,
    file: IO[bytes],
    result_format: ResultFormat,
) -> None:
    """In CSV, text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if result_format == "parquet":
        with pq.ParquetWriter(file, schema) as writer:
            for batch in batches:
                writer.write(batch)
        return
    defused = _defused(schema.empty_table()).schema
    with csv.CSVWriter(file, defused) as writer:
        for batch in batches:
            writer.write(_defused(batch))


def _defused(batch: pa.RecordBatch | pa.Table) -> pa.Table:
    columns = [
        _inert(cells.cast(pa.string())) if _is_text(cells.type) else cells
        for cells in batch.columns
    ]
    return pa.table(columns, names=_inert(pa.array(batch.schema.names)).to_pylist())


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
    )


def _inert(texts: pa.Array) -> pa.Array:
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
