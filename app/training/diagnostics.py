"""Statistics of each feature alone, and warnings about leakage and weak models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from app.compute.arrays import Floats, Ints, row_slices
from app.core.notices import Notice
from app.core.values import quoted
from app.evaluation.schemas import Metrics
from app.pipeline.drift import DriftReference, FeatureBins, bin_starts
from app.pipeline.schema import Schema
from app.training.data.training_data import Examples, TrainingData

ROWS = 5_000
MIN_DISTINCT = 20
COMPOUND = ("text", "vector")

LEAKAGE_THRESHOLD = 0.95
MIN_BASELINE_ERRORS = 10
MAX_LEAKS = 5


@dataclass(frozen=True)
class UnivariateStats:
    alone: Floats
    """The share of the baseline's errors that each feature avoids alone. NaN without one value."""
    data: TrainingData
    sample: Examples

    @classmethod
    def of(cls, data: TrainingData) -> Self:
        schema, n_classes, sample = data.schema, len(data.classes), data.whole.subsample(ROWS)
        unique = sample[_find_unique_rows(sample, schema)]
        columns = np.nan_to_num(unique.batch.values.T, nan=1e300)
        chunks = row_slices(len(columns), len(unique) * n_classes, 1 << 16)
        errors = np.concatenate(
            [_count_univariate_errors(columns[chunk], unique.y, n_classes) for chunk in chunks]
        )
        scores = (1 - errors / max(1, len(unique) - np.bincount(unique.y).max())).clip(0)
        is_scored = [each.is_predictor and each.type not in COMPOUND for each in schema.features]
        return cls(np.where(is_scored, scores, np.nan), data, unique)

    @cached_property
    def association(self) -> Floats:
        """Each feature's association with the label, for ranking only. Infinite for a text or a
        vector."""
        schema, n_classes = self.data.schema, len(self.data.classes)
        is_compound = [feature.type in COMPOUND for feature in schema.features]
        return np.where(is_compound, np.inf, _compute_association(self.sample, schema, n_classes))


def _find_unique_rows(sample: Examples, schema: Schema) -> Ints:
    """Return the index of the first occurrence of each distinct row.

    Duplicates are dropped only if at least two features have mostly distinct values. Coarser
    features produce equal rows by chance, so all rows are then kept.
    """
    values = np.nan_to_num(sample.batch.values[:, [f.used for f in schema.features]], nan=1e300)
    keys = np.ascontiguousarray(values).view(f"V{8 * values.shape[1]}")
    firsts = np.sort(np.unique(keys, return_index=True)[1])
    distinct = 1 + np.count_nonzero(np.diff(np.sort(values[firsts], axis=0), axis=0), axis=0)
    n_continuous = np.count_nonzero(distinct >= max(MIN_DISTINCT, len(firsts) / 2))
    return firsts if n_continuous > 1 else np.arange(len(sample))


def _compute_association(sample: Examples, schema: Schema, n_classes: int) -> Floats:
    """Return Pearson's χ² of class against decile or level, as a z-score under independence."""
    starts = bin_starts(schema)
    bins = FeatureBins(schema, DriftReference.of(schema, sample.batch).edges)
    sizes = bins.count(sample.batch.values)
    shares = np.bincount(sample.y) / len(sample)
    terms = -sizes
    for k in np.flatnonzero(shares):
        observed = bins.count(sample.batch.values[sample.y == k])
        terms += observed**2 / (np.maximum(sizes, 1) * shares[k])
    dof = (np.add.reduceat(np.sign(sizes), starts[:-1]) - 1).clip(1) * (n_classes - 1)
    return np.asarray((np.add.reduceat(terms, starts[:-1]) - dof) / np.sqrt(2 * dof))


def _count_univariate_errors(columns: Floats, y: Ints, n_classes: int) -> Floats:
    """Count each feature's leave-one-out errors as a predictor on its own.

    A row gets the majority class of the other rows with the same value. If there are none, its two
    neighbours on each side vote. `columns` is features by rows.
    """
    order = np.argsort(columns, axis=1)
    values = np.take_along_axis(columns, order, axis=1)
    steps = np.diff(values, axis=1, prepend=values[:, :1])
    levels = (steps > 0).cumsum(axis=1) + len(y) * np.arange(len(columns))[:, None]
    one_hot = y[order][:, :, None] == np.arange(n_classes)
    counts = np.bincount((levels * n_classes + y[order]).ravel(), minlength=one_hot.size)
    votes = (counts.reshape(-1, n_classes)[levels] - one_hot).astype(float)
    padded = np.pad(one_hot, [(0, 0), (2, 2), (0, 0)])
    below, above = (
        padded[:, a : a + len(y)] * 1.0 + padded[:, a + 1 : a + 1 + len(y)] for a in (0, 3)
    )
    below_weight = np.where(steps < np.roll(steps, -1, axis=1), 1.1, 0.9)[:, :, None]
    votes = np.where(votes.any(axis=2, keepdims=True), votes, below_weight * below + above)
    winners = (votes + np.bincount(y, minlength=n_classes) / (100 * len(y))).argmax(axis=2)
    return np.asarray((winners != y[order]).sum(axis=1), np.float64)


def model_warnings(
    data: TrainingData, univariate: UnivariateStats, metrics: Metrics | None
) -> list[Notice]:
    notices = _warn_of_leakage(data, univariate.alone)
    return notices if metrics is None else notices + _warn_if_near_baseline(metrics)


def _warn_of_leakage(data: TrainingData, univariate_scores: Floats) -> list[Notice]:
    counts = data.whole.counts
    if counts.sum() - counts.max() < MIN_BASELINE_ERRORS:
        return []
    suspects = [
        data.schema.names[index] for index in np.flatnonzero(univariate_scores >= LEAKAGE_THRESHOLD)
    ]
    advice = (
        "alone predicts the label almost perfectly. If it is known only after the label, that "
        "is leakage: name it in `exclude`."
    )
    return [
        Notice(code="possible_leakage", message=f"{quoted(name)} {advice}", feature=name)
        for name in suspects[:MAX_LEAKS]
    ]


def _warn_if_near_baseline(metrics: Metrics) -> list[Notice]:
    """Warn unless the model clearly ranks rows better than chance.

    Accuracy would not do: a good model of a rare class seldom beats always answering "no". It is
    used only where no fold holds two classes to rank.
    """
    name, words, base = "roc_auc", "ROC AUC", 0.5
    if metrics.roc_auc is None:
        name, words, base = "accuracy", "accuracy", metrics.baseline.accuracy
    score, interval = getattr(metrics, name), (metrics.intervals or {}).get(name)
    if score is None or (score if interval is None else interval.low) > base:
        return []
    message = (
        f"The model's {words}, {score:.2f}, does not clearly beat the baseline: always answering "
        f"{quoted(metrics.baseline.label)} scores {base:.2f}. It may have learnt nothing."
    )
    return [Notice(code="no_better_than_baseline", message=message)]
