import csv
import io
import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.exporting import connect, select
from tests.replacing import WAIT, as_csv, month, train, upload
from tests.service import refusal

NEW = [{"id": f"c-{n}"} | row for n, row in enumerate(month(2, 100))]
FEATURES = [{name: row[name] for name in ("usage", "age", "noise", "plan")} for row in NEW]


@pytest.fixture(scope="module")
def model(client):
    return train(client, "ranked", month(1), positive_class="yes")["model"]


def post(client, model, content=None, **fields):
    files = None if "dataset" in fields else {"file": ("new", content or as_csv(NEW))}
    return client.post(f"/models/{model}/predict/file", params=WAIT, data=fields, files=files)


def score(client, model, content=None, **fields):
    response = post(client, model, content, **fields)
    assert response.status_code == 200, response.text
    return list(csv.DictReader(response.text.splitlines()))


def predict(client, model, *include):
    body = {"rows": FEATURES, "include": list(include)}
    return client.post(f"/models/{model}/predict", json=body).json()


@pytest.mark.parametrize(("top", "count"), [("1", 1), ("0.07", 7), ("1.0", 100), ("500", 100)])
def test_top_gives_a_count_or_a_share_of_the_likeliest_rows(client, model, top, count):
    chances = [row[1] for row in predict(client, model)["probabilities"]]
    expected = sorted(range(100), key=lambda n: -chances[n])[:count]
    rows = score(client, model, top=top, keep="id")
    assert [(row["rank"], row["input_row"], row["id"]) for row in rows] == [
        (str(rank), str(n + 1), f"c-{n}") for rank, n in enumerate(expected, 1)
    ]


def test_a_dataset_is_ranked_as_its_file_is(client, model):
    fields = {"top": "0.1", "reasons": "2", "add_version": "true", "keep": "id"}
    rows = score(client, model, dataset=upload(client, NEW)["id"], **fields)
    assert rows == score(client, model, **fields)
    assert {row["version"] for row in rows} == {"1"}


def test_rows_with_errors_are_counted_and_not_ranked(client, model):
    bad = NEW[0] | {"usage": "heavy"}
    response = post(client, model, as_csv([bad, NEW[1], NEW[1]]), top="5")
    assert [row["input_row"] for row in csv.DictReader(response.text.splitlines())] == ["2", "3"]
    summary = client.get(f"/jobs/{response.headers['x-job-id']}").json()["summary"]
    assert (summary["rows"], summary["errors"]) == (3, 1)
    assert score(client, model, as_csv([bad]), top="0.5", reasons="1") == []


def test_a_model_without_probabilities_is_ranked_by_its_scores(client, name):
    train(client, name, month(1), algorithm="perceptron", validation=None)
    margins = [no - yes for no, yes in predict(client, name, "scores")["scores"]]
    (first,) = score(client, name, top="1", top_class="no")
    assert int(first["input_row"]) == margins.index(max(margins)) + 1


def test_several_classes_need_the_one_to_rank_by(client, name):
    train(client, name, month(1), target="plan", validation=None)
    assert "`top_class`" in post(client, name, top="3").json()["detail"]
    assert refusal(post(client, name, top="3", top_class="gold")) == (422, "unknown_class")
    chances = sorted(float(row["probability_plus"]) for row in score(client, name))
    rows = score(client, name, top="3", top_class="plus")
    assert [float(row["probability_plus"]) for row in rows] == chances[:-4:-1]


def test_kept_columns_keep_their_types_through_the_ranking(client, model):
    kept = {
        "seen": pa.array([date(2026, 1, 1)] * 100),
        "team": pa.array(["a", "b"] * 50).dictionary_encode(),
        "note": pa.array(["=1+1"] * 100, pa.string_view()),
    }
    table = pa.Table.from_pylist(NEW)
    pq.write_table(
        pa.table(dict(zip(table.schema.names, table.columns, strict=True)) | kept),
        file := io.BytesIO(),
    )
    fields = {"keep": list(kept), "keep_types": "true", "format": "parquet", "top": "1"}
    response = post(client, model, file.getvalue(), **fields)
    assert response.status_code == 200, response.text
    (row,) = pq.read_table(io.BytesIO(response.content)).to_pylist()
    assert (row["seen"], row["note"]) == (date(2026, 1, 1), "=1+1")


def test_a_file_has_the_reasons_of_json(client, model):
    expected = predict(client, model, "reasons")["reasons"]
    for row, reasons in zip(score(client, model, reasons="9"), expected, strict=True):
        found = [
            (row[f"reason_{n}"], float(row[f"contribution_{n}"]), row[f"explanation_{n}"])
            for n in range(1, 5)
            if row[f"reason_{n}"] or row[f"contribution_{n}"] or row[f"explanation_{n}"]
        ]
        assert found == [
            (x["feature"], pytest.approx(x["contribution"]), x["text"]) for x in reasons
        ]
        assert "reason_5" not in row


def test_a_ranked_rows_reasons_are_for_the_ranked_class(client, model):
    first, *_, last = score(client, model, top="1.0", top_class="no", reasons="4")
    assert first["explanation_1"] == "usage is low"
    assert "usage" not in [last[f"reason_{n}"] for n in range(1, 5)]


def test_a_file_has_the_counterfactuals_of_json(client, model):
    body = {"rows": FEATURES, "include": ["counterfactual"], "changeable": ["age", "plan"]}
    expected = client.post(f"/models/{model}/predict", json=body | {"threshold": 0.3}).json()
    content = as_csv([NEW[0] | {"usage": "heavy"}, *NEW])
    bad, *rows = score(client, model, content, changeable="age,plan", threshold="0.3")
    assert bad["error"]
    assert not bad["counterfactual"]
    found = [
        {
            "changes": json.loads(row["counterfactual"]),
            "prediction": row["counterfactual_prediction"],
            "probability": pytest.approx(float(row["counterfactual_probability"])),
        }
        if row["counterfactual"]
        else None
        for row in rows
    ]
    assert found == expected["counterfactual"]
    assert 0 < found.count(None) < len(found)


def test_the_sql_export_takes_reasons(client, model):
    query = {"format": "sql", "dialect": "sqlite", "reasons": 2}
    with connect("sqlite") as connection:
        names, rows = select(
            connection, client.get(f"/models/{model}/export", params=query).content, FEATURES
        )
    expected = predict(client, model, "reasons")["reasons"]
    assert names[-3:] == ["reason_2", "contribution_2", "explanation_2"]
    assert [row[-1] for row in rows] == [each[1]["text"] if each[1:] else None for each in expected]


def test_a_reason_that_looks_like_a_formula_stays_text(client, name):
    rows = [{"=cmd()": row["usage"], "churn": row["churn"]} for row in month(1, 40)]
    train(client, name, rows, validation=None)
    assert {row["reason_1"] for row in score(client, name, as_csv(rows), reasons="1")} == {
        "'=cmd()",
        "",
    }


def test_what_cannot_apply_is_refused(client, model, name):
    for fields in (
        {"top": "0"},
        {"top": "1.5"},
        {"top_class": "yes"},
        {"top": "3", "keep": "rank"},
    ):
        assert refusal(post(client, model, **fields)) == (422, "invalid_request")
    train(client, name, month(1, 40), algorithm="knn", params={"k": 1}, validation=None)
    assert refusal(post(client, name, reasons="1")) == (422, "not_supported")


@pytest.mark.parametrize("column", ["fee", "usage"])
def test_top_by_ranks_by_probability_times_a_column(client, model, column):
    priced = [row | {"fee": 10 + n * 37 % 900} for n, row in enumerate(NEW)]
    chances = [row[1] for row in predict(client, model)["probabilities"]]
    values = {row["id"]: p * row[column] for row, p in zip(priced, chances, strict=True)}
    written = as_csv([row | {"fee": f"${row['fee']:.2f}"} for row in priced])
    rows = score(client, model, written, top_by=column, keep="id")
    assert [row["id"] for row in rows] == sorted(values, key=values.get, reverse=True)
    assert {row["id"]: float(row[f"expected_{column}"]) for row in rows} == pytest.approx(values)
    dataset = upload(client, priced)["id"]
    assert score(client, model, dataset=dataset, top_by=column, top="7", keep="id") == rows[:7]


def test_top_by_needs_a_number_in_every_row(client, model):
    content = as_csv([row | {"fee": fee} for row, fee in zip(NEW, ["", "much", 5], strict=False)])
    response = post(client, model, content, top_by="fee")
    assert [row["input_row"] for row in csv.DictReader(response.text.splitlines())] == ["3"]
    assert client.get(f"/jobs/{response.headers['x-job-id']}").json()["summary"]["errors"] == 2
    assert refusal(post(client, model, top_by="plan")) == (422, "invalid_request")
    assert "named as `top_by`" in post(client, model, top_by="fee").json()["detail"]
