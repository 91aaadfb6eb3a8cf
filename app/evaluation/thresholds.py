"""The thresholds of a class's curves, and what each threshold would do.

A `Ranking` of probabilities holds log odds. The class wins where its probability exceeds the
threshold, as in a `DecisionRule`.
"""

import numpy as np

from app.classifiers.ranking import Ranking
from app.compute.arrays import Floats
from app.evaluation.schemas import OperatingPoint

STEPS = 100


def thresholds_at(ranking: Ranking, shares: Floats) -> list[float]:
    """For each share, a threshold that selects that top share of the rows, and their ties."""
    selected = np.append(0, ranking.sizes[::-1].cumsum())
    bins = np.searchsorted(selected, shares * selected[-1] * (1 - 1e-12))
    above, below = _probabilities(ranking.lows[::-1]), _probabilities(ranking.highs[::-1])
    between = np.concatenate([[1], (above[:-1] + below[1:]) / 2, [0]])
    return [float(threshold) for threshold in between[bins]]


def operating_points(ranking: Ranking, positive: int, costs: Floats | None) -> list[OperatingPoint]:
    """The ranking is that of the positive class of two."""
    thresholds = np.arange(STEPS + 1) / STEPS
    # A probability such as 3/5 must not exceed the threshold 0.6 by its rounding to log odds.
    bins = np.searchsorted(_probabilities(ranking.lows), thresholds * (1 + 1e-14), side="right")
    hits, false_alarms = ranking.cumulative_counts()
    positives, negatives = hits[0], false_alarms[0]
    total, points = positives + negatives, []
    for threshold, tp, fp in zip(thresholds, hits[bins], false_alarms[bins], strict=True):
        confusion = np.array([[negatives - fp, fp], [positives - tp, tp]])
        confusion = confusion if positive == 1 else confusion[::-1, ::-1]
        points.append(
            OperatingPoint(
                threshold=threshold,
                share=(tp + fp) / total,
                precision=tp / (tp + fp) if tp + fp else None,
                recall=tp / positives,
                f1=2 * tp / (tp + fp + positives),
                accuracy=np.trace(confusion) / total,
                false_positives=fp,
                false_negatives=positives - tp,
                mean_cost=None if costs is None else (costs * confusion).sum() / total,
            )
        )
    return points


def _probabilities(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))
