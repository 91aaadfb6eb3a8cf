"""From a tally to the metrics that are reported."""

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
    """Of all the folds' rows together."""
    grouped = method.group_by is not None or method.order_by is not None
    tally = Tally.pooled(list(map(_levelled, folds)) if grouped and _all_rank(folds) else folds)
    support, rows, costs = tally.confusion.sum(axis=1), tally.rows, rule.cost_matrix
    per_class = [_of_class(tally, k, label) for k, label in enumerate(classes)]
    positive = None if rule.positive is None else per_class[rule.positive]
    errors = [ranking.auc_error() or 0 for fold in folds for ranking in fold.ranked]
    drawn = np.sort(np.argsort(-support)[:MAX_CURVES]) if rule.positive is None else [rule.positive]
    return Metrics(
        **dict(tally.headline()),
        rows=rows,
        brier=_brier(tally),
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
        spread=_spread(folds) if len(folds) > 1 else None,
        curves=[curves_of(tally, k, classes[k]) for k in drawn if 0 < support[k] < rows],
    )


def _all_rank(folds: Sequence[Tally]) -> bool:
    return all(fold.score("roc_auc") is not None for fold in folds)


def _levelled(fold: Tally) -> Tally:
    """Folds that are not stratified differ in their base rates, so curves rank within each."""
    return replace(fold, ranked=tuple(ranking.as_percentiles() for ranking in fold.ranked))


def _of_class(tally: Tally, k: int, label: Label) -> ClassMetrics:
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


def _brier(tally: Tally) -> float | None:
    """Two classes err by the same amount, which by convention is counted once."""
    if tally.forecasts is None:
        return None
    twice = 2 if len(tally.confusion) == 2 else 1
    return max(0.0, tally.forecasts.squared_error / tally.rows / twice)


def _spread(folds: Sequence[Tally]) -> Headline:
    headlines, deviations = [dict(fold.headline()) for fold in folds], {}
    for name in Headline.model_fields:
        known = [headline[name] for headline in headlines if headline[name] is not None]
        deviations[name] = float(np.std(known, ddof=1)) if len(known) > 1 else None
    return Headline(**deviations)
