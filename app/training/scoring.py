"""Compute the reported metrics from the totals of each fold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.pipeline.decision import Rule
from app.training.curves import average_precision, curves_of
from app.training.metrics import Baseline, ClassMetrics, Headline, Method, Metrics
from app.training.tally import Tally
from app.values import Label

MAX_CURVES = 20


def metrics_of(
    folds: Sequence[Tally], classes: Sequence[Label], rule: Rule, method: Method
) -> Metrics:
    """Compute the metrics over the pooled rows of all folds. ROC AUC is averaged over folds."""
    grouped = method.group_by is not None or method.order_by is not None
    tally = Tally.pooled(
        list(map(_convert_to_percentiles, folds)) if grouped and _all_have_auc(folds) else folds
    )
    support, rows, costs = tally.confusion.sum(axis=1), tally.rows, rule.cost_matrix
    per_class = [_compute_class_metrics(tally, k, label) for k, label in enumerate(classes)]
    positive = None if rule.positive is None else per_class[rule.positive]
    errors = [ranking.auc_error() or 0 for fold in folds for ranking in fold.ranked]
    curve_classes = (
        np.sort(np.argsort(-support)[:MAX_CURVES]) if rule.positive is None else [rule.positive]
    )
    return Metrics(
        **dict(tally.headline()),
        rows=rows,
        brier=_compute_brier_score(tally),
        confusion=tally.confusion.tolist(),
        per_class=per_class,
        baseline=Baseline(label=classes[support.argmax()], accuracy=support.max() / rows),
        method=method,
        positive_class=positive.label if positive else None,
        precision=positive.precision if positive else None,
        recall=positive.recall if positive else None,
        f1=positive.f1 if positive else None,
        mean_cost=None if costs is None else float((costs * tally.confusion).sum() / rows),
        roc_auc_error=None if tally.score("roc_auc") is None else max(errors),
        spread=_compute_fold_deviations(folds) if len(folds) > 1 else None,
        curves=[curves_of(tally, k, classes[k]) for k in curve_classes if 0 < support[k] < rows],
    )


def _all_have_auc(folds: Sequence[Tally]) -> bool:
    return all(fold.score("roc_auc") is not None for fold in folds)


def _convert_to_percentiles(fold: Tally) -> Tally:
    """Replace a fold's scores by percentiles, because unstratified folds differ in base rate."""
    return replace(fold, ranked=tuple(ranking.as_percentiles() for ranking in fold.ranked))


def _compute_class_metrics(tally: Tally, k: int, label: Label) -> ClassMetrics:
    precision, recall, f1 = (None if np.isnan(rate) else rate for rate in tally.rates[:, k])
    return ClassMetrics(
        label=label,
        support=int(tally.confusion[k].sum()),
        precision=precision,
        recall=recall,
        f1=f1,
        roc_auc=tally.auc(k),
        average_precision=average_precision(tally.rankings[k]),
    )


def _compute_brier_score(tally: Tally) -> float | None:
    """Return the Brier score. With two classes it is halved, by convention."""
    if tally.forecasts is None:
        return None
    divisor = 2 if len(tally.confusion) == 2 else 1
    return max(0.0, tally.forecasts.squared_error / tally.rows / divisor)


def _compute_fold_deviations(folds: Sequence[Tally]) -> Headline:
    headlines, deviations = [dict(fold.headline()) for fold in folds], {}
    for name in Headline.model_fields:
        defined = [headline[name] for headline in headlines if headline[name] is not None]
        deviations[name] = float(np.std(defined, ddof=1)) if len(defined) > 1 else None
    return Headline(**deviations)
