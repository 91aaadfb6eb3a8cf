"""Each reported threshold, applied to the probabilities, gives the figures beside it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics as reference

from app.classifiers.predictions import Predictions
from app.evaluation.metrics import compute_metrics
from app.evaluation.schemas import Method
from app.evaluation.statistics import PredictionStats
from app.pipeline.postprocessing import DecisionRule

COSTS = [[0.0, 1.0], [7.0, 0.0]]


def measure(positive, steps=None, group_by=None):
    rng = np.random.default_rng(0)
    p = rng.random(500) if steps is None else rng.integers(0, steps + 1, 500) / steps
    y = (rng.random(500) < p).astype(int)
    probabilities = np.column_stack([1 - p if steps is None else (1 - p).round(9), p])
    predictions = Predictions(probabilities, probabilities.argmax(axis=1), probabilities)
    halves = np.arange(500) % 2 == np.array([[0], [1]])
    folds = [PredictionStats.of(predictions[half], y[half]) for half in halves]
    method = Method(kind="folds", description="", group_by=group_by)
    found = compute_metrics(folds, ["a", "b"], DecisionRule(positive=positive, costs=COSTS), method)
    return found, probabilities[:, positive], y


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("steps", [None, 5])
def test_operating_points(positive, steps):
    found, p, y = measure(positive, steps)
    assert [point.threshold for point in found.thresholds] == (np.arange(101) / 100).tolist()
    for point in found.thresholds[:100:10]:
        chosen = np.where(p > point.threshold, positive, 1 - positive)
        expected = reference.precision_recall_fscore_support(y, chosen, labels=[positive])[:3]
        assert (point.precision, point.recall, point.f1) == pytest.approx(np.ravel(expected))
        assert point.mean_cost == pytest.approx(np.array(COSTS)[y, chosen].mean())
    assert (found.thresholds[-1].share, found.thresholds[-1].precision) == (0, None)


@pytest.mark.parametrize("positive", [0, 1])
def test_curves(positive):
    found, p, y = measure(positive)
    (curves,), hits = found.curves, y == positive
    roc, precision_recall = curves.roc, curves.precision_recall
    assert [np.mean(p[hits] > t) for t in roc.thresholds] == pytest.approx(roc.true_positive_rate)
    precisions = [hits[p > t].mean() for t in precision_recall.thresholds]
    assert precisions == pytest.approx(precision_recall.precision)


@pytest.mark.parametrize("group_by", [None, "site"])
def test_lift_rows(group_by):
    found, p, _ = measure(1, group_by=group_by)
    lift = found.curves[0].lift
    assert [np.mean(p > row.threshold) for row in lift] == [row.share for row in lift]


@pytest.mark.parametrize("steps", [None, 5])
def test_ks_is_that_of_scipy_and_gini_follows_from_roc_auc(steps):
    found, p, y = measure(1, steps)
    assert found.ks == pytest.approx(ks_2samp(p[y == 1], p[y == 0]).statistic)
    area = np.mean([reference.roc_auc_score(y[half::2], p[half::2]) for half in (0, 1)])
    assert found.gini == pytest.approx(2 * area - 1)


@pytest.mark.parametrize("positive", [0, 1])
def test_a_rare_class_gets_fine_steps_that_are_priced_by_each_rows_amount(positive):
    rng = np.random.default_rng(0)
    log_odds = np.column_stack([np.zeros(30_000), rng.normal(-6.7, 1.3, 30_000)])
    amounts, weights = rng.lognormal(4, 1, 30_000) - 5, rng.uniform(1, 2, 30_000)
    predictions = replace(Predictions.of_log_odds(log_odds), amounts={"amount": amounts})
    y = (rng.random(30_000) < predictions.probabilities[:, 1]).astype(int)
    rule = DecisionRule(positive=positive, costs=[[0, 3], ["amount", 3]])
    parts = np.array_split(np.arange(30_000), 3)
    folds = [PredictionStats.of(predictions[rows], y[rows], weights[rows]) for rows in parts]
    table = compute_metrics(folds, [0, 1], rule, Method(kind="folds", description="")).thresholds
    assert {point.threshold for point in table} > set(np.arange(101) / 100)
    assert np.abs(np.diff([point.share for point in table])).max() < 0.1
    for point in table:
        wins = predictions.probabilities[:, positive] > point.threshold
        costs = np.where(wins == positive, 3, y * amounts)
        assert point.share == pytest.approx(np.average(wins, weights=weights))
        assert point.mean_cost == pytest.approx(np.average(costs, weights=weights))
