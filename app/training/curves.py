"""ROC, precision-recall and calibration curves, and the lift table, of one class."""

import numpy as np

from app.classifiers.arrays import Ints
from app.classifiers.ranking import Ranking
from app.training.metrics import CalibrationCurve, Curves, Lift, PrecisionRecall, Roc
from app.training.tally import Forecasts, Tally
from app.values import Label

POINTS = 100
LIFT_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def curves_of(tally: Tally, k: int, label: Label) -> Curves:
    """Compute class `k`'s one-vs-rest curves. It needs both positive and negative rows."""
    tp, fp = _count_at_thresholds(tally.rankings[k])
    recall, fpr = tp / tp[-1], fp / fp[-1]
    shown = np.unique(np.searchsorted(recall + fpr, np.linspace(0, 2, POINTS + 1)))
    return Curves(
        label=label,
        roc=Roc(false_positive_rate=fpr[shown].tolist(), true_positive_rate=recall[shown].tolist()),
        precision_recall=PrecisionRecall(
            recall=recall[shown[1:]].tolist(),
            precision=(tp[shown[1:]] / (tp + fp)[shown[1:]]).tolist(),
        ),
        calibration=_compute_calibration_curve(tally.forecasts, k) if tally.forecasts else None,
        lift=[_compute_lift(tp, fp, share) for share in LIFT_SHARES],
    )


def average_precision(ranking: Ranking) -> float | None:
    """Return the mean precision weighted by the gain in recall, or None without positives."""
    tp, fp = _count_at_thresholds(ranking)
    if not tp[-1]:
        return None
    return float(np.diff(tp) @ (tp[1:] / (tp + fp)[1:]) / tp[-1])


def _count_at_thresholds(ranking: Ranking) -> tuple[Ints, Ints]:
    """Return cumulative true and false positives, from the highest threshold to the lowest."""
    tp, fp = ranking.above()
    return tp[::-1], fp[::-1]


def _compute_lift(tp: Ints, fp: Ints, share: float) -> Lift:
    """Compute the lift of the top `share` of rows, interpolating among tied scores."""
    rows = tp + fp
    positives = float(np.interp(share * rows[-1], rows, tp))
    captured = positives / tp[-1]
    return Lift(
        share=share,
        captured=captured,
        precision=positives / (share * rows[-1]),
        lift=captured / share,
    )


def _compute_calibration_curve(forecasts: Forecasts, k: int) -> CalibrationCurve:
    rows, predicted, observed = forecasts.bins[:, k, forecasts.bins[0, k] > 0]
    return CalibrationCurve(
        predicted=(predicted / rows).tolist(),
        observed=(observed / rows).tolist(),
        rows=rows.astype(int).tolist(),
    )
