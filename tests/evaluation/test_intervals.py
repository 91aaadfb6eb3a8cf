"""Confidence intervals, against statsmodels and against populations whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.stats.proportion import proportion_confint

from app.classifiers.predictions import Predictions
from app.evaluation import intervals
from app.evaluation.definitions import METRICS
from app.evaluation.intervals import measure_uncertainty
from app.evaluation.metrics import compute_metrics
from app.evaluation.schemas import Headline, Method
from app.evaluation.scored_rows import ScoredRows
from app.pipeline.costs import Costs
from app.pipeline.postprocessing import DecisionRule


def draw(rng, rows, classes=2):
    scores = 1.3 * rng.normal(size=(rows, classes)) - 0.7 * np.arange(classes)
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return ScoredRows(Predictions.of_log_odds(scores), y)


def measure(rows):
    classes = list(range(rows.predictions.scores.shape[1]))
    rule = DecisionRule(positive=1 if len(classes) == 2 else None)
    method = Method(kind="new_data", description="")
    return compute_metrics([rows.stats()], classes, rule, method, rows)


def ends(interval):
    return [interval.low, interval.high]


def test_proportions_get_wilsons_interval():
    found = measure(draw(np.random.default_rng(0), 200))
    (tn, fp), (fn, tp) = found.confusion
    for name, (count, rows) in {
        "accuracy": (tp + tn, 200),
        "precision": (tp, tp + fp),
        "recall": (tp, tp + fn),
        "predicted_positive": (tp + fp, 200),
    }.items():
        assert_allclose(
            ends(found.intervals[name]), proportion_confint(count, rows, method="wilson")
        )


def test_a_perfect_score_still_has_a_wide_interval():
    y = np.arange(20) % 2
    found = measure(ScoredRows(Predictions.of_scores(np.eye(2)[y]), y)).intervals
    assert_allclose(ends(found["accuracy"]), proportion_confint(20, 20, method="wilson"))
    assert all(found[name].low < 0.9 for name in ("roc_auc", "balanced_accuracy", "macro_f1"))


def test_a_nearly_perfect_area_has_no_wider_an_interval_than_its_smallest_class_gives():
    y = np.arange(300) % 3
    scores = np.eye(3)[y] * np.linspace(1, 2, 300)[:, None]
    scores[0] = [0, 1.02, -1]  # One row of the first class outranks a few of the second.
    found = measure(ScoredRows(Predictions.of_log_odds(scores), y))
    assert 0.99 < found.roc_auc < 1
    widest = proportion_confint(100 * found.roc_auc, 100, method="wilson")[0]
    assert widest - 1e-9 <= found.intervals["roc_auc"].low < found.roc_auc


def test_one_row_gives_log_loss_no_interval_rather_than_one_of_no_width():
    rng = np.random.default_rng(0)
    one, many = (measure(draw(rng, rows)).intervals for rows in (1, 20))
    assert "accuracy" in one
    assert "log_loss" not in one
    assert many["log_loss"].low < many["log_loss"].high


@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (3, None)])
def test_each_influence_is_the_numerical_derivative_by_the_weight(classes, positive):
    rng = np.random.default_rng(0)
    rows, weights = draw(rng, 40, classes), rng.uniform(0.5, 2, 40)
    costs = Costs(rng.random((classes, classes)))

    def stats(weights):
        return replace(replace(rows, weights=weights).stats(positive), costs=costs)

    base, nudged = stats(weights), [stats(weights + 1e-6 * i).scores() for i in np.eye(40)]
    known = measure_uncertainty(replace(rows, weights=weights), 40, positive)
    for name, metric in METRICS.items():
        parts = [part.values for part in metric.influences(base, rows.predictions, rows.y)]
        if (value := base.score(name)) is None:
            assert not parts
            continue
        slopes = np.array([(each[name] - value) / 1e-6 for each in nudged])
        assert_allclose(np.mean(parts, axis=0) / base.total, slopes, atol=1e-7, err_msg=name)
        if name in known:
            assert known[name].variance == pytest.approx(np.square(weights * slopes).sum(), 1e-3)
    assert known.keys() >= set(Headline.model_fields)


@pytest.mark.parametrize("design", ["independent", "groups", "weights"])
def test_intervals_hold_the_truth_95_times_in_100(design):
    rng = np.random.default_rng(0)
    truth, held = draw(rng, 200_000).stats(1).scores(), []
    del truth["mean_cost"]
    for _ in range(150):
        rows = draw(rng, 400)
        if design == "groups":
            copies = rng.integers(0, 150, 600)
            rows = ScoredRows(rows.predictions[copies], rows.y[copies], groups=copies)
        elif design == "weights":
            rows = rows[(rows.y == 1) | (rng.random(400) < 0.25)]
            rows = ScoredRows(rows.predictions, rows.y, weights=np.where(rows.y, 1.0, 4))
        found = measure_uncertainty(rows, len(rows.y), 1)
        found = intervals.intervals(rows.stats(1).scores(), found)
        held.append([found[name].low <= value <= found[name].high for name, value in truth.items()])
    assert np.mean(held) == pytest.approx(0.95, abs=0.025)
    assert np.mean(held, axis=0).min() > 0.88


def test_a_sample_of_the_rows_gives_the_width_for_all_of_them(monkeypatch):
    rows = draw(np.random.default_rng(0), 20_000)
    whole = measure(rows).intervals
    monkeypatch.setattr(intervals, "MAX_CELLS", 8_000)
    for name, interval in measure(rows).intervals.items():
        assert np.ptp(ends(interval)) == pytest.approx(np.ptp(ends(whole[name])), rel=0.1)
