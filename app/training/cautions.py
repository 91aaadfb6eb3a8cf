"""Warnings about a fitted model: target leakage, duplicate rows and no gain over the baseline."""

import numpy as np

from app.classifiers.arrays import Floats
from app.notices import Notice
from app.training.glance import Glance
from app.training.metrics import Metrics
from app.training.study import Study
from app.values import quoted

LEAKAGE_THRESHOLD = 0.95
MIN_BASELINE_ERRORS = 10
MAX_LEAKS = 5
DUPLICATE_SHARE_THRESHOLD = 0.05
ONE_SIDED_95 = 1.645


def cautions(
    study: Study, glance: Glance, metrics: Metrics | None, *, trades_accuracy: bool
) -> list[Notice]:
    notices = _warn_of_leakage(study, glance.alone)
    if metrics is not None:
        notices += _warn_of_duplicates(glance.copies) if study.independent else []
        notices += _warn_if_near_baseline(metrics, trades_accuracy)
    return notices


def _warn_of_duplicates(share: float) -> list[Notice]:
    message = (
        f"At least {share:.0%} of the rows are exact duplicates. A duplicate in the training folds "
        "inflates the metrics. Remove them, or keep them together with `group_by`."
    )
    return (
        [Notice(code="duplicate_rows", message=message)]
        if share >= DUPLICATE_SHARE_THRESHOLD
        else []
    )


def _warn_of_leakage(study: Study, univariate_scores: Floats) -> list[Notice]:
    counts = study.whole.counts
    if counts.sum() - counts.max() < MIN_BASELINE_ERRORS:
        return []
    suspects = [
        study.schema.names[index]
        for index in np.flatnonzero(univariate_scores >= LEAKAGE_THRESHOLD)
    ]
    advice = (
        "alone predicts the label almost perfectly. If it is known only after the label, that "
        "is leakage: name it in `exclude`."
    )
    return [
        Notice(code="possible_leakage", message=f"{quoted(name)} {advice}", feature=name)
        for name in suspects[:MAX_LEAKS]
    ]


def _warn_if_near_baseline(metrics: Metrics, trades_accuracy: bool) -> list[Notice]:
    """Warn unless the model beats the majority class in a one-sided test at the 5% level.

    A decision rule or class weights trade accuracy away on purpose, so such a model is compared on
    balanced accuracy.
    """
    support = np.array([each.support for each in metrics.per_class if each.support])
    if trades_accuracy:
        name, score, base = "balanced accuracy", metrics.balanced_accuracy, 1 / len(support)
        effective_rows = len(support) ** 2 / (1 / support).sum()
    else:
        name, score, base = "accuracy", metrics.accuracy, metrics.baseline.accuracy
        effective_rows = metrics.rows
    if score is None or score > base + ONE_SIDED_95 * np.sqrt(base * (1 - base) / effective_rows):
        return []
    message = (
        f"The model's {name}, {score:.1%}, does not clearly beat the majority baseline: always "
        f"answering {quoted(metrics.baseline.label)} scores {base:.1%}."
    )
    if (metrics.roc_auc or 0) >= 0.7:
        message += f" It does rank rows (ROC AUC {metrics.roc_auc:.2f}), so a `decision` may help."
    return [Notice(code="no_better_than_baseline", message=message)]
