import datetime
import io
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.tables.files.reading import parquet, read, xlsx

NOON = datetime.datetime(2025, 7, 1, 12)
IN_OSLO = NOON.replace(tzinfo=ZoneInfo("Europe/Oslo"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([Decimal("1.234"), None]), [1.234, None]),
        (pa.array(["b", "a"]).dictionary_encode(), ["b", "a"]),
        (pa.array([IN_OSLO], pa.timestamp("ns", "Europe/Oslo")), [NOON.replace(hour=10)]),
        (pa.array([NOON.date()]), [NOON.replace(hour=0)]),
        (pa.array([datetime.timedelta(minutes=1.5)]), [90]),
        (pa.array([float("nan"), 0.5], pa.float32()), [None, 0.5]),
        (pa.array([Decimal(f"{2**53 + 1}.00")], pa.decimal128(38, 10)), [2**53 + 1]),
        (pa.array([Decimal(f"{10**24 + 1}.00"), 0], pa.decimal128(38, 10)), [str(10**24 + 1), "0"]),
        (pa.array([Decimal(0), Decimal("0.5")], pa.decimal128(38, 18)), [0, 0.5]),
        (pa.array(["Köln".encode(), None]), ["Köln", None]),
        (pa.array([b"DE\0", b"USA"], pa.binary(3)), ["DE", "USA"]),
        (pa.array([b"b", b"a"], pa.large_binary()).dictionary_encode(), ["b", "a"]),
        (pa.array([2**62 + 1], pa.uint64()), [2**62 + 1]),
        (pa.array([2**64 - 1], pa.uint64()), [str(2**64 - 1)]),
        (pa.array(["a"], pa.large_string()), ["a"]),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), [str(uuid.UUID(int=1))]),
        (pa.nulls(1), [None]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_parquet_types_become_the_tables_own(cells, expected):
    assert read(parquet({"x": cells})).values == {"x": expected}


@pytest.mark.parametrize(
    "content", [parquet({"x": [1], "y": [[2]]}), '{"x": 1, "y": {"z": 2}}'], ids=["Parquet", "JSON"]
)
def test_a_nested_column_is_left_out_with_a_warning(content):
    reading = read(content)
    assert (reading.values, reading.warnings) == ({"x": [1]}, ["nested_column"])


@pytest.mark.parametrize("last", [b"\xff\xd8", b"\0\0\0\x07"])
def test_bytes_are_left_out_if_any_cell_is_no_text(last):
    reading = read(parquet({"x": range(40_000), "y": [b"text"] * 39_999 + [last]}))
    assert (list(reading.values), reading.warnings) == (["x"], ["nested_column"])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_narrow_float_is_the_number_that_it_prints_as(dtype):
    random = np.random.default_rng(0)
    values = (random.normal(size=5_000) * 10.0 ** random.integers(-8, 3, 5_000)).astype(dtype)
    printed = read("x\n" + "".join(f"{value!s}\n" for value in values))
    stored = read(parquet({"x": values}))
    assert stored.values == printed.values


def test_a_narrow_float_that_is_whole_keeps_its_digits():
    assert read(parquet({"x": np.float32([123_456_792, 2.0**100])})).values == {
        "x": [123_456_792, 2**100]
    }


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_floats_make_short_levels_and_match_markers(dtype):
    content = parquet({"x": np.array([0.1, 2, -99.9], dtype)})
    reading = read(content, types={"x": "categorical"}, missing_values=["-99.9"])
    assert reading.values == {"x": ["0.1", "2", None]}


def test_missing_values_apply_to_stored_numbers():
    content = parquet({"x": [1.5, -999.0, float("inf")]})
    assert read(content, missing_values=["-999", "inf"]).values == {"x": [1.5, None, None]}


def test_stored_numbers_ignore_the_decimal_mark_of_text():
    content = xlsx(data=[["x", "y"], [1.234, "1.234"], [2.345, "0,5"]])
    assert read(content).values == {"x": [1.234, 2.345], "y": [1234, 0.5]}


def test_json_keys_may_come_late_and_in_any_order():
    reading = read('{"a": 1}\n{"b": "x", "a": 1.5}\n{"a": NaN}\n')
    assert reading.values == {"a": [1, 1.5, None], "b": [None, "x", None]}


def test_a_workbook_keeps_every_digit_and_the_time_of_day():
    content = xlsx(data=[["x", "at", "id"], [1.23456789012e-12, NOON, "123456789012345678"]])
    assert read(content).values == {
        "x": [1.23456789012e-12],
        "at": [NOON],
        "id": ["123456789012345678"],
    }


def test_int96_timestamps_keep_dates_that_nanoseconds_cannot_hold():
    days, sink = (
        [datetime.datetime(9999, 12, 31), datetime.datetime(1600, 1, 1), NOON],
        io.BytesIO(),
    )
    pq.write_table(pa.table({"x": days}), sink, use_deprecated_int96_timestamps=True)
    assert read(sink.getvalue()).values == {"x": days}
