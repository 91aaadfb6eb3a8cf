"""A checksum of a table's rows in any order, since a database may give another each time."""

import hashlib

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from app.classifiers.sample import hash_keys
from app.tables import dictionaries
from app.tables.table import Table


def unordered_checksum(table: Table) -> str:
    """The sum of the rows' hashes, with the columns' names."""
    names, total = [column.name for column in table.columns], 0
    for partition in table.partitions:
        rows = np.zeros(partition.rows, np.int64)
        for cells in partition.load(names).columns:
            rows = hash_keys(rows + hash_keys(_as_integers(cells.combine_chunks())))
        total += int(rows.sum())
    return hashlib.sha256(repr((names, table.rows, total % 2**64)).encode()).hexdigest()


def _as_integers(cells: pa.Array) -> NDArray[np.int64]:
    if dictionaries.value_type(cells.type) != pa.string():
        bits = cells.cast(pa.int64()) if pa.types.is_boolean(cells.type) else cells.view(pa.int64())
        return np.asarray(bits.fill_null(np.iinfo(np.int64).min + 1))
    coded = dictionaries.encode(cells)
    texts = [*coded.dictionary.cast(pa.binary()).to_pylist(), b""]
    hashes = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(texts))
    return hashes.view(np.int64).take(np.asarray(coded.indices.fill_null(-1), np.intp))
