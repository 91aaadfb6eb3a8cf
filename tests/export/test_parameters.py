"""A row can be scored from `parameters` alone. This scorer follows the manual, in plain Python."""

import json
import math
import re

import numpy as np
import pytest

from app.export.description import complete_parameters
from app.roles import Role
from tests.export.cell_cases import check_spellings
from tests.exporting import CASES, as_level, as_number, assert_same_answers, hard_rows, model_for
from tests.learning import learn, messages

OPERATIONS = {
    "add": lambda *terms: sum(terms),
    "subtract": lambda a, b: a - b,
    "multiply": lambda *factors: math.prod(factors),
    "divide": lambda a, b: a / b,
    "square": lambda a: a * a,
    "exp": math.exp,
    "standardise": lambda a, b, c: (a - b) * c,
    "coalesce": lambda a, b: b if math.isnan(a) else a,
    "if_less": lambda a, b, c, d: c if a < b else d,
    "if_equal": lambda a, b, c, d: c if a == b else d,
}
REDUCTIONS = {"sum": sum, "max": max, "argmax": lambda items: items.index(max(items))}


def code_of(spec, text, gaps):
    codes = dict.fromkeys(gaps, spec["if_missing"]) | spec["spellings"] | spec["levels"]
    if text in codes or (text := text.strip()) in codes:
        return codes[text]
    if re.fullmatch(r"[-+]?(0|[1-9]\d*|(?=\.))(\.\d*)?([eE][-+]\d+)?", text):
        return dict(spec["numbers"]).get(float(text), spec["if_unseen"])
    return spec["lower_case"].get(text.lower(), spec["if_unseen"])


def read(spec, cell, gaps):
    if spec["type"] == "text":
        return zip(spec["names"], map((cell or "").split().count, spec["words"]), strict=True)
    if spec["type"] == "vector":
        gap = [math.nan] * len(spec["names"])
        return zip(spec["names"], cell or spec["if_missing"] or gap, strict=True)
    if spec["type"] == "categorical":
        return [(spec["name"], code_of(spec, as_level(cell), gaps))]
    return [(spec["name"], as_number(spec["if_missing"] if cell is None else cell))]


def compute(step, values):
    op = step["op"]
    if op in OPERATIONS:
        rows = zip(*step["arguments"], strict=True)
        return [OPERATIONS[op](*(values.get(item, item) for item in row)) for row in rows]
    if op in REDUCTIONS:
        return [REDUCTIONS[op]([values[name] for name in step["of"]])]
    if op == "linear":
        x = np.array([values[name] for name in step["of"]]) - step["centres"]
        return (np.array(step["weights"]) @ x + step["intercepts"]).tolist()
    x = values[step["of"]]
    if op == "lookup":
        return [row[x] for row in step["table"]]
    if math.isnan(x):
        return step["if_missing"]
    return [np.interp(x, step["knots"], row) for row in step["table"]]


def score(scoring, row):
    values = {}
    for spec in scoring["inputs"]:
        values.update(read(spec, row[spec["feature"]], scoring["missing_values"]))
    for step in scoring["steps"]:
        values.update(zip(step["results"], compute(step, values), strict=True))
    label = scoring["classes"][int(values[scoring["choice"]])]
    return label, [values[name] for name in scoring["probabilities"] or []]


def parameters(model, role=Role.TRAIN):
    return json.loads(complete_parameters(model.pipeline, role).model_dump_json())


def assert_complete(model, rows):
    scoring = parameters(model)["scoring"]
    assert_same_answers(model, rows, zip(*(score(scoring, row) for row in rows), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_rows_are_scored_from_parameters_alone(case):
    assert_complete(model_for(case), hard_rows())


@pytest.mark.parametrize("case", ["twins", "numbers", "releases", "no yes", "0 1", "no flag"])
def test_so_are_other_spellings_of_a_level(case):
    def answers(model, rows, _):
        scoring = parameters(model)["scoring"]
        return zip(*(score(scoring, row) for row in rows), strict=True)

    check_spellings(answers, case)


@pytest.mark.parametrize(
    ("algorithm", "params", "expand"),
    [
        ("lda", {}, {"splines": 3}),
        ("qda", {"shrinkage": 0.5}, None),
        ("naive_bayes", {}, None),
        ("logistic", {"strength": 0.1}, {"pairs": 1, "kernel": 5}),
    ],
)
def test_so_are_rows_with_texts_and_vectors(algorithm, params, expand):
    (rows, labels), rng = messages(120), np.random.default_rng(0)
    rows = [{"v": rng.normal(size=2).tolist(), "n": rng.normal(), **row} for row in rows]
    spec = {"types": {"v": "vector"}, "preprocess": {"expand": expand}}
    model = learn(algorithm, rows, labels, params, **spec)
    assert_complete(model, [*rows[:5], dict.fromkeys(rows[0])])


def test_only_the_train_role_sees_landmarks():
    assert parameters(model_for("kernel"))["scoring"]["training_rows"] == 12
    shown = parameters(model_for("kernel"), Role.PREDICT)
    assert "scoring" not in shown
    assert "`train`" in shown["scoring_omitted"]
    assert parameters(model_for("pairs"), Role.PREDICT)["scoring"]["training_rows"] == 0
