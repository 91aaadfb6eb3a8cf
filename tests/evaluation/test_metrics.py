"""Metrics, checked against scikit-learn on the same predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as peer
from sklearn.calibration import calibration_curve

from app.classifiers.predictions import Predictions
from app.evaluation.metrics import compute_metrics
from app.evaluation.schemas import Method
from app.evaluation.statistics import PredictionStats
from app.pipeline.postprocessing import DecisionRule


def random_predictions(classes, rows=500):
    """Return predictions with coarse scores, so that many tie."""
    rng = np.random.default_rng(classes)
    y = rng.choice(classes, rows, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    return Predictions.of_log_odds(
        (rng.normal(size=(rows, classes)) + np.eye(classes)[y]).round(1) + 0.01 * np.arange(classes)
    ), y


def measured(predictions, y, **rule):
    folds = [np.arange(len(y)) % 3 == fold for fold in range(3)]
    fold_stats = [PredictionStats.of(predictions[fold], y[fold]) for fold in folds]
    classes = list(range(predictions.scores.shape[1]))
    return compute_metrics(
        fold_stats, classes, DecisionRule(**rule), Method(kind="folds", description="")
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_every_metric_agrees_with_scikit_learn(classes):
    predictions, y = random_predictions(classes)
    found, said, p = measured(predictions, y), predictions.choices, predictions.probabilities
    assert found.confusion == peer.confusion_matrix(y, said).tolist()
    assert found.accuracy == pytest.approx(peer.accuracy_score(y, said))
    assert found.balanced_accuracy == pytest.approx(peer.balanced_accuracy_score(y, said))
    assert found.macro_f1 == pytest.approx(peer.f1_score(y, said, average="macro"))
    assert found.log_loss == pytest.approx(peer.log_loss(y, p))
    assert found.brier == pytest.approx(peer.brier_score_loss(y, p))
    ranked = p[:, 1] if classes == 2 else p
    areas = [peer.roc_auc_score(y[f::3], ranked[f::3], multi_class="ovr") for f in range(3)]
    assert found.roc_auc == pytest.approx(np.mean(areas), abs=1e-4)
    per_class = [[c.precision, c.recall, c.f1, c.support] for c in found.per_class]
    assert_allclose(np.transpose(per_class), peer.precision_recall_fscore_support(y, said))
    expected = peer.average_precision_score(np.eye(classes)[y], p, average=None)
    assert_allclose([c.average_precision for c in found.per_class], expected, atol=1e-3)
    folds = [peer.accuracy_score(y[fold::3], said[fold::3]) for fold in range(3)]
    assert found.spread.accuracy == pytest.approx(np.std(folds, ddof=1))


def test_curves_and_lift_match_the_rows_sorted_by_score():
    rng = np.random.default_rng(0)
    p = rng.random(1_000)
    y = (rng.random(1_000) < p).astype(int)
    [curves] = measured(Predictions.of_log_odds(np.log([1 - p, p]).T), y, positive=1).curves
    alarms, recall, _ = peer.roc_curve(y, p, drop_intermediate=False)
    points = zip(curves.roc.false_positive_rate, curves.roc.true_positive_rate, strict=True)
    assert set(points) <= set(zip(alarms, recall, strict=True))
    precision, recall, _ = peer.precision_recall_curve(y, p)
    points = zip(curves.precision_recall.recall, curves.precision_recall.precision, strict=True)
    assert set(points) <= set(zip(recall, precision, strict=True))
    found = [curves.calibration.observed, curves.calibration.predicted]
    assert_allclose(found, calibration_curve(y, p, n_bins=10))
    [top] = [lift for lift in curves.lift if lift.share == 0.1]
    assert top.captured == pytest.approx(y[np.argsort(-p)[:100]].sum() / y.sum())


def test_undefined_metrics_are_null():
    found = measured(
        Predictions.of_scores(np.tile([1.0, 0.0], (6, 1))), np.zeros(6, int), positive=1
    )
    assert (found.roc_auc, found.log_loss, found.precision, found.recall) == (None,) * 4
    assert (found.accuracy, found.curves) == (1, [])
