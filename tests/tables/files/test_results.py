import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.tables.files.results import write_results


def written_rows(path, batch, times=1):
    write_results([batch] * times, batch.schema, path, "csv")
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"])
def test_text_and_headers_never_become_formulas(tmp_path, text):
    rows = written_rows(tmp_path / "out", pa.record_batch({text: [text]}))
    assert rows == [[f"'{text}"], [f"'{text}"]]


def test_numbers_and_ordinary_text_are_untouched(tmp_path):
    batch = pa.record_batch({"n": [-1.5, None], "text": ["-7", 'a=b, "c"\nd']})
    rows = written_rows(tmp_path / "out", batch, times=2)
    assert rows == [["n", "text"], *[["-1.5", "-7"], ["", 'a=b, "c"\nd']] * 2]


def test_parquet_holds_the_values_themselves(tmp_path):
    batch = pa.record_batch({"=x": ["=1", None], "n": [-1, 2]})
    write_results([batch, batch], batch.schema, tmp_path / "out", "parquet")
    assert pq.read_table(tmp_path / "out").to_pydict() == {"=x": ["=1", None] * 2, "n": [-1, 2] * 2}
