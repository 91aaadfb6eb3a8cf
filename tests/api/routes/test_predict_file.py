import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.service import refusal
from tests.uploads import created, records, train_file, upload

TRAINING = "id,size,code,seen,big\n" + "".join(
    f"c-{n},{n}.5,{['007', '120'][n % 2]},2025-01-{1 + n % 28:02},{int(n >= 30)}\n"
    for n in range(60)
)
NEW = """\
seen,code,size,id,note
2025-01-05,120,2,c-1,=1+1
2025-01-06,120,heavy,c-2,b
2025-01-07,999,58,c-3,c
someday,120,3,c-4,d
2025-01-09,120,,c-5,e
"""
ADDED = ["prediction", "probability_0", "probability_1", "warnings", "error"]


@pytest.fixture(scope="module")
def path(client):
    train_file(client, "sizes", TRAINING, "big")
    return "/models/sizes/predict/file"


@pytest.fixture(params=["file", "dataset"])
def score(request, client, path):
    """Scores a table either way: the two must agree."""

    def scored(content, path=path, **fields):
        if request.param == "file":
            return upload(client, path, content, **fields)
        names = content.partition("\n")[0].split(",")
        types = json.dumps({name: "categorical" for name in names if name in ("size", "seen")})
        dataset = created(upload(client, "/datasets", content, types=types))
        return client.post(path, data={"dataset": dataset["id"], **fields})

    return scored


@pytest.mark.parametrize(
    ("name", "fields", "kept"),
    [
        ("CustomerID", {}, ["CustomerID"]),
        ("account_no", {"keep": "note", "keep_ids": "true"}, ["account_no", "note"]),
        ("account_no", {"keep": "note"}, ["note"]),
        ("ref", {"id_column": "ref"}, ["ref"]),
        ("ref", {}, []),
    ],
)
def test_an_id_that_training_never_saw_is_kept_or_warned_of(client, score, name, fields, kept):
    answer = score(NEW.replace(",id,", f",{name},"), **fields)
    assert list(records(answer)[0]) == [*kept, *ADDED]
    notices = client.get(f"/jobs/{answer.headers['x-job-id']}").json()["summary"]["notices"]
    lost = [one["message"] for one in notices if one["code"] == "no_id_column"]
    assert ["'ref', 'note'" in message for message in lost] == ([] if kept else [True])


def test_rows_come_back_in_order_and_a_bad_one_loses_no_other(score):
    rows = records(score(NEW))
    assert list(rows[0]) == ["id", *ADDED]
    assert [row["id"] for row in rows] == ["c-1", "c-2", "c-3", "c-4", "c-5"]
    assert [row["prediction"] for row in rows[:4]] == ["0", "", "1", ""]
    assert [row["warnings"] for row in rows] == [
        "",
        "",
        "unseen_category: code",
        "",
        "imputed: size",
    ]
    assert [bool(row["error"]) for row in rows] == [False, True, False, True, False]
    assert "column 'size': 'heavy'" in rows[1]["error"]
    assert rows[1]["probability_1"] == ""


def test_a_table_gets_the_answers_that_its_rows_get(client, score):
    rows = [[2, "007", "2025-01-05"], [30.25, "120", "2025-01-20"]]
    expected = client.post("/models/sizes/predict", json={"rows": [["a", *r] for r in rows]}).json()
    table = "size,code,seen\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    result = pq.read_table(pa.BufferReader(score(table, format="parquet").content)).to_pydict()
    assert list(result) == ADDED
    assert result["prediction"] == expected["predictions"]
    assert result["probability_1"] == pytest.approx([p for _, p in expected["probabilities"]])


def test_kept_text_is_no_formula(score):
    first = records(score(NEW, keep="note,code"))[0]
    assert list(first.items())[:2] == [("note", "'=1+1"), ("code", "120")]


def test_a_threshold_moves_the_decision(score):
    assert records(score(NEW, threshold="1"))[2]["prediction"] == "0"


def test_a_ragged_line_is_one_rows_error(client, path):
    rows = records(upload(client, path, NEW.replace("heavy,", "")))
    assert (len(rows), rows[1]["error"][:10]) == (5, "Line 3 has")


def test_a_row_of_totals_gets_no_prediction(client, path):
    last = records(upload(client, path, NEW + "Total,,63,,\n"))[-1]
    assert (last["prediction"], last["error"]) == ("", "Line 7 is a row of totals.")


def test_notes_after_the_table_get_no_result(score):
    assert score(NEW + "\nExported 2024-03-01\n").text == score(NEW).text


def test_an_empty_row_of_a_single_column_keeps_its_place(client, name, score):
    train_file(client, name, TRAINING, "big", features="size")
    rows = records(score("size\n2\n\n58\n", f"/models/{name}/predict/file"))
    assert [row["warnings"] for row in rows] == ["", "imputed: size", ""]
    assert [row["prediction"] for row in rows[::2]] == ["0", "1"]


def test_rows_are_numbered_where_empty_ones_are_left_out(score):
    content = 'size,code,seen,id\n\n2,007,2025-01-05,"c\n1"\n,,,\n58,120,2025-01-05,c-2\n\n'
    rows = records(score(content, keep="code"))
    assert [list(row.values())[:3] for row in rows] == [["2", "007", "0"], ["4", "120", "1"]]
    assert list(rows[0]) == ["input_row", "code", *ADDED]
    assert [row["input_row"] for row in records(score(content, top="1"))] == ["4"]
    assert list(records(score(content))[0]) == ["id", *ADDED]


@pytest.mark.parametrize("stored", [False, True], ids=["file", "dataset"])
def test_json_that_omits_null_keys_scores_alike_whatever_the_other_rows_hold(client, path, stored):
    def scored(*lines):
        content = "".join(json.dumps(line) + "\n" for line in lines)
        if not stored:
            return upload(client, path, content)
        return client.post(
            path, data={"dataset": created(upload(client, "/datasets", content))["id"]}
        )

    whole = {"size": 2, "code": "007", "seen": "2025-01-05"}
    for key in whole:
        row = {name: cell for name, cell in whole.items() if name != key}
        [alone] = records(scored(row))
        assert (alone, alone["warnings"]) == (records(scored(row, whole))[0], f"imputed: {key}")
    for wrong in {"sizes": 2, "code": "007"}, {"other": 1}:
        assert refusal(scored(wrong)) == (422, "missing_column")


@pytest.mark.parametrize("route", ["predict", "drift"])
@pytest.mark.parametrize(
    ("record", "status"),
    [
        ({"id": "k-1", "features": {"size": 2, "home.city": "Oslo"}}, 422),
        ({"id": "k-1", "size": 2, "home": {"city": "Oslo"}}, 422),
        ({"id": "k-1", "width": 2, "town": "Oslo"}, 422),
        ({"id": "k-1", "home.city": "Oslo", "tags": ["new"]}, 200),
        ({"id": "k-1"}, 200),
    ],
)
def test_json_is_refused_where_its_features_lie_under_other_keys(
    client, name, route, record, status
):
    rows = (f"k-{row},{row % 7},{['Oslo', 'Rome'][row % 2]},{row % 3 > 0}\n" for row in range(30))
    train_file(client, name, "id,size,home.city,big\n" + "".join(rows), "big", algorithm="lda")
    answer = upload(client, f"/models/{name}/{route}/file", json.dumps(record))
    assert (answer.status_code, "missing_column" in answer.text) == (status, status == 422)


def test_a_row_that_overflows_is_one_rows_error(client, name):
    train_file(client, name, TRAINING, "big", algorithm="qda", features="size")
    rows = records(upload(client, f"/models/{name}/predict/file", "size\n1e300\n2\n"))
    assert [(row["prediction"], "overflow" in row["error"]) for row in rows] == [
        ("", True),
        ("0", False),
    ]


@pytest.mark.parametrize("algorithm", ["knn", "fisher"])
def test_a_model_that_refuses_missing_values_refuses_their_rows(client, name, algorithm):
    strict = '{"missing": "refuse"}'
    train_file(client, name, TRAINING, "big", algorithm=algorithm, preprocess=strict)
    rows = records(upload(client, f"/models/{name}/predict/file", NEW))
    assert (rows[0]["prediction"], rows[4]["prediction"]) == ("0", "")
    assert "'size' has no value" in rows[4]["error"]
    assert ("probability_0" in rows[0]) == (algorithm == "knn")


def test_a_long_table_keeps_its_order_across_blocks(client, path):
    lines = (f"{n:030},{50 * (n % 2)},007,2025-01-05\n" for n in range(60_000))
    rows = records(upload(client, path, "id,size,code,seen\n" + "".join(lines)))
    assert [(int(r["id"]), int(r["prediction"])) for r in rows] == [
        (n, n % 2) for n in range(60_000)
    ]


@pytest.mark.parametrize(
    ("content", "fields", "code"),
    [
        ("size,code\n1,007\n", {}, "missing_column"),
        (NEW, {"keep": "absent"}, "missing_column"),
        (NEW.replace("note", "error"), {"keep": "error"}, "invalid_request"),
    ],
    ids=["feature", "kept", "taken"],
)
def test_a_column_that_cannot_be_had_is_refused(score, content, fields, code):
    assert refusal(score(content, **fields)) == (422, code)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, (422, "invalid_request")),
        ({"files": {"file": NEW}, "data": {"dataset": "a"}}, (422, "invalid_request")),
        ({"data": {"dataset": "a", "decimal": ","}}, (422, "invalid_request")),
        ({"json": {"dataset": "a"}}, (404, "dataset_not_found")),
        ({"files": {"file": NEW}, "params": {"version": 9}}, (404, "version_not_found")),
    ],
)
def test_the_request_must_name_one_table_and_a_version(client, path, body, expected):
    assert refusal(client.post(path, **body)) == expected


def test_a_retry_after_a_new_version_gets_the_first_result(client, name):
    names = []
    for _ in range(2):
        train_file(client, name, TRAINING, "big")
        path, key = f"/models/{name}/predict/file", {"Idempotency-Key": name}
        names.append(
            client.post(path, files={"file": NEW}, headers=key).headers["content-disposition"]
        )
    assert names == [f'attachment; filename="{name}-1-predictions.csv"'] * 2


def halves(cells):
    return "x\ty\n" + "".join(f"{cell}\t{int(at >= 10)}\n" for at, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "option"),
    [
        ([f"{n}.500" for n in range(1, 21)], {"decimal": ","}),
        ([f"25-01-{n:02}" for n in range(1, 21)], {"date_format": "%y-%m-%d"}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_an_option_that_changed_the_training_cells_is_asked_for_again(client, name, cells, option):
    content, path = halves(cells), f"/models/{name}/predict/file"
    train_file(client, name, content, "y", **option)

    def both_ways(**fields):
        dataset = created(upload(client, "/datasets", content, **fields))["id"]
        return upload(client, path, content, **fields), client.post(path, data={"dataset": dataset})

    for response in both_ways():
        assert refusal(response) == (422, "missing_option")
        assert response.json()["errors"][0]["loc"] == list(option)
    for response in both_ways(**option):
        assert [row["prediction"] for row in records(response)][5:16:10] == ["0", "1"]


def test_a_decimal_mark_that_settled_a_doubt_is_asked_for_only_in_doubt(client, name):
    content, path = halves(f"{n},500" for n in range(1, 13)), f"/models/{name}/predict/file"
    train_file(client, name, content, "y", decimal=",")
    assert refusal(upload(client, path, content)) == (422, "ambiguous_number")
    assert records(upload(client, path, "x\n12.5\n"))[0]["prediction"] == "1"


def test_fractions_are_not_taken_for_percentages(client, name, score):
    train_file(client, name, halves(f"{n}%" for n in range(20)), "y")
    path = f"/models/{name}/predict/file"
    assert refusal(score("x\n0.19\n", path)) == (422, "ambiguous_number")
    for cell in ("19%", "19"):
        assert records(score(f"x\n{cell}\n", path))[0]["prediction"] == "1"


def test_a_category_that_is_a_number_matches_however_it_is_padded(client, name, score):
    train_file(client, name, halves(["1"] * 10 + ["2.50"] * 10), "y", types='{"x": "categorical"}')
    rows = records(score("x\n1.0\n2.5\n", f"/models/{name}/predict/file"))
    assert [row["warnings"] for row in rows] == ["", ""]


def test_amounts_in_another_currency_are_refused(client, name, score):
    train_file(client, name, halves(f"${n}" for n in range(20)), "y")
    path = f"/models/{name}/predict/file"
    assert refusal(score("x\n¥1900\n", path)) == (422, "column_mismatch")
    for cell in ("$19", "USD 19", "19"):
        assert records(score(f"x,other\n{cell},a\n", path))[0]["prediction"] == "1"
