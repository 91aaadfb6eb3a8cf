"""Models of every kind, rows that are hard to score, and each export run as its user would."""

import csv
import io
import math
import os
import sqlite3
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pytest

from app.export.__main__ import print_export
from app.export.description import describe
from app.export.reasons import with_reasons
from app.export.request import Export, SqlOptions
from tests.learning import clouds, learn

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SHADES = ["pale", 'it\'s \\ "mid" -- %s', "=dark()", "é"]
COSTS = {"ash": {"elm": 5, "oak": 0}, "oak": {"ash": 3}}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LENDING = {
    "positive_class": "elm",
    "monotone": {"size": "increasing", "shade": [SHADES[1], "pale"]},
    "feature_options": {
        "count": {"special_values": [0, 2_000_000_000]},
        'a "b" {0}': {"missing": "worst"},
        "shade": {"missing": "worst", "unseen": "worst"},
    },
}

# By name: the algorithm, the number of classes, its settings, and the rest of the request.
CASES = {
    "logistic": ("logistic", 2, {}, {}),
    "threshold": ("logistic", 2, {}, {"decision": {"threshold": 0.3}, "positive_class": "ash"}),
    "costs": ("lda", 3, {"priors": "uniform"}, {"decision": {"costs": COSTS}}),
    "polynomial": (
        "logistic",
        3,
        {"penalty": "l2", "strength": 0.1},
        {"expand": {"polynomial": 3}},
    ),
    "splines": ("lda", 3, {}, {"expand": {"splines": 5}}),
    "ramps": ("least_squares", 3, {}, {"expand": {"ramps": 4}}),
    "pairs": ("logistic", 2, {"strength": 0.01}, {"expand": {"pairs": 6, "ramps": 4}}),
    "kernel": ("logistic", 3, {"strength": 0.01}, {"expand": {"pairs": 2, "kernel": 12}}),
    "rules": ("logistic", 2, {"strength": 0.01}, {"expand": {"rules": 12, "ramps": 3}}),
    "rules_three": (
        "logistic",
        3,
        {"strength": 0.01},
        {"expand": {"rules": 3, "pairs": 1, "ramps": 3}},
    ),
    "bins": ("logistic", 2, {}, {"expand": {"bins": 4}, **LENDING}),
    "bins_three": ("lda", 3, {}, {"expand": {"bins": 3}}),
    "options": ("logistic", 2, {}, LENDING),
    "options_pairs": ("logistic", 2, {"strength": 0.01}, {"expand": {"pairs": 3}, **LENDING}),
    "selected": ("lda", 2, {}, {"select": {"top": 2}}),
    "qda": ("qda", 3, {"pooling": 0.3, "shrinkage": 0.1}, {"expand": {"polynomial": 2}}),
    "naive_bayes": ("naive_bayes", 3, {}, {}),
    "naive_splines": ("naive_bayes", 2, {"alpha": 0}, {"expand": {"splines": 3}}),
    "fisher": ("fisher", 2, {}, {}),
    "perceptron": ("perceptron", 3, {"max_epochs": 5}, {"scale": "minmax"}),
    "sigmoid": ("nearest_centroid", 3, {}, {"calibration": "sigmoid"}),
    "isotonic": ("fisher", 3, {}, {"calibration": "isotonic", "decision": {"costs": COSTS}}),
    "isotonic_two": ("lda", 2, {}, {"calibration": "isotonic"}),
}


def records(count, seed):
    rng = np.random.default_rng(seed)
    rows = [
        {
            "size": float(rng.normal(5, 2)),
            'a "b" {0}': None if rng.random() < 0.1 else float(rng.lognormal(8)),
            "count": int(rng.poisson(0.7)),
            "day": (EPOCH + timedelta(seconds=rng.uniform(1.7e9, 1.7e9 + 1e8))).isoformat(),
            "shade": None if rng.random() < 0.1 else SHADES[rng.integers(4)],
            "open": bool(rng.random() < 0.5),
            "same": 1,
        }
        for _ in range(count)
    ]
    signal = [
        (row["size"] - 5) * (1 if row["open"] else -0.3) + (row["shade"] == "pale") + row["count"]
        for row in rows
    ]
    return rows, np.array(signal) + rng.normal(size=count)


@cache
def model_for(case):
    algorithm, classes, params, spec = CASES[case]
    rows, signal = records(1_500 if case == "rules" else 160, 0)
    if case == "rules":
        signal += [
            4 * ((row["shade"] in SHADES[:2]) == row["open"])
            - 4 * ((row['a "b" {0}'] or 0) > 600 * row["size"])
            for row in rows
        ]
    labels = np.array(["ash", "elm", "oak"])[np.digitize(signal, [0.5, 2][: classes - 1])]
    preprocess = {key: spec[key] for key in spec.keys() & {"expand", "select", "scale"}}
    spec = {key: spec[key] for key in spec.keys() - preprocess.keys()}
    if "calibration" in spec:
        spec["validation"] = {"folds": 3}
    return learn(
        algorithm, rows, labels, params, preprocess=preprocess, types={"day": "date"}, **spec
    )


def hard_rows():
    """Ordinary rows, then gaps, unseen levels and extreme values in each feature."""
    rows, _ = records(40, 1)
    changes = [{name: None} for name in rows[0]] + [dict.fromkeys(rows[0])]
    changes += [{"shade": level} for level in ("new", "PALE", "", "NA", "e\u0301")]
    changes += [{"size": x} for x in (0.0, 5e-324, -1e-200, 60.0, -400.0, 1e6, -1e12, 1e40)]
    changes += [{"count": 2_000_000_000}, {"day": "1900-01-01"}, {"day": "2023-11-20T01:00+05:30"}]
    return rows + [rows[i] | change for i, change in enumerate(changes)]


def export(model, format_, reasons=None, **options):
    scoring = describe(model.pipeline)
    sql = SqlOptions(**options)
    request = Export(format=format_, model="m", version=1, scoring=scoring, sql=sql)
    return print_export(with_reasons(request, model.pipeline, reasons) if reasons else request)


def assert_same_answers(model, rows, found, tolerance=1e-9):
    predictions, probabilities = found
    expected = model.ask(rows)
    assert list(predictions) == expected["predictions"]
    if expected.get("probabilities") is None:
        assert not np.size(probabilities)
    else:
        np.testing.assert_allclose(probabilities, expected["probabilities"], 0, tolerance)


def check_reasons(connection, dialect, model, rows, count=3):
    """The query gives the service's own reasons, and nulls after them."""
    names, answers = select(connection, export(model, "sql", count, dialect=dialect), rows)
    expected = model.ask(rows, include=["reasons"], reasons=count)["reasons"]
    for answer, reasons in zip(answers, expected, strict=True):
        cells = list(answer[names.index("reason_1") :])
        wanted = []
        for each in reasons:
            wanted += [
                each["feature"],
                pytest.approx(each["contribution"], 1e-6, 1e-8),
                each["text"],
            ]
        assert cells == wanted + [None] * (len(cells) - len(wanted))
    assert any(expected)


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def connect(dialect):
    if dialect == "sqlite":
        return closing(sqlite3.connect(":memory:"))
    import duckdb

    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def select(connection, query, rows, table="input", types=None):
    """Return the names and the rows of the query's result. A column has its cells' type."""
    kinds = {float: "DOUBLE PRECISION", int: "INTEGER", bool: "BOOLEAN", str: "TEXT"}
    found = {name: kinds[type(x)] for row in rows for name, x in row.items() if x is not None}
    types = dict.fromkeys(rows[0], "TEXT") | found | (types or {})
    columns = ", ".join(f"{quote(name)} {kind}" for name, kind in types.items())
    connection.execute(f"DROP TABLE IF EXISTS {quote(table)}")
    connection.execute(f"CREATE TABLE {quote(table)} ({columns})")
    mark = "%s" if "psycopg" in type(connection).__module__ else "?"
    values = ", ".join([f"({', '.join([mark] * len(types))})"] * len(rows))
    cells = [row[name] for row in rows for name in types]
    connection.execute(f"INSERT INTO {quote(table)} VALUES {values}", cells)
    result = connection.execute(query.decode())
    return [column[0] for column in result.description], result.fetchall()


def run_sql(connection, query, rows, types=None):
    _, answers = select(connection, query, rows, types=types)
    return [answer[0] for answer in answers], [answer[1:] for answer in answers]


def days(text):
    moment = datetime.fromisoformat(text)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) / timedelta(days=1)


def as_number(cell):
    return math.nan if cell is None else days(cell) if isinstance(cell, str) else float(cell)


def as_level(cell):
    return "" if cell is None else str(cell)


def run_onnx(file, rows):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    feeds = {}
    for each in session.get_inputs():
        convert, dtype = (as_level, object) if "string" in each.type else (as_number, float)
        feeds[each.name] = np.array([[convert(row[each.name])] for row in rows], dtype)
    outputs = dict(
        zip([each.name for each in session.get_outputs()], session.run(None, feeds), strict=True)
    )
    return outputs["label"].tolist(), outputs.get("probabilities", [])


def run_scorecard(file, rows):
    lines = list(csv.DictReader(io.StringIO(file.decode())))
    for line in lines:
        line["value"] = line["value"].removeprefix("'")
    return tuple(zip(*(_score_by_hand(lines, row) for row in rows), strict=True))


_FUNCTIONS = {"exp": math.exp, "floor": np.floor, "missing": math.isnan, "argmax": np.argmax}


def _score_by_hand(lines, row):
    """Follows the instructions at the head of the file."""
    groups = defaultdict(list)
    for line in lines:
        groups[line["result"], line["input"]].append(line)
    gaps = {"", *(line["value"] for line in lines if line["rule"] == "counts as missing")}
    points = [column for column in lines[0] if column.startswith("points_")]
    row, values, prediction, probabilities = dict(row), {}, None, []

    def number(name):
        return values[name] if name in values else as_number(row[name])

    for line in lines:
        result, rule, name, value = (line[key] for key in ("result", "rule", "input", "value"))
        if rule == "if missing, use" and row[name] is None:
            row[name] = float(value)
        elif rule == "formula":
            values[result] = eval(value, _FUNCTIONS | {"x": name and number(name)}, values)
        elif rule == "probability of":
            probabilities.append(values[name])
        elif rule.startswith("predict if") and values[name] == int(rule.split()[-1]):
            prediction = value
        elif result:
            share = _share(line, groups[result, name], row, number, gaps)
            columns = {f"score_{k}": column for k, column in enumerate(points)}
            for target, column in (columns if result == "score" else {result: "amount"}).items():
                values[target] = values.get(target, 0) + share * float(line[column])
    return prediction, probabilities


def _share(line, group, row, number, gaps):
    """How many times a line's amount counts for the row."""
    rule, name, value = line["rule"], line["input"], line["value"]
    if rule == "always":
        return 1
    if rule == "per unit above":
        return number(name) - float(value)
    if levels := [each["value"] for each in group if each["rule"] == "if level"]:
        level = as_level(row[name]).replace("e\u0301", "é")
        alike = [each for each in levels if each.lower() == level.lower()]
        level = alike[0] if len(alike) == 1 and level not in gaps else level
        kind = "if level" if level in levels else "if any other level"
        kind = "if missing" if level in gaps and level not in levels else kind
        return rule == kind and value in (level, "")
    if rule in ("if equal to", "if any other number"):
        listed = [each for each in group if each["rule"] == "if equal to"]
        return line is next((e for e in listed if float(e["value"]) == number(name)), group[-1])
    if rule == "if missing" or math.isnan(number(name)):
        return rule == "if missing" and math.isnan(number(name))
    if steps := [each for each in group if each["rule"] == "from"]:
        return line is [steps[0], *(e for e in steps if float(e["value"]) <= number(name))][-1]
    knots = [each for each in group if each["rule"] == "at"]
    return np.interp(number(name), [float(k["value"]) for k in knots], [k is line for k in knots])


def model_with(cells, labels=("no", "yes"), algorithm="lda", name="x", **spec):
    """A model of one feature, in which each cell has its own share of the second label."""
    rows = [{name: cell} for cell in cells for _ in range(len(cells) + 1)]
    y = [labels[j <= i] for i in range(len(cells)) for j in range(len(cells) + 1)]
    return learn(algorithm, rows, y, **spec)


def check_dates(connection, dialect, types):
    """Every way to hold a time gives the same instant, to the microsecond."""
    times = [f"2024-03-01T00:00:0{second}" for second in range(4)]
    model = model_with(times, types={"x": "date"})
    query, naive = export(model, "sql", dialect=dialect), ["2024-03-01T00:00:01.999876", None]
    zoned = ["2024-03-01T05:30:02.25+05:30", "2024-03-01T00:00:01Z", "2024-02-29 16:00:02-08:00"]
    cells = {
        "TEXT": [*naive, *zoned, "2024-03-01", "NA", ""],
        "DATE": ["2024-03-01", None],
        "TIMESTAMP": naive,
        "TIMESTAMPTZ": zoned,
    }
    for kind in types:
        rows = [{"x": cell} for cell in cells[kind]]
        assert_same_answers(model, rows, run_sql(connection, query, rows, {"x": kind}))


def check_hostile_names(connection, dialect):
    text = "x\"; DROP TABLE t; --'\\\n*/ {0} $1 é"
    model = model_with([text, "b", "c"], [text, "yes"], name=text)
    rows = [{text: cell, f"{text},id": i} for i, cell in enumerate([text, "c", "d"])]
    for table in (text, "stage_1"):
        query = export(model, "sql", dialect=dialect, table=table, keep=[f"{text},id"])
        names, answers = select(connection, query, rows, table)
        assert names == [f"{text},id", "prediction", f"probability_{text}", "probability_yes"]
        assert [answer[0] for answer in answers] == [0, 1, 2]
        found = [answer[1] for answer in answers], [answer[2:] for answer in answers]
        assert_same_answers(model, [{text: row[text]} for row in rows], found)


@cache
def model_with_many_landmarks():
    """More landmarks than PostgreSQL allows columns, and than SQLite allows terms in a sum."""
    x, y = clouds(1_700, 2, 3)
    expand = {"kernel": 1_700, "ramps": 2, "gamma": 50}
    model = learn("nearest_centroid", x, y, preprocess={"expand": expand}, columns=["a", "b"])
    return model, [{"a": a, "b": b} for a, b in x[:30].tolist()]
