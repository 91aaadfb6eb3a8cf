import datetime
import hashlib
import random

import pyarrow as pa
import pytest

from app.core.errors import Invalid
from app.tables import casts, dictionaries
from app.tables.files.inference import cleaning
from tests.tables.files.reading import column_file, parquet, read, refusal

CELLS = [
    ["1", "2", "30", "-4"],
    ["1.5", "1.234", "1,234", "1,5"],
    ["007", "120"],
    ["$1,200", "5 €", "12%"],
    ["a", " a ", "Köln", "TRUE", "true", "the quick brown fox"],
    ["2024-01-02", "01/02/2024", "13/02/2024"],
]
ODD = ["", "NA", "None", "-", "x", "1e999"]


def outcome(content):
    try:
        reading = read(content)
    except Invalid as error:
        return error.detail
    return reading.profile.model_dump_json(), reading.values


@pytest.mark.parametrize("seed", range(40))
def test_reading_the_distinct_cells_gives_what_reading_every_cell_does(seed, monkeypatch):
    rng = random.Random(seed)
    cells = rng.choices(rng.sample(rng.choice(CELLS), 2), k=60) + rng.sample(ODD, rng.randrange(3))
    rng.shuffle(cells)
    expected = outcome(column_file(cells))
    monkeypatch.setattr(dictionaries, "SAMPLE_ROWS", 20)
    monkeypatch.setattr(cleaning, "MAX_STACKED_CELLS", 1)
    assert outcome(column_file(cells)) == expected


def test_a_refusal_names_the_first_line_of_a_repeated_cell():
    assert refusal(column_file([5] * 2000 + ["1,234"] * 2)).detail.startswith("In line 2002,")
    assert refusal(column_file([*range(50)] * 40 + ["x"] * 2)).detail.startswith("In line 2002,")


def test_a_value_that_no_row_has_is_not_counted():
    cells = pa.DictionaryArray.from_arrays([2, None, 1, 2], ["unused", "b", "a"])
    values, positions = casts.distinct(pa.chunked_array([cells]))
    assert (values.to_pylist(), positions.tolist()) == (["a", "b"], [0, -1, 1, 0])
    numbers = pa.DictionaryArray.from_arrays([1, 2], ["unused", "1.5", "2.5"])
    assert read(parquet({"x": numbers}), types={"x": "numeric"}).values == {"x": [1.5, 2.5]}


@pytest.mark.parametrize("indices", [[0, None, 1, 2], [2, 0, None, 1, 2], [1] * 2000 + [2, 0]])
def test_a_dictionary_is_put_in_the_order_in_which_its_values_occur(indices):
    cells = pa.DictionaryArray.from_arrays(indices, ["a", "b", "c"])
    encoded, plain = dictionaries.encode(cells), cells.to_pylist()
    assert encoded.to_pylist() == plain
    assert encoded.dictionary.to_pylist() == list(dict.fromkeys(filter(None, plain)))


@pytest.mark.parametrize("levels", [2, 127, 128, 129, 40_000])
def test_any_number_of_levels_is_stored_whole(levels):
    cells = [f"level{n // 2}" for n in range(2 * levels)]
    [partition] = read(parquet({"x": cells})).table.partitions
    stored = partition.load(["x"])["x"]
    assert dictionaries.is_encoded(stored)
    assert stored.to_pylist() == cells


def test_the_checksum_is_that_of_the_texts_and_not_of_their_indices():
    cells = ["b", "a", "b"] * 1000
    column = hashlib.sha256("\0".join(cells).encode()).digest()
    expected = hashlib.sha256(b"x\0categorical\0" + column).hexdigest()
    assert read(parquet({"x": cells})).profile.checksum == f"sha256:{expected}"


def test_typed_times_are_read_as_their_text_is():
    times = [datetime.datetime(2024, 1, 2), None, datetime.datetime(1, 2, 3, 4, 5, 6, 7)]
    typed = read(parquet({"x": times, "y": ["a"] * 3}))
    assert typed.values["x"] == times
    assert typed.profile.checksum == read(column_file(t or "" for t in times)).profile.checksum
    masked = read(parquet({"x": times}), missing_values=["2024-01-02"])
    assert masked.values["x"] == [None, *times[1:]]
