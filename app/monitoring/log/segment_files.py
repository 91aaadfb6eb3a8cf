"""A segment's file, in the format of a dataset's partitions.

Its columns are `id` (as text), `integer_id`, `time`, `choice`, `scores` (probabilities, where the
version has them), and one for each of the layout's names. A numeric feature is float64, with NaN
for null. Any other column is of strings, where a cell that is no plain string is NUL and its JSON.
"""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple

from app.classifiers.predictions import Predictions
from app.compute.arrays import Flags, Floats, Ints
from app.core.values import Cell
from app.monitoring.log.record import AnsweredRequest, SentColumn, SentColumns, SentRows
from app.monitoring.log.store import LogLayout, SegmentFile
from app.pipeline.cells import flag_as_number
from app.pipeline.schema import Distinct
from app.storage.blobs import Blobs, Damaged
from app.storage.bucket import Bucket
from app.tables.files.partition_files import PartitionLoader, serialize

OWN_COLUMNS = ("id", "integer_id", "time", "choice", "scores")
_JSON = "\0"


def cell_column(position: int) -> str:
    """Users' names are not used, as they could clash with the segment's own."""
    return f"cell {position}"


def column_names(layout: LogLayout) -> list[str]:
    return [*OWN_COLUMNS, *map(cell_column, range(len(layout.names)))]


def encode_requests(layout: LogLayout, requests: Sequence[AnsweredRequest]) -> pa.RecordBatch:
    batches = [_encode_alike(layout, list(run)) for _, run in groupby(requests, _form)]
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _form(request: AnsweredRequest) -> tuple[object, ...]:
    cells = request.record.cells
    if isinstance(cells, SentColumns):
        return SentColumns, list(cells.columns)
    return type(cells), cells.columns if isinstance(cells, SentRows) else None


def _encode_alike(layout: LogLayout, requests: Sequence[AnsweredRequest]) -> pa.RecordBatch:
    moments, records, answers = zip(*map(astuple, requests), strict=True)
    times = np.repeat(moments, [record.rows for record in records])
    sent = [record.cells for record in records]
    if isinstance(sent[0], SentRows):
        cells = _columns_of_rows(layout, sent)
    elif isinstance(sent[0], SentColumns):
        cells = {name: _join([each.columns[name] for each in sent]) for name in sent[0].columns}
    else:
        cells = dict(zip(layout.inputs.names, _columns_of_arrays(sent, len(times)), strict=True))
    columns = [
        _encode_column(cells.get(name), name in layout.numeric, len(times)) for name in layout.names
    ]
    ids = encode_ids([record.ids for record in records], len(times))
    return encode(layout, ids, times, Predictions.concatenate(list(answers)), columns)


def _columns_of_rows(layout: LogLayout, sent: Sequence[SentRows]) -> dict[str, SentColumn]:
    """The requests all have the same `columns`."""
    rows = [*chain.from_iterable(request.rows for request in sent)]
    names = sent[0].columns or layout.inputs.names
    if dict in map(type, rows):
        objects = [row if type(row) is dict else dict(zip(names, row, strict=True)) for row in rows]
        rows, names = [[*map(row.get, layout.names)] for row in objects], layout.names
    cells = [*chain.from_iterable(rows)]
    return {name: cells[position :: len(names)] for position, name in enumerate(names)}


def _columns_of_arrays(sent: Sequence[Floats], rows: int) -> Floats:
    by_feature = np.empty((sent[0].shape[1], rows))
    # Blocks are transposed while they fit the cache, but single rows are joined first.
    blocks = sent if rows > 16 * len(sent) else [np.concatenate(sent)]
    return np.concatenate([numbers.T for numbers in blocks], axis=1, out=by_feature)


def _join(parts: Sequence[Any]) -> SentColumn:
    """One column of several requests."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    if not isinstance(parts[0], Distinct):
        return [*chain.from_iterable(parts)]
    cells: list[Cell] = []
    positions = []
    for part in parts:
        positions.append(part.positions + len(cells))
        cells += part.cells
    return Distinct(cells, np.concatenate(positions))


def _encode_column(column: Any, is_numeric: bool, rows: int) -> pa.Array:
    """Of a `SentColumn`, or of None where the requests left it out."""
    if is_numeric:
        if isinstance(column, list) and str in map(type, column):
            column = list(map(flag_as_number, column))
        return pa.array(np.full(rows, np.nan) if column is None else np.asarray(column, np.float64))
    if isinstance(column, Distinct):
        return encode_cells(column.cells).take(column.positions)
    return pa.nulls(rows, pa.string()) if column is None else encode_cells(column)


def encode_ids(arrays: Sequence[bytes], rows: int) -> tuple[pa.Array, Flags]:
    """The texts of the ids in compact JSON arrays, and which of them are integers.

    Unless they are of both types or have escapes, they are cut out with no object for each.
    """
    text = b",".join(arrays)
    quotes = np.flatnonzero(np.frombuffer(text, np.uint8) == ord('"')).astype(np.int32)
    if not len(quotes):
        integers = pa.array([text.translate(None, b"[]")], pa.string())
        return pc.split_pattern(integers, ",").flatten(), np.ones(rows, bool)
    if len(quotes) != 2 * rows or b"\\" in text:
        ids = [*chain.from_iterable(map(orjson.loads, arrays))]
        return pa.array(map(str, ids)), np.array([type(each) is int for each in ids])
    quotes[::2] += 1  # As offsets, the quotes now bound an id and a separator in turn.
    between = pa.StringArray.from_buffers(len(quotes) - 1, pa.py_buffer(quotes), pa.py_buffer(text))
    return between.take(np.arange(0, len(quotes), 2)), np.zeros(rows, bool)


def encode(
    layout: LogLayout,
    ids: tuple[pa.Array, Flags],
    times: Floats,
    predictions: Predictions,
    columns: Sequence[pa.Array],
) -> pa.RecordBatch:
    texts, are_integers = ids
    scores = predictions.scores if predictions.probabilities is None else predictions.probabilities
    own = [
        texts,
        pa.array(are_integers),
        pa.array(times, pa.float64()),
        pa.array(predictions.choices.astype(np.int32)),
        pa.FixedSizeListArray.from_arrays(pa.array(scores.ravel(), pa.float64()), scores.shape[1]),
    ]
    return pa.record_batch([*own, *columns], names=column_names(layout))


def encode_cells(cells: Sequence[Any]) -> pa.Array:
    try:
        if not pc.starts_with(strings := pa.array(cells, pa.string()), _JSON).true_count:
            return strings
    except pa.ArrowException:
        pass
    return pa.array(map(_encode_cell, cells), pa.string(), size=len(cells))


def _encode_cell(cell: Any) -> str | None:
    if cell is None or (type(cell) is str and not cell.startswith(_JSON)):
        return cell
    return _JSON + (str(cell) if type(cell) is int else json.dumps(cell))


def decode_cell(stored: str | float | None) -> Any:
    if isinstance(stored, float):
        is_whole = stored.is_integer() and abs(stored) < 2**53
        return None if np.isnan(stored) else int(stored) if is_whole else stored
    return json.loads(stored[1:]) if stored and stored.startswith(_JSON) else stored


def decode_predictions(layout: LogLayout, table: pa.Table, rows: Ints) -> Predictions:
    """`table` has `choice` and `scores`."""
    flat = table["scores"].chunk(0).flatten().to_numpy()
    scores = flat.reshape(-1, len(layout.classes))[rows]
    choices = table["choice"].to_numpy()[rows].astype(np.int64)
    return Predictions(scores, choices, scores if layout.probabilistic else None)


def split(batch: pa.RecordBatch, max_bytes: int) -> Iterator[pa.RecordBatch]:
    """Equal parts of up to about `max_bytes`, so that none is much too small."""
    parts = max(1, round(batch.get_total_buffer_size() / max_bytes))
    step = -(-len(batch) // parts)
    return (batch.slice(start, step) for start in range(0, len(batch), step))


def put_segment(blobs: Blobs, batch: pa.RecordBatch) -> SegmentFile:
    times = batch["time"].to_numpy()
    (blob,) = blobs.put_log_files([memoryview(serialize(batch))], 1)
    return SegmentFile(blob=blob, rows=len(batch), oldest=times.min(), newest=times.max())


def read_segment(
    bucket: Bucket, key: str, layout: LogLayout, names: Sequence[str] | None = None
) -> pa.Table:
    """The named columns, or all."""
    stored = column_names(layout)
    return read_file(bucket, key, stored, stored if names is None else names)


def read_file(bucket: Bucket, key: str, stored: Sequence[str], names: Sequence[str]) -> pa.Table:
    positions = {name: position for position, name in enumerate(stored)}
    try:
        return PartitionLoader(partial(bucket.open, key), positions, {})(names)
    except Damaged as error:
        detail = (
            f"A file of the prediction log is missing or damaged. Restore the blob {key} from a "
            "backup."
        )
        raise Damaged(error.code, detail) from error
