"""The classes and scores that a version gives, beside those that it gave to held-out rows."""

import numpy as np

from app.compute.arrays import Floats
from app.evaluation.drift import LARGE, LEVELS, MODERATE, excess_psi, rise_p_value
from app.evaluation.schemas import Metrics
from app.monitoring.calibration import HeldOutCalibration
from app.monitoring.schemas import ScoreDrift
from app.pipeline.drift import psi_terms
from app.pipeline.score_histogram import ScoreHistogram

FALSE_ALARM_RATE = 0.004


def score_drift(
    scores: ScoreHistogram, validation: Metrics, calibration: HeldOutCalibration | None
) -> ScoreDrift:
    """The PSI is that of the class whose probabilities moved most, or else of the classes given.

    Held-out scores come from the folds' models, which may be bolder than the version or have
    another k. That changes the histogram although the rows are alike. So a level above `stable`
    also needs a change beyond chance in a class's share, or in its mean probability.
    """
    given, held_out = scores.rows[1].sum(axis=1), held_out_classes(validation)
    totals = [(given, held_out)]
    new, old = given[None], held_out[None]
    if calibration is not None:
        new, old = calibration.group(scores)[0].sum(axis=0), calibration.rows
        totals.append((scores.sums.sum(axis=(0, 2)), calibration.sums.sum(axis=1)))
    psi = psi_terms(new / new[0].sum(), old / old[0].sum()).sum(axis=1).max()
    if min(_p_value(*pair) for pair in totals) * len(totals) > FALSE_ALARM_RATE:
        return ScoreDrift(psi=psi, level="stable")
    change = excess_psi(new.ravel(), old.ravel(), np.arange(0, new.size, new.shape[1])).max()
    return ScoreDrift(psi=psi, level=LEVELS[int(np.digitize(change, [MODERATE, LARGE]))])


def held_out_classes(validation: Metrics) -> Floats:
    """How many of the held-out rows were given each class."""
    return np.asarray(np.sum(validation.confusion, axis=0), float)


def _p_value(new: Floats, old: Floats) -> float:
    """That any class's share has changed. Sums of probabilities vary less than counts do, so the
    test errs on the safe side for them."""
    n, m = new.sum(), old.sum()
    smallest = min(rise_p_value(new, n, old, m).min(), rise_p_value(old, m, new, n).min())
    return float(smallest * (2 if len(new) == 2 else 2 * len(new)))
