"""Categories of more levels than get a dense indicator each."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from app.training.data import levels
from tests.learning import learn


def shops(count, each, seed=0):
    """Each shop's rows have its own label 85% of the time, so no model can score above 0.85."""
    rng = np.random.default_rng(seed)
    shop = rng.permutation(np.arange(count * each) % count)
    y = (shop % 2) ^ (rng.random(len(shop)) > 0.85)
    return [[f"shop{k:05}"] for k in shop.tolist()], y


@pytest.mark.parametrize("algorithm", ["logistic", "naive_bayes", "lda"])
def test_the_signal_of_500_levels_is_kept(algorithm):
    model = learn(algorithm, *shops(500, 20), cuts=[3_000])
    rows, y = shops(500, 10, seed=1)
    assert np.mean(model.predict(rows) == y) == pytest.approx(0.85, abs=0.015)
    assert "rare_categories_pooled" not in model.warnings


def test_sparse_levels_are_ridge_on_plain_indicators_and_an_unseen_level_is_the_intercept():
    rows, y = shops(250, 6)
    model = learn("logistic", rows, y, {"penalty": "l2", "strength": 1e-3})
    indicators = np.eye(251, 250)
    codes = [int(shop[4:]) for [shop] in rows]
    peer = LogisticRegression(C=1 / (1e-3 * len(y)), tol=1e-10).fit(indicators[codes], y)
    queries = [[f"shop{k:05}"] for k in range(251)]
    assert_allclose(model.probabilities(queries), peer.predict_proba(indicators), atol=1e-5)
    [parts] = model.ask(queries[:1], include=["contributions"])["contributions"]
    from_average = peer.coef_[0, 0] - peer.coef_.mean()
    assert abs(parts["values"]["x1"]) == pytest.approx(abs(from_average), abs=1e-4)


def test_levels_of_one_row_are_pooled_whatever_their_weights():
    rows, y = shops(300, 2)
    rows += [[f"once{k}"] for k in range(100)]
    model = learn("naive_bayes", [[*row, 30] for row in rows], np.append(y, y[:100]), weights="x2")
    assert len(model.report.features[0].categories) == 300


def test_a_column_of_noise_leaves_the_other_its_share_of_the_levels(monkeypatch):
    monkeypatch.setattr(levels, "MAX_SPARSE_EXTRA", 400)
    rng = np.random.default_rng(0)
    cards = rng.permutation(np.arange(12_000) % 600)
    merchants = np.where(np.arange(12_000) < 1_200, 1 + np.arange(12_000) % 399, 0)
    rows = [[f"c{card}", f"m{merchant}"] for card, merchant in zip(cards, merchants, strict=True)]
    model = learn("naive_bayes", rows, rng.integers(0, 2, 12_000), features=["x1", "x2"])
    assert [len(feature.categories) for feature in model.report.features] == [400, 400]


@pytest.mark.parametrize("algorithm", ["logistic", "naive_bayes", "lda"])
def test_an_unseen_level_counts_as_a_rare_one(algorithm):
    rows, y = shops(200, 20)
    rare = [[f"once{k}"] for k in range(400)]
    model = learn(algorithm, rows + rare, [*y.tolist(), *[1] * 360, *[0] * 40])
    once, never = model.probabilities([["once399"], ["never"]])[:, 1]
    assert never == once > 0.8


def test_many_small_categories_are_fitted_as_their_z_scored_indicators():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 60, (900, 3))
    x, y = rng.normal(size=900), rng.random(900) < 0.2 + 0.6 * (codes[:, 0] % 2)
    rows = [
        [f"a{a:02}", n, f"b{b:02}", f"c{c:02}"]
        for n, (a, b, c) in zip(x.tolist(), codes, strict=True)
    ]
    terms = StandardScaler().fit_transform(np.column_stack([x, *np.eye(60)[codes.T]]))
    for params, options in [
        ({"penalty": "l2"}, {}),
        ({"penalty": "l1"}, {"l1_ratio": 1, "solver": "saga", "max_iter": 10_000}),
    ]:
        model = learn("logistic", rows, y, params | {"strength": 0.01}, cuts=[500])
        assert model.pipeline.estimator.encoder.layout.splits_indicators
        peer = LogisticRegression(C=1 / 9, tol=1e-9, **options).fit(terms, y)
        assert_allclose(model.probabilities(rows), peer.predict_proba(terms), atol=1e-5)
