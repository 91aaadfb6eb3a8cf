"""The thresholds of a class's curves, and what each threshold would do.

A `Ranking` of probabilities holds log odds. The class wins where its probability exceeds the
threshold, as in a `DecisionRule`.
"""

import numpy as np

from app.classifiers.ranking import Ranking
from app.compute.arrays import Floats
from app.evaluation.definitions import F1, PRECISION, RECALL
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
    tp, fp = hits[bins], false_alarms[bins]
    fn, total = hits[0] - tp, hits[0] + false_alarms[0]
    confusions = np.array([[false_alarms[0] - fp, fp], [fn, tp]]).transpose(2, 0, 1)
    confusions = confusions if positive == 1 else confusions[:, ::-1, ::-1]
    precision, recall, f1 = (rate.listed(confusions) for rate in (PRECISION, RECALL, F1))
    return [
        OperatingPoint(
            threshold=thresholds[at],
            share=(tp[at] + fp[at]) / total,
            precision=precision[at][positive],
            recall=recall[at][positive],
            f1=f1[at][positive],
            accuracy=np.trace(confusion) / total,
            false_positives=fp[at],
            false_negatives=fn[at],
            mean_cost=None if costs is None else (costs * confusion).sum() / total,
        )
        for at, confusion in enumerate(confusions)
    ]


def _probabilities(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))
