"""The thresholds of a class's curves, and what each threshold would do.

A `Ranking` of probabilities holds log odds. The class wins where its probability exceeds the
threshold, as in a `DecisionRule`.
"""

import numpy as np

from app.classifiers.ranking import Ranking
from app.compute.arrays import Floats
from app.evaluation.definitions import F1, PRECISION, RECALL
from app.evaluation.schemas import OperatingPoint
from app.evaluation.statistics import PredictionStats

STEPS = 100
RARE = 0.05
"""A class with a smaller share of the rows has nearly all its probabilities in the first steps."""
FINE_STEPS = (10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 25, 28, 30, 35, 40, 45, 50, 60, 70, 80, 90)
MAX_DECADES = 6


def thresholds_at(ranking: Ranking, shares: Floats) -> list[float]:
    """For each share, a threshold that selects that top share of the rows, and their ties."""
    selected = np.append(0, ranking.sizes[::-1].cumsum())
    bins = np.searchsorted(selected, shares * selected[-1] * (1 - 1e-12))
    above, below = _probabilities(ranking.lows[::-1]), _probabilities(ranking.highs[::-1])
    between = np.concatenate([[1], (above[:-1] + below[1:]) / 2, [0]])
    return [float(threshold) for threshold in between[bins]]


def operating_points(stats: PredictionStats, positive: int) -> list[OperatingPoint]:
    """For two classes, both of which have rows."""
    total, thresholds = stats.total, _list_thresholds(stats.confusion[positive].sum() / stats.total)
    confusions = _confusions_at(thresholds, stats, positive)
    costs = None
    if stats.costs is not None and all(each.ranked for each in stats.amounts.values()):
        sums = {name: _confusions_at(thresholds, x, positive) for name, x in stats.amounts.items()}
        costs = stats.costs.total(confusions, sums)
    precision, recall, f1 = (rate.listed(confusions) for rate in (PRECISION, RECALL, F1))
    return [
        OperatingPoint(
            threshold=thresholds[at],
            share=confusion[:, positive].sum() / total,
            precision=precision[at][positive],
            recall=recall[at][positive],
            f1=f1[at][positive],
            accuracy=np.trace(confusion) / total,
            false_positives=confusion[1 - positive, positive],
            false_negatives=confusion[positive, 1 - positive],
            mean_cost=None if costs is None else costs[at] / total,
        )
        for at, confusion in enumerate(confusions)
    ]


def _list_thresholds(positive_share: float) -> Floats:
    """Even steps and, for a rare class, ever finer ones from 0.1 to below a tenth of its share."""
    even, rare = np.arange(STEPS + 1) / STEPS, min(positive_share, 1 - positive_share)
    if rare >= RARE:
        return even
    decades = int(np.ceil(-np.log10(max(rare, 10.0**-MAX_DECADES))))
    fine = np.ravel(FINE_STEPS / 10 ** np.arange(3, 3 + decades)[:, None])
    return np.union1d(even, fine if positive_share < RARE else (1 - fine).round(12))


def _confusions_at(thresholds: Floats, stats: PredictionStats, positive: int) -> Floats:
    """The confusion matrix at each threshold."""
    ranking = stats.rankings[positive]
    # A probability such as 3/5 must not exceed the threshold 0.6 by its rounding to log odds.
    bins = np.searchsorted(_probabilities(ranking.lows), thresholds * (1 + 1e-14), side="right")
    hits, false_alarms = ranking.cumulative_counts()
    tp, fp = hits[bins], false_alarms[bins]
    confusions = np.array([[false_alarms[0] - fp, fp], [hits[0] - tp, tp]]).transpose(2, 0, 1)
    return confusions if positive == 1 else confusions[:, ::-1, ::-1]


def _probabilities(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))
