"""The alerts that outcomes can raise. Each needs a change that is both beyond chance and large."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from app.classifiers.ranking import Ranking
from app.compute.arrays import Floats
from app.core.notices import Notice
from app.core.values import Label, quoted
from app.evaluation.drift import rise_p_value
from app.evaluation.schemas import Metrics
from app.evaluation.statistics import PredictionStats
from app.monitoring.alerts import FALSE_ALARM_RATE, FIGURES, MIN_DROP, percent
from app.monitoring.calibration import HeldOutCalibration
from app.monitoring.outcome_stats import OutcomeStats

CODES = ("measured_drop", "calibration_drift", "outcomes_incomplete")
Z = 3.1
"""The normal quantile for half of the rate of false alarms."""
MIN_RATIO = 1.2
"""How many times too large or too small a share must be to matter."""
TOP_SHARES = np.array([0.002, 0.01, 0.05, 0.2, 0.5])
"""Labelled and unlabelled rows are compared among these shares of each class's highest scores."""

_SEND_THE_REST = (
    "so figures measured on them would mislead. Send the other labels or, if only one class is "
    "ever reported, set `default_outcome` and `outcome_delay_days`."
)


def outcomes_incomplete(outcomes: OutcomeStats) -> Notice | None:
    """An alert if the rows that have an outcome are no fair sample of those that were served."""
    labelled, unlabelled = outcomes.labelled, outcomes.unlabelled
    if labelled is None or unlabelled is None:
        return None
    sign = _one_class_only(labelled, outcomes.classes)
    if not (sign := sign or _unlike_scores(labelled, unlabelled, outcomes.classes)):
        return None
    message = (
        f"Only {labelled.rows:,} of {labelled.rows + unlabelled.rows:,} rows have an outcome, and "
        f"they are unlike the others: {sign}, {_SEND_THE_REST}"
    )
    return Notice(code="outcomes_incomplete", message=message)


def _one_class_only(labelled: PredictionStats, classes: Sequence[Label]) -> str | None:
    """This shows even where the scores are too weak to tell the labelled rows apart."""
    found = np.flatnonzero(labelled.confusion.sum(axis=1))
    shares, k = labelled.probability_stats, found[0]
    expected = (shares.bins[1, k] if shares else labelled.confusion[:, k]).sum() / labelled.total
    if len(found) == 1 and expected < 0.5 and expected**labelled.rows <= FALSE_ALARM_RATE / 2:
        return f"all of them are {quoted(classes[k])}"
    return None


def _unlike_scores(
    labelled: PredictionStats, unlabelled: PredictionStats, classes: Sequence[Label]
) -> str | None:
    n, m = labelled.total, unlabelled.total
    tops = np.array(list(map(_count_top, labelled.rankings, unlabelled.rankings)))
    ours, theirs = tops[:, 0], tops[:, 1]
    ratios = (ours / n) / ((ours + theirs) / (n + m))
    is_large = (ratios >= MIN_RATIO) | (ratios <= 1 / MIN_RATIO)
    p_values = np.where(is_large, _p_differs(ours, n, theirs, m), 1)
    if p_values.min() > FALSE_ALARM_RATE / 2 / p_values.size:
        return None
    at = np.unravel_index(p_values.argmin(), p_values.shape)
    return (
        f"{percent(ours[at] / n)} of them are among the {percent((ours + theirs)[at] / (n + m))} "
        f"of rows that scored highest for {quoted(classes[int(at[0])])}"
    )


def _count_top(labelled: Ranking, unlabelled: Ranking) -> Floats:
    """How many rows of each kind are among each of the `TOP_SHARES` of all the rows."""
    both = replace(labelled, positives=labelled.sizes, negatives=0 * labelled.sizes) + replace(
        unlabelled, positives=0 * unlabelled.sizes, negatives=unlabelled.sizes
    )
    from_top = np.cumsum([both.positives[::-1], both.negatives[::-1]], axis=1)
    rows = from_top.sum(axis=0)
    return np.asarray(from_top[:, np.searchsorted(rows, TOP_SHARES * rows[-1])])


def calibration_drift(
    labelled: PredictionStats,
    classes: Sequence[Label],
    held_out: HeldOutCalibration | None,
    training_rows: int,
) -> Iterator[Notice]:
    """Compare how often each class occurred with the sum of its probabilities.

    That sum is itself an estimate from the training rows, so the test is of two samples. Where the
    held-out rows showed the probabilities to be off, as under class weights, it is corrected by
    them. `held_out` is in tenths of probability.
    """
    if labelled.probability_stats is None:
        return
    (rows, sums, _), n = labelled.probability_stats.bins, labelled.total
    found, expected = labelled.confusion.sum(axis=1), sums.sum(axis=1)
    known = np.full(len(classes), float(training_rows))
    if held_out is not None:
        m, said, true = held_out.rows[0].sum(), held_out.sums.sum(1), held_out.positives.sum(1)
        was_off = (said - true) ** 2 > true * (1 - true / m)  # By over a standard error.
        expected = np.where(was_off, held_out.correct(rows, sums).sum(axis=1), expected)
        known = np.where(was_off, m, np.maximum(known, m))
    expected = expected.clip(1e-9, n)
    is_large = (found >= MIN_RATIO * expected) | (found <= expected / MIN_RATIO)
    p_values = np.where(is_large, _p_differs(found, n, expected * known / n, known), 1)
    # Of two classes, each is the other's test over again.
    if p_values.min() <= FALSE_ALARM_RATE / (1 if len(classes) == 2 else len(classes)):
        k = int(expected.argmin() if len(classes) == 2 else p_values.argmin())
        message = (
            f"Of the {labelled.rows:,} rows with an outcome, {found[k]:,.0f} are "
            f"{quoted(classes[k])}, where the model's probabilities imply {expected[k]:,.0f}. "
            "Check that the labels are complete and mean what they did. If so, retrain."
        )
        yield Notice(code="calibration_drift", message=message)


def _p_differs(new: Floats, n: float, old: Floats, m: float | Floats) -> Floats:
    """Fisher's two-sided test that two shares differ."""
    return np.asarray(2 * np.minimum(rise_p_value(new, n, old, m), rise_p_value(old, m, new, n)))


def measured_drop(measured: Metrics, validation: Metrics) -> Iterator[Notice]:
    beyond_chance = {"accuracy": _accuracy_fell, "roc_auc": _auc_fell}
    drops = [
        f"{words} is {now:.3f}, against {before:.3f}"
        for name, words in FIGURES.items()
        if (now := getattr(measured, name)) is not None
        and (before := getattr(validation, name)) is not None
        and now < before - MIN_DROP
        and beyond_chance[name](measured, validation)
    ]
    if drops:
        message = (
            f"On the {measured.rows:,} rows with an outcome, {', and '.join(drops)} in validation."
        )
        yield Notice(code="measured_drop", message=message)


def _accuracy_fell(now: Metrics, before: Metrics) -> bool:
    new, old = ((1 - (each.accuracy or 0)) * each.rows for each in (now, before))
    return bool(rise_p_value(new, now.rows, old, before.rows) <= FALSE_ALARM_RATE / 2)


def _auc_fell(now: Metrics, before: Metrics) -> bool:
    """Compares the classes that have a ROC AUC on both sides. The variance of an area A is at
    most A(1 − A) over the number of rows on its smaller side."""
    drops, variances = [], []
    for new, old in zip(now.per_class, before.per_class, strict=True):
        if new.roc_auc is not None and old.roc_auc is not None:
            n = max(1, min(new.support, now.rows - new.support))
            m = max(1, min(old.support, before.rows - old.support))
            area = (n * new.roc_auc + m * old.roc_auc) / (n + m)
            drops.append(old.roc_auc - new.roc_auc)
            variances.append(area * (1 - area) * (1 / n + 1 / m))
    return bool(sum(drops) > Z * np.sqrt(2 * sum(variances)))
