import csv
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.tables.files.results import write_results


def written(batch, times, result_format):
    file = io.BytesIO()
    write_results(iter([pa.table(batch)] * times), file, result_format)
    return file.getvalue()


def written_rows(batch, times=1):
    return list(csv.reader(io.StringIO(written(batch, times, "csv").decode(), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"])
def test_text_and_headers_never_become_formulas(text):
    rows = written_rows(pa.record_batch({text: [text]}))
    assert rows == [[f"'{text}"], [f"'{text}"]]


def test_numbers_and_ordinary_text_are_untouched():
    batch = pa.record_batch({"n": [-1.5, None], "text": ["-7", 'a=b, "c"\nd']})
    rows = written_rows(batch, times=2)
    assert rows == [["n", "text"], *[["-1.5", "-7"], ["", 'a=b, "c"\nd']] * 2]


def test_parquet_holds_the_values_themselves():
    batch = pa.record_batch({"=x": ["=1", None], "n": [-1, 2]})
    assert pq.read_table(pa.BufferReader(written(batch, 2, "parquet"))).to_pydict() == {
        "=x": ["=1", None] * 2,
        "n": [-1, 2] * 2,
    }


@pytest.mark.parametrize("text", ["+", "-", "--", "+/-", "=", "@"])
def test_signs_alone_are_no_formula(text):
    assert written_rows(pa.record_batch({"label": [text]})) == [["label"], [text]]
