"""Count a row once where several of a table's sources hold its id and its time.

That happens when a corrected month or a cumulative export is appended, or when a month is both in
a dataset and in the log. A later dataset supersedes an earlier one, and any dataset the log.
"""

from functools import partial

import numpy as np

from app.classifiers.sample import hash_keys
from app.compute.arrays import Ints
from app.core.notices import Notice
from app.core.values import quoted
from app.tables import casts
from app.tables.reader import Chunk, TableReader
from app.tables.table import Column
from app.training.data.columns import ColumnRoles

MAX_REPEATED_SHARE = 0.01
"""If more rows repeat an id and a time within their own source, the two do not identify a row."""


def leave_out_superseded(reader: TableReader, roles: ColumnRoles) -> tuple[TableReader, int]:
    """Also returns how many rows that is. A row without a label supersedes none."""
    sources = reader.table.sources
    if roles.id is None or roles.time is None or len(sources.datasets) + bool(sources.log) < 2:
        return reader, 0
    chunks = reader.read(roles.target, [roles.id, roles.time.name], roles.relabel)
    rows, keys = np.hstack(list(chunks.map(partial(_read_keys, roles.id, roles.time))))
    ranks = (sources.locate(rows) + 1) % (len(sources.datasets) + 1)  # The log's is 0.
    order = np.lexsort([-ranks, keys])
    rows, keys, ranks = rows[order], keys[order], ranks[order]
    repeated = np.count_nonzero((keys[1:] == keys[:-1]) & (ranks[1:] == ranks[:-1]))
    superseded = rows[ranks < ranks[np.searchsorted(keys, keys)]]
    if not len(superseded) or repeated > MAX_REPEATED_SHARE * len(rows):
        return reader, 0
    return reader.select(np.delete(np.arange(reader.rows), superseded)), len(superseded)


def superseded_notices(count: int, roles: ColumnRoles) -> list[Notice]:
    if not (count and roles.time):
        return []
    message = (
        f"{count:,} of the rows went unused, since another dataset has newer rows with their "
        f"{quoted(roles.id)} and {quoted(roles.time.name)}."
    )
    return [Notice(code="superseded_rows", message=message)]


def _read_keys(id_column: str, time: Column, chunk: Chunk) -> Ints:
    """The positions of the rows that have an id and a time, and a hash of the two."""
    ids = chunk.columns[id_column]
    times, _ = casts.parse_numbers(chunk.columns[time.name], time.type)
    keys = casts.hashes(ids) + hash_keys(times.view(np.int64))
    return np.array([chunk.rows, keys])[:, ids.is_valid().to_numpy() & ~np.isnan(times)]
