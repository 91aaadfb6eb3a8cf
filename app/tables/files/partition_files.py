"""Writing partitions as Arrow files, and opening those files as a table.

A partition is an uncompressed Arrow IPC file followed by each column's XXH3 hash, so that a few
columns can be fetched, and checked, without the rest.
"""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64

from app.pipeline.cells import BOOLEANS
from app.storage.blobs import Damaged
from app.tables import dictionaries
from app.tables.files.inference.cleaning import mask_markers
from app.tables.files.profile import ColumnProfile, Profile
from app.tables.table import INPUT_ROWS, PARTITION_BYTES, Column, Partition, Table

BinaryFile = io.RawIOBase | io.BufferedIOBase
Opener = Callable[[], BinaryFile]
"""Opens a partition's file for reading at any offset. Must pickle."""

_CHECKSUM = np.dtype("<u8")
_MOST_FETCHED_APART = 20


def repartition(
    batches: Iterable[pa.RecordBatch], categories: Collection[str] = ()
) -> Iterator[pa.RecordBatch]:
    """Split the rows by their size alone, so that partitions do not depend on the file format.

    Those of the `categories` whose cells repeat become dictionaries.
    """
    held: list[pa.RecordBatch] = []
    room = PARTITION_BYTES
    for batch in batches:
        weights = _row_bytes(batch)
        while (cut := int(np.searchsorted(weights.cumsum(), room)) + 1) <= len(batch):
            partition = _concatenate([*held, batch[:cut]], categories)
            held, room, batch, weights = [], PARTITION_BYTES, batch[cut:], weights[cut:]
            yield partition
        held += [batch] if len(batch) else []
        room -= int(weights.sum())
    if held:
        yield _concatenate(held, categories)


def _concatenate(batches: Sequence[pa.RecordBatch], categories: Collection[str]) -> pa.RecordBatch:
    names = batches[0].schema.names
    columns = [
        dictionaries.concatenate(
            parts, name in categories and dictionaries.repeats(max(parts, key=len))
        )
        for name, *parts in zip(names, *(batch.columns for batch in batches), strict=True)
    ]
    return pa.record_batch(columns, names=names)


def _row_bytes(batch: pa.RecordBatch) -> NDArray[np.int64]:
    """Eight bytes a cell, as a float64 takes, and the length of the texts."""
    weights = np.full(len(batch), 8 * (batch.num_columns - (INPUT_ROWS in batch.schema.names)))
    for position, kind in enumerate(batch.schema.types):
        if dictionaries.value_type(kind) == pa.string():
            lengths = dictionaries.map_values(pc.binary_length, batch.column(position))
            weights += lengths.fill_null(0).to_numpy()
    return weights


def serialize(partition: pa.RecordBatch) -> pa.Buffer:
    """Measured first, since a buffer that grows is copied again and again."""
    size = _write(partition, pa.MockOutputStream())
    total = size + _CHECKSUM.itemsize * partition.num_columns
    content = pa.py_buffer(np.empty(total, np.uint8))  # Arrow's pool would fault in new pages.
    _write(partition, sink := pa.FixedSizeBufferWriter(content))
    # Writing trims and pads the buffers, so the checksums are taken as a reader will see them.
    sink.write(_checksums(pa.ipc.open_file(content[:size]).get_batch(0)).tobytes())
    return content


def _write(partition: pa.RecordBatch, sink: pa.NativeFile) -> int:
    with pa.ipc.new_file(sink, partition.schema) as writer:
        writer.write_batch(partition)
    return int(sink.tell())


def stored_table(profile: Profile, openers: Sequence[Opener], keep_markers: bool = False) -> Table:
    """The table that `convert` wrote, given an opener for each partition, in order.

    With `keep_markers`, a string such as NA is left for a model to decide on, and is not null.
    """
    columns = [_column(column, profile) for column in profile.columns]
    positions = {column.name: position for position, column in enumerate(columns)}
    positions |= {INPUT_ROWS: len(columns)} if profile.has_input_rows else {}
    strings = [column for column in columns if column.type in ("categorical", "text")]
    markers = {} if keep_markers else {c.name: list(c.markers) for c in strings if c.markers}
    categories = sum(column.type == "categorical" for column in columns)
    partitions = [
        Partition(rows, PartitionLoader(opener, positions, markers, categories))
        for rows, opener in zip(profile.partition_rows, openers, strict=True)
    ]
    return Table(
        columns,
        partitions,
        profile.checksum,
        from_file=True,
        missing_values=profile.missing_values,
        given_options=profile.interpretations,
        needed_options=profile.needed_options,
        warnings=profile.warnings,
        may_omit_nulls=profile.layout.may_omit_nulls,
        has_input_rows=profile.has_input_rows,
    )


def _column(column: ColumnProfile, profile: Profile) -> Column:
    low, high = column.minimum, column.maximum
    return Column(
        name=column.name,
        type=column.type,
        spellings=profile.spellings.get(column.name),
        bounds=(low, high)
        if isinstance(low, int | float) and isinstance(high, int | float)
        else None,
        unit=column.unit,
        percent_scale="percent" if column.unit == "%" else column.percent_scale,
        date_order=column.date_order,
        is_boolean=bool(column.levels) and set(column.levels or ()) <= set(BOOLEANS),
        is_empty=column.missing == profile.rows,
        levels=list(column.levels or ()),
        markers=profile.markers.get(column.name, {}),
    )


@dataclass(frozen=True)
class PartitionLoader:
    opener: Opener
    positions: Mapping[str, int]
    markers: Mapping[str, Sequence[str]]
    categories: int = 0
    """How many columns may have a dictionary. Arrow fetches them all, each by itself."""

    def __call__(self, names: Sequence[str]) -> pa.Table:
        """Checks the bytes of these columns alone, and if they are few, fetches no others."""
        try:
            with self.opener() as file:
                batch = self._read(file, sorted({self.positions[name] for name in names}) or [0])
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            if isinstance(error, MemoryError):
                raise
            detail = "A stored part of the dataset is missing or damaged. Upload the file again."
            raise Damaged("artifact_damaged", detail) from error
        for position, name in enumerate(batch.schema.names if self.markers else ()):
            if name in self.markers:
                mask = partial(mask_markers, missing_values=self.markers[name])
                present = dictionaries.map_values(mask, batch.column(position))
                batch = batch.set_column(position, name, present)
        return pa.table(batch.select(names))

    def _read(self, file: BinaryFile, wanted: Sequence[int]) -> pa.RecordBatch:
        trailer = _CHECKSUM.itemsize * len(self.positions)
        end = file.seek(-trailer, io.SEEK_END)
        expected = np.frombuffer(file.read(trailer), _CHECKSUM)[wanted]
        few = len(wanted) <= min(_MOST_FETCHED_APART, len(self.positions) // 2)
        if not few or len(wanted) + self.categories > _MOST_FETCHED_APART:
            file.seek(0)
            file = pa.BufferReader(file.read(end))
        options = pa.ipc.IpcReadOptions(included_fields=wanted if few else None, use_threads=False)
        batch = pa.ipc.open_file(file, footer_offset=end, options=options).get_batch(0)
        batch = batch if few else batch.select(wanted)
        if not np.array_equal(_checksums(batch), expected):
            raise ValueError("a column does not match its checksum")
        return batch


def _checksums(batch: pa.RecordBatch) -> NDArray[np.uint64]:
    return np.array(list(map(_checksum, batch.schema.names, batch.columns)), _CHECKSUM)


def _checksum(name: str, cells: pa.Array) -> int:
    checksum = xxh3_64(f"{name} {cells.type} {len(cells)} {cells.null_count}".encode())
    for buffer in filter(None, cells.buffers()):
        checksum.update(buffer)
    if dictionaries.is_encoded(cells):
        checksum.update(_checksum(name, cells.dictionary).to_bytes(_CHECKSUM.itemsize))
    return checksum.intdigest()
