"""A cell has one meaning, whichever route brings it, in training and in scoring."""

import csv
import io
import json
import unicodedata
from datetime import date, datetime, timedelta

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.service import ROOT, refusal
from tests.tables.files.reading import parquet, xlsx
from tests.uploads import QUICK, created, records, train_file, upload

# Each level with the ways in which it may be written. None is a missing cell.
SPELLINGS = {
    "job": [
        ["Private", " Private", "Private\u00a0"],
        ["Self employed", "Self\u00a0employed"],
        ["Liège", unicodedata.normalize("NFD", "Liège")],
        [None, "", " "],
    ],
    "member": [["true", "True", "TRUE"], ["false", "False"]],
    "grade": [["2"], ["3.5"], ["many"]],
}
ONLY_IN_SCORING = {
    "job": [["PRIVATE"], ["self Employed"], ["LIÈGE"], ["?", " NA"]],
    "member": [["Yes", "t", "1", "on"], ["no", "F", "0"]],
    "grade": [["2.0"], ["3.50"], ["Many"]],
}


def spelled(levels, rng, extra=None):
    """Rows with the given levels, each cell written in one of its ways."""

    def cell(name, level):
        ways = SPELLINGS[name][level] + (extra or {}).get(name, [[]] * 4)[level]
        return ways[rng.integers(len(ways))]

    return [
        {"size": size, **{name: cell(name, k) for name, k in zip(SPELLINGS, row, strict=True)}}
        for size, *row in levels
    ]


def draw(rows, rng):
    levels = np.column_stack([rng.integers(len(ways), size=rows) for ways in SPELLINGS.values()])
    sizes = rng.integers(1, 400, rows) / 4
    labels = (levels @ [1, 1, -1] + sizes / 50 + rng.normal(size=rows) > 2).astype(int).tolist()
    return [[size, *row] for size, row in zip(sizes.tolist(), levels.tolist(), strict=True)], labels


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


FORMATS = {
    "csv": as_csv,
    "jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
    "parquet": lambda rows: parquet({name: [row[name] for row in rows] for name in rows[0]}),
    "xlsx": lambda rows: xlsx(table=[list(rows[0]), *(list(row.values()) for row in rows)]),
}


def dataset(client, content, **options):
    return {"dataset": created(upload(client, "/datasets", content, **options))["id"]}


def train_json(client, name, data, **spec):
    body = {"algorithm": "lda", "validation": None, "target": "y", "data": data, **spec}
    return client.post(f"/models/{name}/train?wait=120", json=body)


def predict(client, name, rows):
    response = client.post(f"/models/{name}/predict", json={"rows": rows})
    assert response.status_code == 200, response.text
    return response.json()


def evaluate(client, name, data, **body):
    return client.post(f"/models/{name}/evaluate?wait=120", json={"data": data, **body})


def score(client, name, content, **fields):
    return upload(client, f"/models/{name}/predict/file", content, **fields)


def score_both_ways(client, name, content):
    path = f"/models/{name}/predict/file?wait=120"
    stored = client.post(path, data=dataset(client, content))
    return records(score(client, name, content)), records(stored)


def second_class(rows):
    return [float(list(row.values())[-3]) for row in rows]


def warnings_of(answer):
    return {warning["code"]: warning["message"] for warning in answer["warnings"]}


def by_every_route(client, name, rows, stored):
    """The probabilities of the second class."""
    yield "json", [p for _, p in predict(client, name, rows)["probabilities"]]
    v1 = client.post(f"{ROOT}/v1/models/{name}:predict", json={"instances": rows}).json()
    yield "v1", [p for _, p in v1["probabilities"]]
    inputs = [
        {"name": key, "shape": [len(rows)], "datatype": "BYTES", "data": [row[key] for row in rows]}
        for key in rows[0]
    ]
    v2 = client.post(f"{ROOT}/v2/models/{name}/infer", json={"inputs": inputs}).json()
    yield "v2", v2["outputs"][1]["data"][1::2]
    for kind, write in FORMATS.items():
        yield kind, second_class(records(score(client, name, write(rows))))
    path = f"/models/{name}/predict/file?wait=120"
    yield "dataset", second_class(records(client.post(path, data=stored)))


def test_every_way_to_train_agrees_with_every_way_to_score(client, name):
    rng = np.random.default_rng(0)
    (levels, labels), (new_levels, new_labels) = draw(120, rng), draw(100, rng)

    def labelled(rows, labels):
        return [row | {"y": label} for row, label in zip(rows, labels, strict=True)]

    def training_rows():
        return labelled(spelled(levels, rng), labels)

    models = [f"{name}-{way}" for way in ["inline", "dataset", *FORMATS]]
    created(train_json(client, models[0], {"rows": training_rows()}))
    created(train_json(client, models[1], dataset(client, as_csv(training_rows()))))
    for model, write in zip(models[2:], FORMATS.values(), strict=True):
        train_file(client, model, write(training_rows()), "y")

    # The reference is a model of numbers alone, whose indicators are made here.
    def indicators(rows):
        return [
            [size, *(int(k == level) for k in row for level in range(1, 4))] for size, *row in rows
        ]

    body = {"rows": indicators(levels), "labels": labels}
    created(train_json(client, name, body, target=None))
    expected = np.array(predict(client, name, indicators(new_levels))["probabilities"])
    log_loss = -np.log(expected[np.arange(100), new_labels]).mean()

    rows = spelled(new_levels, rng, ONLY_IN_SCORING)
    stored = dataset(client, as_csv(labelled(rows, new_labels)))
    for model in models:
        for route, found in by_every_route(client, model, rows, stored):
            assert found == pytest.approx(expected[:, 1], abs=1e-9), (model, route)
        for data in stored, {"rows": labelled(rows, new_labels)}:
            found = evaluate(client, model, data).json()["metrics"]["log_loss"]
            assert found == pytest.approx(log_loss), model


@pytest.mark.parametrize(
    ("levels", "datatype", "sent"),
    [
        (["no", "yes"], "BOOL", np.array([False, True])),
        (["false", "true"], "INT64", np.array([0, 1], "<i8")),
        (["0", "1"], "BOOL", np.array([False, True])),
        (["0.1", "0.7"], "FP32", np.array([0.1, 0.7], "<f4")),
    ],
)
def test_typed_cells_find_their_levels(client, name, levels, datatype, sent):
    content = halves([levels[0]] * 8 + [levels[1], levels[0]] * 2 + [levels[1]] * 8)
    train_file(client, name, content, "y", types='{"x": "categorical"}')
    expected = [p for _, p in predict(client, name, [[x] for x in levels])["probabilities"]]
    for copies in 1, 150:  # Many rows are read by column.
        answer = predict(client, name, [{"x": cell} for cell in sent.tolist()] * copies)
        assert [p for _, p in answer["probabilities"]] == pytest.approx(expected * copies)
        assert not answer["warnings"]
    tensor = {"name": "x", "shape": [2], "datatype": datatype}
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": sent.nbytes}}]})
    v2 = client.post(
        f"{ROOT}/v2/models/{name}/infer",
        content=head.encode() + sent.tobytes(),
        headers={"Inference-Header-Content-Length": str(len(head))},
    )
    assert v2.json()["outputs"][1]["data"][1::2] == pytest.approx(expected)
    for rows in score_both_ways(client, name, parquet({"x": sent})):
        assert second_class(rows) == pytest.approx(expected)


@pytest.mark.parametrize("cells", [[False, True], ["No", "yes"], ["f", "T"], ["0", "on"]])
def test_a_flag_that_was_trained_as_a_number_takes_any_spelling(client, name, cells):
    [feature] = train_file(client, name, halves([0] * 8 + [1, 0] * 2 + [1] * 8), "y")["features"]
    assert feature["type"] == "numeric"
    client.put(f"/models/{name}/monitoring", json={"log": True})
    expected = [p for _, p in predict(client, name, [[0], [1], [None]])["probabilities"]]
    rows = [{"x": cell, "y": y} for cell, y in zip([*cells, None], [0, 1, 1], strict=True)]
    stored = dataset(client, as_csv(rows))
    for route, found in by_every_route(client, name, rows, stored):
        assert found == pytest.approx(expected), route
    for data in stored, {"rows": rows}:
        found = evaluate(client, name, data).json()["metrics"]["log_loss"]
        assert found == pytest.approx(-np.log([1 - expected[0], *expected[1:]]).mean())
    row_id = predict(client, name, rows)["ids"][1]
    assert client.get(f"/models/{name}/predictions/{row_id}").json()["row"] == {"x": 1}
    response = client.post(f"/models/{name}/predict", json={"rows": [["maybe"]]})
    assert refusal(response) == (422, "invalid_rows")
    for scored in score_both_ways(client, name, "x\nyes\nmaybe\n"):
        assert ["'maybe'" in row["error"] for row in scored] == [False, True]


def halves(cells, labels=("0", "1")):
    cells = list(cells)
    return as_csv([{"x": x, "y": labels[2 * at >= len(cells)]} for at, x in enumerate(cells)])


def test_a_declared_number_is_missing_however_it_is_written(client, name):
    content = halves([*range(19), "-999.0"])
    version = train_file(client, name, content, "y", missing_values="-999")
    assert (version["features"][0]["range"], version["missing_values"]) == ([0, 18], ["-999"])
    expected = predict(client, name, [[None]])["probabilities"][0][1]
    for rows in [[-999]], [{"x": -999.0}], [[-999], [-999]]:
        answer = predict(client, name, rows)
        assert (answer["probabilities"][0][1], list(warnings_of(answer))) == (expected, ["imputed"])
    for rows in score_both_ways(client, name, "x\n-999\n-999.00\n"):
        assert second_class(rows) == pytest.approx([expected] * 2)


def test_a_declared_date_is_missing_however_it_is_written(client, name):
    content = halves([*(date(2024, 3, day) for day in range(1, 20)), "9999-12-31 00:00:00"])
    version = train_file(client, name, content, "y", missing_values="9999-12-31")
    assert version["features"][0]["range"] == ["2024-03-01", "2024-03-19"]
    expected, sent = predict(client, name, [[None], ["9999-12-31T00:00"]])["probabilities"]
    assert sent == expected
    for rows in score_both_ways(client, name, "x\n9999-12-31\n31/12/9999\n"):
        assert second_class(rows) == pytest.approx([expected[1]] * 2)


def test_a_marker_is_refused_where_missing_values_are(client, name):
    train_file(client, name, halves("ab" * 4 + "bb" * 4), "y", preprocess='{"missing": "refuse"}')
    response = client.post(f"/models/{name}/predict", json={"rows": [["a"], ["?"]]})
    assert refusal(response) == (422, "invalid_rows")
    assert response.json()["errors"][0]["loc"] == ["rows", 1, "x"]


@pytest.mark.parametrize(
    ("cells", "is_warned"),
    [
        ([-999, *range(20, 80), -999], True),
        ([-999, *range(0, 900_000, 9_000), -999], True),
        ([9999, *range(20, 80), 9999], True),
        (["9999-12-31", *(date(2024, 3, day) for day in range(1, 21)), "9999-12-31"], True),
        ([99, *range(99), 99], False),
        ([-1, 0, 1] * 9, False),
    ],
)
def test_a_likely_sentinel_is_pointed_out(client, name, cells, is_warned):
    warnings = warnings_of(train_file(client, name, halves(cells), "y"))
    assert (str(cells[0]) in warnings.get("possible_sentinel", "")) == is_warned


@pytest.mark.parametrize(
    ("trained", "sent", "label_map"),
    [
        (["0", "1"], ["0.0", "1.0"], {}),
        (["False", "True"], ["FALSE", "TRUE"], {}),
        (["False", "True"], [False, True], {}),
        (["<=50K", ">50K"], [" <=50K.", " >50K."], {"<=50K.": "<=50K", ">50K.": ">50K"}),
        (["0", "1"], [False, True], {}),
        (["no", "yes"], [0, 1], {}),
        (["N", "Y"], ["false", "true"], {}),
        (["cat", "dog"], ["Cat", "DOG"], {}),
        (["cat", "dog"], [False, True], {"false": "cat", "true": "dog"}),
    ],
)
def test_labels_match_their_classes(client, name, trained, sent, label_map):
    train_file(client, name, halves(range(10, 30), trained), "y")
    rows = [{"x": 10, "y": sent[0]}, {"x": 29, "y": sent[1]}, {"x": 28, "y": sent[0]}]
    for data in {"rows": rows}, dataset(client, as_csv(rows)):
        found = evaluate(client, name, data, label_map=label_map).json()
        assert found["metrics"]["confusion"] == [[1, 1], [0, 1]]
        if label_map:
            assert "`label_map`" in evaluate(client, name, data).json()["detail"]


def test_label_map_joins_classes_in_training(client, name):
    content = halves(range(20), ["no", "yes"]) + "21,yes.\n22,yes.\n"
    version = train_file(client, name, content, "y", label_map='{"yes.": "yes"}')
    assert (version["classes"], version["rows"]) == (["no", "yes"], 22)


def test_a_class_called_na_is_never_dropped_in_silence(client, name):
    content = as_csv([{"x": n, "y": ["APAC", "EMEA", "NA"][n // 10]} for n in range(30)])
    for response in (
        upload(client, f"/models/{name}/train/file", content, target="y", **QUICK),
        train_json(client, name, dataset(client, content)),
    ):
        assert refusal(response) == (422, "ambiguous_labels")
        assert all(word in response.json()["detail"] for word in ("'NA'", "`missing_values`"))
    version = train_file(client, name, content, "y", missing_values="[]")
    assert version["classes"] == ["APAC", "EMEA", "NA"]
    assert evaluate(client, name, dataset(client, content)).json()["metrics"]["rows"] == 30
    version = train_file(client, name, content.replace("APAC", "no").replace("EMEA", "yes"), "y")
    assert "'NA'" in warnings_of(version)["unlabelled_rows"]


def test_a_level_called_na_survives_file_scoring(client, name):
    rows = [{"x": x, "y": int(x == "NA")} for x in ["NA", "EMEA", "APAC"] * 4]
    created(train_json(client, name, {"rows": rows}, algorithm="naive_bayes"))
    for scored in score_both_ways(client, name, "x\nNA\nEMEA\nnull\n"):
        assert [(row["prediction"], row["warnings"]) for row in scored] == [
            ("1", ""),
            ("0", ""),
            ("0", "imputed: x"),
        ]
    only_markers = client.post(f"/models/{name}/predict/file", data=dataset(client, "x\nNA\n"))
    assert refusal(only_markers) == (422, "missing_option")


@pytest.mark.parametrize(
    ("sent", "near"), [("yes!", "Yes"), (2139, "02139"), ("Privat", "Private")]
)
def test_an_unseen_category_names_the_near_level(client, name, sent, near):
    train_file(client, name, halves(["Yes", "02139", "Private"] * 4), "y")
    assert f"'{near}'" in warnings_of(predict(client, name, [[sent]]))["unseen_category"]
    found = evaluate(client, name, {"rows": [{"x": sent, "y": 0}]}).json()
    assert f"'{near}'" in warnings_of(found)["unseen_category"]


def percent_workbook(fractions):
    workbook = openpyxl.Workbook()
    workbook.active.append(["x", "y"])
    for at, fraction in enumerate(fractions):
        workbook.active.append([fraction, int(2 * at >= len(fractions))])
        workbook.active.cell(at + 2, 1).number_format = "0%"
    workbook.save(sink := io.BytesIO())
    return sink.getvalue()


@pytest.mark.parametrize(
    ("trained_on", "scale", "twelve"), [(0, "fraction", 0.12), (1, "percent", 12)]
)
def test_a_workbooks_percentages_and_their_export_score_alike(
    client, name, trained_on, scale, twelve
):
    files = percent_workbook([n / 100 for n in range(20)]), halves(f"{n}%" for n in range(20))
    assert train_file(client, name, files[trained_on], "y")["features"][0]["percent_scale"] == scale
    described = client.get(f"/models/{name}/schema").json()["properties"]["x"]["description"]
    assert described.endswith(f"Send 12% as {twelve}.")
    expected = predict(client, name, [[twelve]])["probabilities"][0][1]
    for content in files:
        for rows in score_both_ways(client, name, content):
            assert (second_class(rows)[12], rows[12]["warnings"]) == (pytest.approx(expected), "")
        assert evaluate(client, name, dataset(client, content)).json()["metrics"]["accuracy"] == 1


def test_percentages_follow_the_range_of_bare_training_numbers_with_a_warning(client, name):
    train_file(client, name, halves(n / 100 for n in range(20)), "y")
    for rows in score_both_ways(client, name, "x\n3%\n18%\n"):
        assert [row["prediction"] for row in rows] == ["0", "1"]
        assert rows[0]["warnings"] == "percent_scale_assumed: x"


@pytest.mark.parametrize("spelling", ["%Y-%m", "%b %Y", "%B %Y", "%m/%Y"])
def test_a_month_is_its_first_day(client, name, spelling):
    months = [date(2024, month, 1).strftime(spelling) for month in range(1, 13)]
    [feature] = train_file(client, name, halves(months), "y")["features"]
    assert (feature["type"], feature["range"]) == ("date", ["2024-01-01", "2024-12-01"])
    first, second = predict(client, name, [[months[2]], ["2024-03-01"]])["probabilities"]
    assert first == second
    rows = [{"x": month, "y": at // 6} for at, month in enumerate(months)]
    assert created(train_json(client, name, {"rows": rows}))["features"] == [feature]


@pytest.mark.parametrize("spelling", ["%b-%y", "%m.%Y", "%Y%m", "%Y%m%d"])
def test_dates_that_need_a_format_are_warned_of_with_a_remedy_that_works(client, name, spelling):
    months = halves([date(2020, month, 1).strftime(spelling) for month in range(1, 13)] * 2)
    warning = warnings_of(train_file(client, name, months, "y"))["possible_dates"]
    assert warning.endswith(f"`date_format` to {spelling}.")
    version = train_file(client, name, months, "y", types='{"x": "date"}', date_format=spelling)
    assert version["features"][0]["range"] == ["2020-01-01", "2020-12-01"]


def test_only_a_name_that_speaks_of_a_date_makes_a_number_look_like_one(client, name):
    dated = ["created_at", "birthDate", "DOB"]
    names = [*dated, "M27891_at", "AFFX-BioB-5_at", "hum_alu_at2", "candidates", "birth_weight"]
    rows = [[*(20_000 + n * (k + 3) % 17 for k in range(8)), n % 2] for n in range(20)]
    table = "\n".join(",".join(map(str, row)) for row in [[*names, "y"], *rows])
    warning = warnings_of(train_file(client, name, table, "y"))["possible_dates"]
    assert [one for one in names if f"'{one}'" in warning] == dated


def test_serial_dates_are_warned_of_and_read_where_a_date_belongs(client, name):
    serials = halves(range(45_366, 45_386))  # Excel shows 45366 as 15 March 2024.
    assert "`types`" in warnings_of(train_file(client, name, serials, "y"))["possible_dates"]
    [feature] = train_file(client, name, serials, "y", types='{"x": "date"}')["features"]
    assert feature["range"] == ["2024-03-15", "2024-04-03"]
    expected = predict(client, name, [["2024-03-25T12:00"]])["probabilities"][0][1]
    for rows in score_both_ways(client, name, "x\n45376.5\n2024\n"):
        assert float(rows[0]["probability_1"]) == pytest.approx(expected)
        assert "'2024'" in rows[1]["error"]


@pytest.mark.parametrize(("codes", "meant"), [("%d/%m/%Y", "04-03"), ("%m/%d/%Y", "03-04")])
def test_dates_that_read_two_ways_follow_the_training_order(client, name, codes, meant):
    days = [date(2024, 3, 1) + timedelta(days) for days in range(0, 40, 2)]
    train_file(client, name, halves(day.strftime(codes) for day in days), "y")
    [row] = records(score(client, name, "x\n03/04/2024\n"))
    expected = predict(client, name, [[f"2024-{meant}"]])["probabilities"][0][1]
    assert float(row["probability_1"]) == pytest.approx(expected)
    assert row["warnings"] == "date_order_assumed: x"
    proven = records(score(client, name, "x\n03/04/2024\n03/25/2024\n"))
    assert [(row["prediction"], row["warnings"]) for row in proven] == [("0", ""), ("1", "")]


@pytest.mark.parametrize(
    ("header", "options", "counter"), [("X,size,y\n", {}, "X"), ("", {"header_row": 0}, "x1")]
)
def test_a_nameless_counter_is_no_feature(client, name, header, options, counter):
    content = header + "".join(f"{n},{n * 7 % 11},{n // 16}\n" for n in range(1, 31))
    version = train_file(client, name, content, "y" if header else "x3", **options)
    assert [feature["used"] for feature in version["features"]] == [False, True]
    assert f"'{counter}'" in warnings_of(version)["identifier_column"]


def test_a_category_with_thirty_thousand_levels_trains(client, name):
    content = "x,y\n" + "".join(f"L{n % 30_000},{n % 2}\n" for n in range(60_000))
    version = train_file(client, name, content, "y", algorithm="naive_bayes")
    assert (version["rows"], version["features"][0]["used"]) == (60_000, True)


def amounts_as_strings(distinct):
    rows = [{"x": f"{n % distinct}.5", "size": n * 7 % 11, "y": n // 15} for n in range(30)]
    return [*rows, {"x": " ", "size": 1, "y": 0}, {"x": "N/A", "size": 2, "y": 1}]


@pytest.mark.parametrize("distinct", [5, 30])
def test_amounts_sent_as_strings_are_numbers_in_training_and_afterwards(client, name, distinct):
    strings = amounts_as_strings(distinct)
    numbers = [row | {"x": float(row["x"]) if "." in row["x"] else None} for row in strings]

    def post(route, **body):
        return client.post(f"/models/{name}/{route}", json=body)

    created(train_json(client, name, {"rows": numbers}))
    expected = post("predict", rows=numbers).json()["probabilities"]
    assert post("predict", rows=strings).status_code == 422
    for rows in strings, numbers:  # Retraining on numbers must not break the client.
        version = created(train_json(client, name, {"rows": rows}))
        assert [each["accepts_strings"] for each in version["features"]] == [True, False]
        assert "numbers_as_strings" not in warnings_of(version)
        for sent in strings, numbers, [[row["x"], row["size"]] for row in strings]:
            assert post("predict", rows=sent).json()["probabilities"] == expected
    assert post("evaluate", data={"rows": strings}).json()["metrics"]["rows"] == 32
    for cell in "many", "1e+999", True:
        assert post("predict", rows=[[cell, 1]]).status_code == 422


def test_codes_sent_as_strings_stay_categories_and_are_pointed_out(client, name):
    rows = [
        {"zip": str(10_115 + n % 3), "grade": str(n % 4), "agent": f"0{n % 5}", "age": str(20 + n)}
        | {"size": n * 7 % 11, "y": n // 15}
        for n in range(30)
    ]
    version = created(train_json(client, name, {"rows": rows}))
    assert [each["type"] for each in version["features"]] == ["categorical"] * 3 + ["numeric"] * 2
    assert "'zip', 'grade'" in warnings_of(version)["numbers_as_strings"].replace(" and", ",")


def test_a_scoring_job_sums_up_its_rows(client, name):
    train_file(client, name, halves(range(20)), "y")
    response = score(client, name, "x,z\n1,a\nold,a\nnew,a\n,a\n2,a,a\n")
    summary = client.get(f"/jobs/{response.headers['x-job-id']}").json()["summary"]
    assert (summary["rows"], summary["errors"], summary["warnings"]) == (5, 3, 1)
    assert [(e["message"][:9], e["rows"]) for e in summary["commonest_errors"]] == [
        ("In line 3", 2),
        ("Line 6 ha", 1),
    ]


def test_a_scoring_job_says_what_it_left_out_of_the_file(client, name):
    train_file(client, name, halves(range(20)), "y")
    response = score(client, name, "x,id,,\n" + "1,a,,\n" * 5 + "2,a,see,above\n")
    [notice] = client.get(f"/jobs/{response.headers['x-job-id']}").json()["summary"]["notices"]
    assert (notice["code"], notice["message"][:16]) == ("unnamed_cells", "Left out 2 cells")


KEPT = {
    "id": [7, None],
    "price": [1.5, 2.0],
    "seen": [datetime(2024, 3, 25), None],
    "member": [True, False],
    "code": ["007", "NA"],
}


def kept_by(response):
    return pq.read_table(pa.BufferReader(response.content)).select(list(KEPT))


def test_kept_columns_can_keep_their_types(client, name):
    train_file(client, name, halves(range(20)), "y")
    fields = {"keep": ",".join(KEPT), "format": "parquet", "keep_types": "true"}
    content = "x,id,price,seen,member,code\n1,7,1.50,25/03/2024,TRUE,007\n2,,2,,FALSE,NA\n"
    stored = client.post(f"/models/{name}/predict/file", data=dataset(client, content) | fields)
    for response in score(client, name, content, **fields), stored:
        assert kept_by(response).equals(pa.table(KEPT))
    typed = pa.table(KEPT | {"id": pa.array([7, None], pa.int16()), "code": ["12", "13"]})
    content = parquet({"x": [1, 2], **dict(zip(KEPT, typed.columns, strict=True))})
    assert kept_by(score(client, name, content, **fields)).equals(typed)


def test_a_marker_that_leaves_one_class_is_named(client, name):
    content = halves(range(20), labels=("null", "alternative"))
    response = upload(client, f"/models/{name}/train/file", content, target="y")
    assert refusal(response) == (422, "too_few_classes")
    assert "10 rows have the label 'null'" in response.json()["detail"]
    version = train_file(client, name, content, "y", missing_values="[]")
    assert version["classes"] == ["alternative", "null"]
