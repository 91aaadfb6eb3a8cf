"""A row can be scored from `parameters` alone."""

import json

import numpy as np
import pytest

from app.export.description import complete_parameters
from tests.export.cell_cases import check_spellings
from tests.export.plain_scorer import score
from tests.exporting import CASES, assert_same_answers, hard_rows, model_for
from tests.learning import learn, messages


def parameters(model):
    return json.loads(complete_parameters(model.pipeline).model_dump_json())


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


def test_scoring_counts_the_training_rows_that_it_holds():
    assert parameters(model_for("kernel"))["scoring"]["training_rows"] == 12
    assert parameters(model_for("pairs"))["scoring"]["training_rows"] == 0
