"""Partitions as uncompressed Arrow IPC files, and the way back from them to a table."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables.files.profile import Profile
from app.tables.table import PARTITION_BYTES, Column, Partition, Table

Opener = Callable[[], Path | bytes]
"""Gives a partition's file: a local path to map into memory, or its content. Must pickle."""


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
    sink = io.BytesIO()
    with pa.ipc.new_file(sink, partition.schema) as writer:
        writer.write_batch(partition)
    return sink.getvalue()


def stored_table(profile: Profile, openers: Sequence[Opener]) -> Table:
    """The table that `convert` wrote, given an opener for each partition, in order."""
    return Table(
        [Column(name=c.name, type=c.type, spellings=c.spellings) for c in profile.columns],
        [
            Partition(rows, _Loader(opener))
            for rows, opener in zip(profile.partition_rows, openers, strict=True)
        ],
        profile.checksum,
    )


@dataclass(frozen=True)
class _Loader:
    opener: Opener

    def __call__(self, names: Sequence[str]) -> pa.Table:
        """Nothing is copied, so the pages of the other columns are never read."""
        file = self.opener()
        with pa.memory_map(str(file)) if isinstance(file, Path) else pa.BufferReader(file) as data:
            return pa.ipc.open_file(data).read_all().select(names)
