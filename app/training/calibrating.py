"""Fit probability calibrators and conformal quantiles to held-out predictions.

Both calibrators use Platt's smoothed targets, (n₊ + 1)/(n₊ + 2) for the rows of a class and
1/(n₋ + 2) for the other rows, so that no probability is exactly 0 or 1.
"""

from functools import partial

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints
from app.classifiers.optimisers import Local, newton
from app.pipeline.calibration import Calibration, Calibrator, Isotonic, Sigmoid, margins
from app.pipeline.conformal import Conformal

MAX_CUTOFFS = 2_000


def fit_calibrator(kind: Calibration, scores: Floats, y: Ints) -> Calibrator:
    """Fit a one-vs-rest calibration curve to each class. `scores` is rows by classes."""
    # Clip the margins so that their squares do not overflow.
    bounded = margins(scores).clip(-1e100, 1e100)
    classes = [(column, _compute_platt_targets(y == k)) for k, column in enumerate(bounded.T)]
    if kind == "sigmoid":
        return Sigmoid(*np.array([_fit_sigmoid(*each) for each in classes]).T)
    curves = [_fit_isotonic(*each) for each in classes]
    width = max(curve.shape[1] for curve in curves)
    padded = [np.pad(curve, [(0, 0), (0, width - curve.shape[1])], "edge") for curve in curves]
    return Isotonic(*np.stack(padded, axis=1))


def fit_conformal(probabilities: Floats, y: Ints) -> Conformal:
    """Tabulate the quantiles of the probability that each row gave to its true class."""
    true_probabilities = np.sort(probabilities[np.arange(len(y)), y])
    ranks = np.linspace(0, len(y) - 1, min(len(y), MAX_CUTOFFS)).round().astype(int)
    cutoffs = np.unique(true_probabilities[ranks])[::-1]
    return Conformal(cutoffs, len(y) - np.searchsorted(true_probabilities, cutoffs))


def _compute_platt_targets(in_class: Flags) -> Floats:
    n_positive = int(in_class.sum())
    return np.where(
        in_class, (n_positive + 1) / (n_positive + 2), 1 / (len(in_class) - n_positive + 2)
    )


def _fit_sigmoid(margins: Floats, targets: Floats) -> tuple[float, float]:
    """Return the slope and intercept of Platt scaling. A negative slope is treated as noise and
    replaced by the constant base rate."""
    centre, scale = float(margins.mean()), float(margins.std()) or 1.0
    terms = np.column_stack([(margins - centre) / scale, np.ones(len(margins))])
    base_log_odds = float(np.log(targets.mean() / (1 - targets.mean())))
    loss = partial(_compute_cross_entropy, terms, targets)
    slope, intercept = newton(loss, np.array([0, base_log_odds]), tolerance=1e-8).theta
    if slope > 0:
        return slope / scale, intercept - slope * centre / scale
    return 0.0, base_log_odds


def _compute_cross_entropy(
    terms: Floats, targets: Floats, theta: Floats, with_hessian: bool
) -> Local:
    logits, n_rows = terms @ theta, len(targets)
    p = np.exp(-np.logaddexp(0, -logits))
    value = float((np.logaddexp(0, logits) - targets * logits).mean())
    return Local(value, (p - targets) @ terms / n_rows, (terms.T * (p * (1 - p))) @ terms / n_rows)


def _fit_isotonic(margins: Floats, targets: Floats) -> Floats:
    """Return the margins and fitted probabilities at both ends of each constant segment."""
    from scipy.optimize import isotonic_regression

    distinct, inverse, sizes = np.unique(margins, return_inverse=True, return_counts=True)
    result = isotonic_regression(np.bincount(inverse, targets) / sizes, weights=sizes)
    ends = np.union1d(result.blocks[:-1], result.blocks[1:] - 1)
    return np.array([distinct[ends], result.x[ends]])
