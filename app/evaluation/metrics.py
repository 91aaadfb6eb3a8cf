"""The reported metrics and curves, computed from the statistics of one or more folds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.classifiers.ranking import Ranking
from app.compute.arrays import Floats, Ints
from app.core.values import Label
from app.evaluation.definitions import AVERAGE_PRECISION, F1, PRECISION, RECALL, ROC_AUC
from app.evaluation.intervals import intervals, measure_uncertainty
from app.evaluation.schemas import (
    Baseline,
    CalibrationCurve,
    ClassMetrics,
    Curves,
    Headline,
    Interval,
    Lift,
    Method,
    Metrics,
    PrecisionRecall,
    Roc,
)
from app.evaluation.scored_rows import ScoredRows
from app.evaluation.statistics import PredictionStats
from app.evaluation.thresholds import operating_points, thresholds_at
from app.pipeline.postprocessing import DecisionRule

MAX_CURVES = 20

POINTS = 100
LIFT_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def compute_metrics(
    folds: Sequence[PredictionStats],
    classes: Sequence[Label],
    rule: DecisionRule,
    method: Method,
    sample: ScoredRows | None = None,
) -> Metrics:
    """Compute the metrics over the pooled rows of all folds. ROC AUC is averaged over folds.

    The intervals come from `sample`, which holds those rows or a random part of them.
    """
    folds = [replace(fold, positive=rule.positive, costs=rule.cost_matrix) for fold in folds]
    scored = PredictionStats.pool(folds)
    grouped = method.group_by is not None or method.order_by is not None
    stats = scored
    if grouped and _all_have_auc(folds):
        stats = PredictionStats.pool(list(map(_convert_to_percentiles, folds)))
    support, total = stats.confusion.sum(axis=1), stats.total
    per_class = _compute_class_metrics(stats, classes)
    positive = None if rule.positive is None else per_class[rule.positive]
    errors = [ranking.auc_error() or 0 for fold in folds for ranking in fold.ranked]
    curve_classes = (
        np.sort(np.argsort(-support)[:MAX_CURVES]) if rule.positive is None else [rule.positive]
    )
    values = stats.scores()
    ranges = None
    if sample is not None:
        known = measure_uncertainty(sample, stats.rows, rule.positive, rule.cost_matrix)
        ranges = intervals(values, known)
    if len(classes) == 2 and values["roc_auc"] is not None:
        values |= {"gini": 2 * values["roc_auc"] - 1, "ks": stats.rankings[1].ks()}
        if ranges and (auc := ranges.get("roc_auc")):
            ranges["gini"] = Interval(low=2 * auc.low - 1, high=2 * auc.high - 1)
    return Metrics(
        **values,
        intervals=ranges,
        rows=stats.rows,
        weight=total if stats.is_weighted else None,
        confusion=_as_counts(stats.confusion, stats).tolist(),
        weighted_confusion=stats.confusion.tolist() if stats.is_weighted else None,
        per_class=per_class,
        baseline=Baseline(label=classes[support.argmax()], accuracy=support.max() / total),
        method=method,
        positive_class=positive.label if positive else None,
        roc_auc_error=None if stats.score("roc_auc") is None else max(errors),
        spread=_compute_fold_deviations(folds) if len(folds) > 1 else None,
        thresholds=operating_points(scored, rule.positive)
        if rule.positive is not None and stats.probability_stats and support.all()
        else None,
        curves=[
            compute_curves(stats, k, classes[k], scored)
            for k in curve_classes
            if support[k] and np.count_nonzero(support) > 1
        ],
    )


def _as_counts(sums: Floats, stats: PredictionStats) -> Ints:
    """Round summed weights. If they would vanish or overflow, first scale them to average 1."""
    unit = 1 if stats.rows <= stats.total < 2**53 else stats.total / stats.rows
    return np.rint(sums / unit).astype(np.int64)


def _all_have_auc(folds: Sequence[PredictionStats]) -> bool:
    return all(fold.score("roc_auc") is not None for fold in folds)


def _convert_to_percentiles(fold: PredictionStats) -> PredictionStats:
    """Replace a fold's scores by percentiles, because unstratified folds differ in base rate."""
    return replace(fold, ranked=tuple(ranking.as_percentiles() for ranking in fold.ranked))


def _compute_class_metrics(stats: PredictionStats, classes: Sequence[Label]) -> list[ClassMetrics]:
    precision, recall, f1 = (rate.listed(stats.confusion) for rate in (PRECISION, RECALL, F1))
    return [
        ClassMetrics(
            label=label,
            support=int(_as_counts(stats.confusion[k], stats).sum()),
            precision=precision[k],
            recall=recall[k],
            f1=f1[k],
            roc_auc=ROC_AUC.of_class(stats, k),
            average_precision=AVERAGE_PRECISION.of_class(stats, k),
        )
        for k, label in enumerate(classes)
    ]


def _compute_fold_deviations(folds: Sequence[PredictionStats]) -> Headline:
    headlines, deviations = [dict(fold.headline()) for fold in folds], {}
    for name in Headline.model_fields:
        defined = [headline[name] for headline in headlines if headline[name] is not None]
        deviations[name] = float(np.std(defined, ddof=1)) if len(defined) > 1 else None
    return Headline(**deviations)


def compute_curves(
    stats: PredictionStats, k: int, label: Label, scored: PredictionStats | None = None
) -> Curves:
    """Compute class `k`'s one-vs-rest curves. It needs both positive and negative rows.

    If `stats` ranks the rows by percentile, the thresholds come from their probabilities, `scored`.
    """
    tp, fp = _count_at_thresholds(stats.rankings[k])
    recall, fpr = tp / tp[-1], fp / fp[-1]
    shown = np.unique(np.searchsorted(recall + fpr, np.linspace(0, 2, POINTS + 1)))
    cuts, lift = None, [_compute_lift(tp, fp, share) for share in LIFT_SHARES]
    if stats.probability_stats is not None:
        ranking = (scored or stats).rankings[k]
        cuts = thresholds_at(ranking, (tp + fp)[shown] / (tp + fp)[-1])
        lift = [
            row.model_copy(update={"threshold": cut})
            for row, cut in zip(lift, thresholds_at(ranking, np.array(LIFT_SHARES)), strict=True)
        ]
    return Curves(
        label=label,
        roc=Roc(
            false_positive_rate=fpr[shown].tolist(),
            true_positive_rate=recall[shown].tolist(),
            thresholds=cuts,
        ),
        precision_recall=PrecisionRecall(
            recall=recall[shown[1:]].tolist(),
            precision=(tp[shown[1:]] / (tp + fp)[shown[1:]]).tolist(),
            thresholds=cuts and cuts[1:],
        ),
        calibration=_compute_calibration_curve(stats, k),
        lift=lift,
    )


def _count_at_thresholds(ranking: Ranking) -> tuple[Floats, Floats]:
    """Return cumulative true and false positives, from the highest threshold to the lowest."""
    tp, fp = ranking.cumulative_counts()
    return tp[::-1], fp[::-1]


def _compute_lift(tp: Floats, fp: Floats, share: float) -> Lift:
    """Compute the lift of the top `share` of rows, interpolating among tied scores."""
    rows = tp + fp
    positives = float(np.interp(share * rows[-1], rows, tp))
    captured = positives / tp[-1]
    return Lift(
        share=share,
        captured=captured,
        precision=positives / (share * rows[-1]),
        lift=captured / share,
    )


def _compute_calibration_curve(stats: PredictionStats, k: int) -> CalibrationCurve | None:
    if (probability_stats := stats.probability_stats) is None:
        return None
    rows, predicted, observed = probability_stats.bins[:, k, probability_stats.bins[0, k] > 0]
    return CalibrationCurve(
        predicted=(predicted / rows).tolist(),
        observed=(observed / rows).tolist(),
        rows=_as_counts(rows, stats).tolist(),
    )
