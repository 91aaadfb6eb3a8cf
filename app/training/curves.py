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
    """The class and the rest must both have rows."""
    hits, misses = _from_the_top(tally.rankings[k])
    recall, alarms = hits / hits[-1], misses / misses[-1]
    shown = np.unique(np.searchsorted(recall + alarms, np.linspace(0, 2, POINTS + 1)))
    return Curves(
        label=label,
        roc=Roc(
            false_positive_rate=alarms[shown].tolist(), true_positive_rate=recall[shown].tolist()
        ),
        precision_recall=PrecisionRecall(
            recall=recall[shown[1:]].tolist(),
            precision=(hits[shown[1:]] / (hits + misses)[shown[1:]]).tolist(),
        ),
        calibration=_calibration(tally.forecasts, k) if tally.forecasts else None,
        lift=[_lift(hits, misses, share) for share in LIFT_SHARES],
    )


def average_precision(ranking: Ranking) -> float | None:
    hits, misses = _from_the_top(ranking)
    if not hits[-1]:
        return None
    return float(np.diff(hits) @ (hits[1:] / (hits + misses)[1:]) / hits[-1])


def _from_the_top(ranking: Ranking) -> tuple[Ints, Ints]:
    hits, misses = ranking.above()
    return hits[::-1], misses[::-1]


def _lift(hits: Ints, misses: Ints, share: float) -> Lift:
    """Rows with equal scores are taken in proportion."""
    rows = hits + misses
    found = float(np.interp(share * rows[-1], rows, hits))
    captured = found / hits[-1]
    return Lift(
        share=share, captured=captured, precision=found / (share * rows[-1]), lift=captured / share
    )


def _calibration(forecasts: Forecasts, k: int) -> CalibrationCurve:
    rows, predicted, observed = forecasts.bins[:, k, forecasts.bins[0, k] > 0]
    return CalibrationCurve(
        predicted=(predicted / rows).tolist(),
        observed=(observed / rows).tolist(),
        rows=rows.astype(int).tolist(),
    )
