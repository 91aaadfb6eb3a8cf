"""Rows that repeat: copies stay in one fold, and rows that are equal by chance stay apart."""

import numpy as np
import pytest

from app.training.data import prepare
from tests.learning import learn, messages


def validated(x, y, algorithm="knn", **spec):
    return learn(algorithm, x, y, {"k": 1} if algorithm == "knn" else {}, validation={}, **spec)


@pytest.mark.parametrize("values", [3, 10])
@pytest.mark.parametrize("sampled", [30_000, 400])
def test_noise_three_times_over_shows_no_skill(values, sampled, monkeypatch):
    monkeypatch.setattr(prepare, "SAMPLE_ROWS", sampled)
    rng = np.random.default_rng(0)
    x, y, rows = rng.integers(0, values, (500, 8)), rng.integers(0, 2, 500), np.arange(1_500) % 500
    model = validated(x[rows], y[rows], cuts=[200, 900])
    assert model.metrics.roc_auc == pytest.approx(0.5, abs=0.07)
    assert "no_better_than_baseline" in model.warnings
    assert "kept in one fold" in model.warnings["duplicate_rows"]
    assert model.metrics.confusion == validated(x[rows], y[rows]).metrics.confusion


def test_a_class_that_was_oversampled_shows_no_skill():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 4, (1_000, 8)), np.arange(1_000) < 50
    rows = np.append(np.arange(1_000), rng.integers(0, 50, 900))
    model = validated(x[rows], y[rows])
    assert model.metrics.roc_auc == pytest.approx(0.5, abs=0.07)
    assert "duplicate_rows" in model.warnings


def test_repeated_texts_are_copies():
    rows, labels = messages(60)
    model = validated(rows * 2, labels * 2, "naive_bayes", types={"message": "text"})
    assert "duplicate_rows" in model.warnings


def by_chance(kind, rng):
    if kind == "correlated answers":
        y = rng.integers(0, 2, 600)
        conviction = rng.normal(3 * y - 1.5, 1)
        return (conviction[:, None] + rng.normal(size=(600, 14)) > 0).astype(int), y
    if kind == "a few coarse columns":
        x = rng.integers(0, 3, (600, 4))
        return x, x[:, 0] > 0
    shop = rng.integers(0, 60, 600)
    if kind == "one category":
        return [[f"shop{k}"] for k in shop], shop % 2
    rows = [[f"shop{k}", f"town{k // 3}", 1.5 * k] for k in shop.tolist()]
    return rows, (shop % 2) ^ (rng.random(600) < 0.1)


@pytest.mark.parametrize(
    "kind",
    ["one category", "a category and its facts", "a few coarse columns", "correlated answers"],
)
@pytest.mark.parametrize("seed", range(3))
def test_rows_that_are_equal_by_chance_stay_apart(kind, seed):
    model = validated(*by_chance(kind, np.random.default_rng(seed)), "naive_bayes")
    assert "duplicate_rows" not in model.warnings
    assert model.metrics.accuracy > 0.8
