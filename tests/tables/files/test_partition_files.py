import io
from functools import partial

import pyarrow as pa
import pytest

from app.storage.blobs import Damaged
from app.tables.files.partition_files import serialize, stored_table
from tests.tables.files.reading import CLEAN, CLEAN_CSV, read


def loader(reading, opener):
    return stored_table(reading.profile, [opener]).partitions[0].load


def content_of(reading):
    return serialize(pa.record_batch(reading.values))


@pytest.mark.parametrize("names", [["price", "city"], list(reversed(CLEAN)), []])
def test_columns_come_in_the_order_asked_for(names):
    loaded = read(CLEAN_CSV).table.partitions[0].load(names)
    assert list(loaded.to_pydict().items()) == [(name, CLEAN[name]) for name in names]


def test_only_the_bytes_of_the_named_columns_are_fetched():
    reading, fetched = read("a,b,c,d\n" + "1,2,3,4\n" * 10_000), []

    class Counting(io.BytesIO):
        def read(self, size):
            fetched.append(size)
            return super().read(size)

    loaded = loader(reading, partial(Counting, content_of(reading)))(["c"])
    assert loaded.to_pydict() == {"c": [3] * 10_000}
    assert 80_000 < sum(fetched) < 90_000


@pytest.mark.parametrize("kind", [pa.string(), pa.dictionary(pa.int8(), pa.string())], ids=str)
def test_no_damaged_byte_changes_a_value_unnoticed(kind):
    reading, refused = read("size,kind\n1.5,a\n,bc\n"), 0
    content = serialize(pa.record_batch(reading.values, pa.schema({"size": "f8", "kind": kind})))
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1
        try:
            loaded = loader(reading, partial(io.BytesIO, damaged))(["size", "kind"])
        except Damaged:
            refused += 1
        else:
            assert loaded.to_pydict() == reading.values
    assert refused > 100
