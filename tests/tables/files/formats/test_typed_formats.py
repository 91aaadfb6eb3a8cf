import datetime
import io
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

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
        "id": [123456789012345678],
    }


def test_int96_timestamps_keep_dates_that_nanoseconds_cannot_hold():
    days, sink = (
        [datetime.datetime(9999, 12, 31), datetime.datetime(1600, 1, 1), NOON],
        io.BytesIO(),
    )
    pq.write_table(pa.table({"x": days}), sink, use_deprecated_int96_timestamps=True)
    assert read(sink.getvalue()).values == {"x": days}
