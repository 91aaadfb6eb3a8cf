"""Choosing a decision threshold on held-out rows.

Candidates lie midway between consecutive distinct probabilities. Ties go to the one nearest 0.5.
"""

import numpy as np

from app.classifiers.ranking import Ranking
from app.classifiers.weights import nonzero
from app.compute.arrays import Flags, Floats
from app.core.errors import Invalid
from app.training.request import Decision

MIN_PREDICTED = 20
"""A precision counts only if it rests on this many rows, or on half as many as the positives."""
ROUNDING = 1e-12


def find_threshold(
    probabilities: Floats, positive: Flags, weights: Floats | None, goal: Decision, *, strict: bool
) -> float:
    """Return the threshold that best meets `goal`.

    If no threshold reaches its recall, precision or share, raise `Invalid` if `strict`, and
    otherwise return the one that comes nearest.
    """
    ranking = Ranking.of(probabilities, positive, len(positive), weights)
    thresholds = (np.append(0, ranking.highs) + np.append(ranking.lows, 1)) / 2
    # A threshold must lie strictly below its bin, which is impossible at a probability of 0.
    allowed = np.append(thresholds[:-1] < ranking.lows, True)
    tp, fp = ranking.cumulative_counts()
    recall, precision = tp / nonzero(tp[0]), tp / nonzero(tp + fp)
    if goal.share is not None:
        scores = (tp + fp) / (tp[0] + fp[0])
        if strict and scores[-2] > goal.share + ROUNDING:
            raise _share_unreachable(goal.share, scores[-2])
        allowed &= scores <= goal.share + ROUNDING
    elif goal.min_recall is not None:
        allowed = _reaching("recall", recall, goal.min_recall, allowed, strict)
        scores = precision
    elif goal.min_precision is not None:
        predicted = len(positive) - np.searchsorted(np.sort(probabilities), thresholds, "right")
        enough = min(MIN_PREDICTED, positive.sum() // 2, predicted[allowed].max())
        allowed &= predicted >= enough
        allowed = _reaching("precision", precision, goal.min_precision, allowed, strict)
        allowed &= recall >= recall[allowed].max() - ROUNDING
        scores = precision  # Of the thresholds with the most recall, the most precise.
    else:
        assert goal.optimize is not None
        scores = {
            "f1": 2 * tp / nonzero(tp + fp + tp[0]),
            "accuracy": (tp - fp) / (tp[0] + fp[0]),
            "balanced_accuracy": recall - fp / nonzero(fp[0]),
        }[goal.optimize]
    best = thresholds[allowed & (scores >= scores[allowed].max() - ROUNDING)]
    return float(best[np.abs(best - 0.5).argmin()])


def _reaching(name: str, rates: Floats, target: float, allowed: Flags, strict: bool) -> Flags:
    best = float(rates[allowed].max())
    if strict and best < target - ROUNDING:
        detail = (
            f"No threshold reaches a {name} of {target:g} on held-out rows. The best is "
            f"{np.floor(1000 * best) / 1000:g}. Ask for that or less, or improve the model."
        )
        raise Invalid.at(["decision", f"min_{name}"], "invalid_decision", detail)
    return np.asarray(allowed & (rates >= min(target, best) - ROUNDING))


def _share_unreachable(share: float, least: float) -> Invalid:
    detail = (
        f"No threshold flags a share as small as {share:g}: the held-out rows with the highest "
        f"probability make up {least:.3g}. Ask for more than that, or add rows or features."
    )
    return Invalid.at(["decision", "share"], "invalid_decision", detail)
