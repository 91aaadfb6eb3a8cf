"""Warnings about a model that is too good to be true, or no good at all."""

import numpy as np

from app.classifiers.arrays import Floats
from app.notices import Notice
from app.training.glance import Glance
from app.training.metrics import Metrics
from app.training.study import Study
from app.values import quoted

ALMOST_PERFECT = 0.95
MIN_BASELINE_ERRORS = 10
MAX_LEAKS = 5
MANY_COPIES = 0.05
ONE_SIDED_95 = 1.645


def cautions(
    study: Study, glance: Glance, metrics: Metrics | None, *, trades_accuracy: bool
) -> list[Notice]:
    notices = _leaks(study, glance.alone)
    if metrics is not None:
        notices += _copies(glance.copies) if study.independent else []
        notices += _baseline(metrics, trades_accuracy)
    return notices


def _copies(share: float) -> list[Notice]:
    message = (
        f"At least {share:.0%} of the rows repeat another exactly. A copy among the training rows "
        "flatters the metrics: remove the repeats, or keep them together with `group_by`."
    )
    return [Notice(code="duplicate_rows", message=message)] if share >= MANY_COPIES else []


def _leaks(study: Study, alone: Floats) -> list[Notice]:
    counts = study.whole.counts
    if counts.sum() - counts.max() < MIN_BASELINE_ERRORS:
        return []
    suspects = [study.schema.names[at] for at in np.flatnonzero(alone >= ALMOST_PERFECT)]
    advice = (
        "alone predicts the label almost perfectly. If it is known only once the label is, that "
        "is leakage: name it in `exclude`."
    )
    return [
        Notice(code="possible_leakage", message=f"{quoted(name)} {advice}", feature=name)
        for name in suspects[:MAX_LEAKS]
    ]


def _baseline(metrics: Metrics, trades_accuracy: bool) -> list[Notice]:
    """A decision or class weights give accuracy up on purpose; then the balanced one counts."""
    support = np.array([each.support for each in metrics.per_class if each.support])
    if trades_accuracy:
        name, score, base = "balanced accuracy", metrics.balanced_accuracy, 1 / len(support)
        rows = len(support) ** 2 / (1 / support).sum()
    else:
        name, score, base = "accuracy", metrics.accuracy, metrics.baseline.accuracy
        rows = metrics.rows
    if score is None or score > base + ONE_SIDED_95 * np.sqrt(base * (1 - base) / rows):
        return []
    message = (
        f"The model's {name}, {score:.1%}, does not clearly beat the majority baseline: always "
        f"answering {quoted(metrics.baseline.label)} scores {base:.1%}."
    )
    if (metrics.roc_auc or 0) >= 0.7:
        message += f" It does rank rows (ROC AUC {metrics.roc_auc:.2f}), so a `decision` may help."
    return [Notice(code="no_better_than_baseline", message=message)]
