"""The parts of a linear model against the design matrix that it was fitted on."""

import pickle
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.classifiers.base import Linear
from app.classifiers.catalogue import CLASSIFIERS
from app.pipeline import scorer
from app.pipeline.rows import RowFormat
from tests.learning import learn

TYPES = {"day": "date", "note": "text", "embedding": "vector", "shop": "categorical"}
CELLS = {
    "size": st.floats(-50, 50) | st.sampled_from([-1e12, 1e150, 0.0]),
    "mass": st.floats(-5, 5),
    "count": st.integers(-1, 5),
    "same": st.integers(0, 2),
    "day": st.dates().map(str),
    "shade": st.sampled_from(["pale", "mid", "dark", "new", ""]),
    "flag": st.booleans() | st.just("maybe"),
    "shop": st.integers(0, 220).map("s{}".format),
    "note": st.sampled_from(["free prize", "lunch late lunch", "unheard of"]),
    "embedding": st.lists(st.floats(-3, 3), min_size=2, max_size=2),
}
PLAIN = ("size", "mass", "count", "same", "day", "shade", "flag")
RIDGE = {"penalty": "l2", "strength": 1.0}
BASIS = {"ramps": 5, "pairs": 4, "kernel": 12}
MODELS = {
    **{name: (name, {}, PLAIN, {}) for name, c in CLASSIFIERS.items() if issubclass(c, Linear)},
    "numbers": ("lda", {}, ("size", "mass"), {}),
    "categories": ("lda", {}, ("shade", "flag"), {}),
    "minmax": ("nearest_centroid", {}, PLAIN, {"scale": "minmax"}),
    "selected": ("logistic", RIDGE, PLAIN, {"select": {"top": 3}}),
    "polynomial": ("logistic", RIDGE, PLAIN, {"expand": {"polynomial": 2}}),
    "splines": ("lda", {}, PLAIN, {"expand": {"splines": 4}}),
    "ramps": ("logistic", RIDGE, PLAIN, {"expand": {"ramps": 5}}),
    "pairs": ("logistic", RIDGE, PLAIN, {"expand": {"pairs": 4}}),
    "kernel of numbers": ("lda", {}, ("size", "mass"), {"expand": {"kernel": 12}}),
    "basis of categories": ("logistic", RIDGE, ("shade", "flag"), {"expand": BASIS}),
    "rules": ("logistic", RIDGE, PLAIN, {"expand": {"rules": 30}}),
    "every type and rules": ("logistic", RIDGE, tuple(CELLS), {"expand": {"rules": 30}}),
    "every type": ("logistic", RIDGE, tuple(CELLS), {}),
    "every type and basis": ("logistic", RIDGE, tuple(CELLS), {"expand": BASIS}),
}


def table(rows=660):
    rng = np.random.default_rng(0)
    size, mass, shade = rng.normal(0, 10, rows), rng.normal(size=rows), rng.integers(0, 3, rows)
    y = np.digitize(size * mass / 5 + shade * (mass > 0) + rng.normal(size=rows), [0, 1.5])
    records = [
        {
            "size": float(size[i]),
            "mass": None if i % 9 == 0 else float(mass[i]),
            "count": i % 4,
            "same": 1,
            "day": f"20{10 + i % 13}-0{1 + y[i]}-11",
            "shade": None if i % 14 == 0 else ["pale", "mid", "dark"][shade[i]],
            "flag": bool(mass[i] > 0),
            "shop": f"s{i % 210}",
            "note": ["free prize", "lunch late", "free lunch"][(y[i] + i % 2) % 3],
            "embedding": None if i % 31 == 0 else rng.normal([y[i], 0]).tolist(),
        }
        for i in range(rows)
    ]
    return records, y


@cache
def fitted(name):
    algorithm, params, features, preprocess = MODELS[name]
    records, y = table()
    rows = [{feature: record[feature] for feature in features} for record in records]
    types = {feature: kind for feature, kind in TYPES.items() if feature in features}
    return learn(algorithm, rows, y, params, types=types, preprocess=preprocess)


@np.errstate(all="ignore")
def by_matrix(pipeline, batch):
    return pipeline.classifier.predict(pipeline.estimator.encoder.encode(batch))


def assert_alike(found, expected):
    scale = 1 + abs(expected.scores).max(axis=1, keepdims=True)
    np.testing.assert_allclose(found.scores / scale, expected.scores / scale, rtol=0, atol=1e-11)
    np.testing.assert_array_equal(found.choices, expected.choices)
    if expected.probabilities is None:
        assert found.probabilities is None
    else:
        np.testing.assert_allclose(found.probabilities, expected.probabilities, rtol=0, atol=1e-9)


@pytest.fixture(scope="module")
def predictors():
    return [fitted(name).predictor for name in MODELS]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.fixed_dictionaries({name: cells | st.none() for name, cells in CELLS.items()}),
        min_size=1,
        max_size=4,
    )
)
def test_the_parts_score_as_the_design_matrix_does(predictors, rows):
    for predictor in predictors:
        batch = predictor.rows.batch(rows, RowFormat(ignores_unknown=True))
        assert_alike(predictor.pipeline.predict(batch), by_matrix(predictor.pipeline, batch))


def test_a_batch_of_no_rows_has_no_scores(predictors):
    for predictor in predictors:
        batch = predictor.rows.batch([predictor.pipeline.schema.example()], RowFormat())
        assert predictor.pipeline.predict(batch[:0]).scores.shape == (0, 3)


def test_the_richest_model_has_every_kind_of_term():
    groups = fitted("every type and basis").pipeline.estimator.encoder.groups
    kinds = ["Indicators", "Vectors", "Ramps", "Pairs", "Kernel", "Indicators", "Words"]
    assert [type(group).__name__ for group, _ in groups] == kinds


def test_a_model_scores_in_chunks_and_can_be_sent_to_a_cluster(monkeypatch):
    predictor = fitted("every type and basis").predictor
    estimator = predictor.pipeline.estimator
    batch = predictor.rows.batch(table(40)[0], RowFormat())
    estimator.contributions(batch, *np.eye(2, len(batch), dtype=int))
    copy = pickle.loads(pickle.dumps(estimator))
    monkeypatch.setattr(scorer, "CHUNK_CELLS", 1_000)
    assert_alike(copy.predict(batch), by_matrix(predictor.pipeline, batch))


def test_a_row_that_overflows_has_scores_that_are_not_finite():
    predictor = fitted("polynomial").predictor
    row = predictor.pipeline.schema.example() | {"mass": 1.79e308, "size": -1.79e308}
    batch = predictor.rows.batch([row], RowFormat())
    assert not np.isfinite(predictor.pipeline.predict(batch).scores).all()


def test_the_parts_explain_as_the_design_matrix_does(predictors):
    for predictor in predictors:
        estimator, rows = predictor.pipeline.estimator, table(30)[0]
        batch = predictor.rows.batch(rows, RowFormat(ignores_unknown=True))
        chosen, rival = np.arange(30) % 3, np.arange(1, 31) % 3
        bases, found = estimator.contributions(batch, chosen, rival)
        [(_, base, by_term)] = estimator.term_contributions(batch, chosen, rival)
        np.testing.assert_allclose(bases + found.sum(axis=1), base + by_term.sum(axis=1), atol=1e-9)
        if not {"kernel", "rules"} & estimator.encoder.basis.keys():
            expected = np.zeros_like(found)
            estimator.encoder.feature_sums.add(by_term, expected)
            np.testing.assert_allclose(found, expected, atol=1e-9)
