"""Fitting a calibrator, and the table for conformal sets, to held-out rows.

Both calibrators aim at Platt's targets, (n₊ + 1)/(n₊ + 2) for a class's own rows and 1/(n₋ + 2)
for the rest, so that no probability is exactly 0 or 1.
"""

from functools import partial

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints
from app.classifiers.optimisers import Local, newton
from app.pipeline.calibration import Calibration, Calibrator, Isotonic, Sigmoid, margins
from app.pipeline.conformal import Conformal

MAX_CUTOFFS = 2_000


def fit_calibrator(kind: Calibration, scores: Floats, y: Ints) -> Calibrator:
    bounded = margins(scores).clip(-1e100, 1e100)  # so that they can be squared
    classes = [(column, _targets(y == k)) for k, column in enumerate(bounded.T)]
    if kind == "sigmoid":
        return Sigmoid(*np.array([_sigmoid(*each) for each in classes]).T)
    curves = [_isotonic(*each) for each in classes]
    width = max(curve.shape[1] for curve in curves)
    padded = [np.pad(curve, [(0, 0), (0, width - curve.shape[1])], "edge") for curve in curves]
    return Isotonic(*np.stack(padded, axis=1))


def fit_conformal(probabilities: Floats, y: Ints) -> Conformal:
    given = np.sort(probabilities[np.arange(len(y)), y])
    ranks = np.linspace(0, len(y) - 1, min(len(y), MAX_CUTOFFS)).round().astype(int)
    cutoffs = np.unique(given[ranks])[::-1]
    return Conformal(cutoffs, len(y) - np.searchsorted(given, cutoffs))


def _targets(own: Flags) -> Floats:
    mine = int(own.sum())
    return np.where(own, (mine + 1) / (mine + 2), 1 / (len(own) - mine + 2))


def _sigmoid(margins: Floats, targets: Floats) -> tuple[float, float]:
    """The slope and intercept. Margins that point the wrong way are noise, and get no slope."""
    centre, unit = float(margins.mean()), float(margins.std()) or 1.0
    terms = np.column_stack([(margins - centre) / unit, np.ones(len(margins))])
    level = float(np.log(targets.mean() / (1 - targets.mean())))
    loss = partial(_cross_entropy, terms, targets)
    slope, intercept = newton(loss, np.array([0, level]), tolerance=1e-8).theta
    return (slope / unit, intercept - slope * centre / unit) if slope > 0 else (0.0, level)


def _cross_entropy(terms: Floats, targets: Floats, theta: Floats, curved: bool) -> Local:
    logits, n_rows = terms @ theta, len(targets)
    p = np.exp(-np.logaddexp(0, -logits))
    value = float((np.logaddexp(0, logits) - targets * logits).mean())
    return Local(value, (p - targets) @ terms / n_rows, (terms.T * (p * (1 - p))) @ terms / n_rows)


def _isotonic(margins: Floats, targets: Floats) -> Floats:
    """The margins and shares at both ends of each level stretch."""
    from scipy.optimize import isotonic_regression

    distinct, which, sizes = np.unique(margins, return_inverse=True, return_counts=True)
    found = isotonic_regression(np.bincount(which, targets) / sizes, weights=sizes)
    ends = np.union1d(found.blocks[:-1], found.blocks[1:] - 1)
    return np.array([distinct[ends], found.x[ends]])
