"""Partitions as files, and the way back from them to a table.

A partition is an uncompressed Arrow IPC file followed by each column's CRC-32, so that a few
columns can be fetched, and checked, without the rest.
"""

import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.storage.blobs import Damaged
from app.tables.files.profile import Profile
from app.tables.table import PARTITION_BYTES, Column, Partition, Table

BinaryFile = io.RawIOBase | io.BufferedIOBase
Opener = Callable[[], BinaryFile]
"""Opens a partition's file for reading at any offset. Must pickle."""

_CHECKSUM = np.dtype("<u4")


def partitioned(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, cut by their content alone: a table's partitions ignore how it was saved."""
    held: list[pa.RecordBatch] = []
    room = PARTITION_BYTES
    for batch in batches:
        weights = _row_bytes(batch)
        while (cut := int(np.searchsorted(weights.cumsum(), room)) + 1) <= len(batch):
            partition = pa.concat_batches([*held, batch[:cut]])
            held, room, batch, weights = [], PARTITION_BYTES, batch[cut:], weights[cut:]
            yield partition
        held.append(batch)
        room -= int(weights.sum())
    if any(map(len, held)):
        yield pa.concat_batches(held)


def _row_bytes(batch: pa.RecordBatch) -> NDArray[np.int64]:
    """Eight bytes a cell, as a float64 takes, and the length of the texts."""
    weights = np.full(len(batch), 8 * batch.num_columns)
    for position, kind in enumerate(batch.schema.types):
        if pa.types.is_string(kind):
            weights += pc.binary_length(batch.column(position)).fill_null(0).to_numpy()
    return weights


def serialized(partition: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, partition.schema) as writer:
        writer.write_batch(partition)
    content = sink.getvalue()
    # Writing trims and pads the buffers, so the checksums are taken as a reader will see them.
    return b"".join([content, _checksums(pa.ipc.open_file(content).get_batch(0)).data])


def stored_table(profile: Profile, openers: Sequence[Opener]) -> Table:
    """The table that `convert` wrote, given an opener for each partition, in order."""
    columns = [
        Column(name=c.name, type=c.type, spellings=profile.spellings.get(c.name))
        for c in profile.columns
    ]
    positions = {column.name: position for position, column in enumerate(columns)}
    partitions = [
        Partition(rows, _Loader(opener, positions))
        for rows, opener in zip(profile.partition_rows, openers, strict=True)
    ]
    return Table(columns, partitions, profile.checksum, from_file=True)


@dataclass(frozen=True)
class _Loader:
    opener: Opener
    positions: Mapping[str, int]

    def __call__(self, names: Sequence[str]) -> pa.Table:
        """Fetches and checks the bytes of these columns alone."""
        try:
            with self.opener() as file:
                batch = self._read(file, sorted({self.positions[name] for name in names}) or [0])
        except (pa.ArrowException, OSError, ValueError) as error:
            if isinstance(error, MemoryError):
                raise
            detail = "A stored part of the dataset is missing or damaged. Upload the file again."
            raise Damaged("artifact_damaged", detail) from error
        return pa.table(batch.select(names))

    def _read(self, file: BinaryFile, wanted: Sequence[int]) -> pa.RecordBatch:
        trailer = _CHECKSUM.itemsize * len(self.positions)
        end = file.seek(-trailer, io.SEEK_END)
        expected = np.frombuffer(file.read(trailer), _CHECKSUM)[wanted]
        subset = wanted if len(wanted) < len(self.positions) else None
        options = pa.ipc.IpcReadOptions(included_fields=subset, use_threads=False)
        batch = pa.ipc.open_file(file, footer_offset=end, options=options).get_batch(0)
        if not np.array_equal(_checksums(batch), expected):
            raise ValueError("a column does not match its checksum")
        return batch


def _checksums(batch: pa.RecordBatch) -> NDArray[np.uint32]:
    checksums = []
    for name, cells in zip(batch.schema.names, batch.columns, strict=True):
        checksum = zlib.crc32(f"{name} {cells.type} {len(cells)} {cells.null_count}".encode())
        for buffer in filter(None, cells.buffers()):
            checksum = zlib.crc32(buffer, checksum)
        checksums.append(checksum)
    return np.array(checksums, _CHECKSUM)
