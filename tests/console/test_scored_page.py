"""The page of a scored file."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from tests.console.reading import text, visit
from tests.service import train
from tests.uploads import upload


def preview(client, name, content, **fields):
    response = upload(client, f"/models/{name}/predict/file", content, **fields)
    assert response.status_code == 200, response.text
    page = visit(client, f"/console/jobs/{response.headers['x-job-id']}")
    return [list(map(text, row)) for row in page.iter("tr")], text(page)


def test_the_preview_is_bounded_in_rows_columns_and_letters(client, name):
    data = {"columns": ["x"], "rows": [[n] for n in range(40)], "labels": [*range(20)] * 2}
    train(client, name, algorithm="lda", data=data)
    content = "x,note\n" + f"3,<b>{'a' * 500}\n" * 25
    (header, *rows), page = preview(client, name, content, keep="note", reasons=1)
    assert header == [
        "note",
        "prediction",
        "reason_1",
        "contribution_1",
        "explanation_1",
        "warnings",
    ]
    assert [row[0] for row in rows] == [f"<b>{'a' * 197}…"] * 10
    assert "The file has 20 more columns" in page


def test_kept_numbers_and_vectors_keep_their_types_in_a_previewed_result(client, name):
    data = {"columns": ["v"], "rows": [[[n, n % 3]] for n in range(6)], "labels": [*"aaabbb"]}
    train(client, name, data=data, types={"v": "vector"})
    pq.write_table(pa.table({"ref": [1234567.25], "v": [[1.0, 2.0]]}), file := io.BytesIO())
    fields = {"keep": "ref,v", "keep_types": "true", "format": "parquet"}
    (_, row), _ = preview(client, name, file.getvalue(), **fields)
    assert row[:3] == ["1234567.25", "…", "a"]


def test_a_ranking_of_failed_rows_has_counts_and_no_preview(client, name):
    train(client, name)
    rows, page = preview(client, name, "age,loan\nold,1\n", top=5, top_class="Y")
    assert rows == []
    assert "1 of 1 row failed" in page
    assert "table.csv" in page
