"""Every metric, defined once: its value from the totals, and each row's influence on it.

A row's influence is the metric's derivative by that row's weight, times the total weight. To first
order, the metric's sampling error is the weighted mean of the influences. The confidence intervals
and the paired comparison both rest on that.

To add a metric, write its line in `METRICS` and its field in `schemas.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.ranking import Ranking
from app.compute.arrays import Flags, Floats, Ints
from app.pipeline.costs import Costs
from app.pipeline.postprocessing import margins

if TYPE_CHECKING:
    from app.evaluation.statistics import PredictionStats

MIN_PROBABILITY = 1e-15


class Influence(NamedTuple):
    values: Floats
    """One for each row."""
    bases: Sequence[Flags | Floats]
    """Each row's part in each of the metric's denominators."""


@dataclass(frozen=True)
class Definition(ABC):
    title: str
    """The name within a sentence."""
    is_loss: bool = field(default=False, kw_only=True)
    """Whether less is better."""
    needs_probabilities: bool = field(default=False, kw_only=True)

    @abstractmethod
    def value(self, stats: "PredictionStats") -> float | None:
        """None where the metric is undefined."""

    @abstractmethod
    def influences(
        self, stats: "PredictionStats", predictions: Predictions, y: Ints
    ) -> Iterator[Influence]:
        """For some of the rows of `stats`. A mean over classes yields one for each class."""


@dataclass(frozen=True)
class RowMean(Definition):
    """The weighted mean of one term for each row."""

    terms: Callable[[Predictions, Ints, Costs | None], Floats]
    """Given the predictions, labels and costs. The labels and the terms are rows by any number."""
    total: Callable[["PredictionStats"], float | None]

    def value(self, stats: "PredictionStats") -> float | None:
        return None if (total := self.total(stats)) is None else float(total / stats.total)

    def influences(
        self, stats: "PredictionStats", predictions: Predictions, y: Ints
    ) -> Iterator[Influence]:
        if (value := self.value(stats)) is not None:
            terms = self.terms(predictions, y[:, None], stats.costs)[:, 0]
            yield Influence(terms - value, [np.ones(len(y))])


@dataclass(frozen=True)
class ClassRate(Definition):
    """A class's rate, of the positive class or as the mean over the classes that have one.

    Both sides of the fraction are sums of the class's hits, true rows, predicted rows and all rows.
    """

    fraction: Callable[[Floats, Floats, Floats, Floats], tuple[Floats, Floats]]
    macro: bool = False

    def by_class(self, confusion: Floats) -> Floats:
        """NaN where it is undefined. `confusion` may be a stack of matrices."""
        above, below = self._of_confusion(confusion)
        return np.asarray(above / np.where(below > 0, below, np.nan))

    def listed(self, confusion: Floats) -> Any:
        """`by_class` as lists, with None where it is undefined."""
        rates = self.by_class(confusion)
        return np.where(np.isnan(rates), np.array(None), rates).tolist()

    def _of_confusion(self, confusion: Floats) -> tuple[Floats, Floats]:
        hits, true = confusion.diagonal(axis1=-2, axis2=-1), confusion.sum(axis=-1)
        everyone = true.sum(axis=-1, keepdims=True) * np.ones_like(true)
        return self.fraction(hits, true, confusion.sum(axis=-2), everyone)

    def _classes(self, stats: "PredictionStats", rates: Floats) -> list[int]:
        if self.macro:
            return np.flatnonzero(~np.isnan(rates)).tolist()
        return [] if stats.positive is None else [stats.positive]

    def value(self, stats: "PredictionStats") -> float | None:
        rates = self.by_class(stats.confusion)
        return _mean_of_defined(rates[self._classes(stats, rates)].tolist())

    def influences(
        self, stats: "PredictionStats", predictions: Predictions, y: Ints
    ) -> Iterator[Influence]:
        rates, (_, totals) = self.by_class(stats.confusion), self._of_confusion(stats.confusion)
        for k in self._classes(stats, rates):
            true, predicted = 1.0 * (y == k), 1.0 * (predictions.choices == k)
            above, below = self.fraction(true * predicted, true, predicted, np.ones(len(y)))
            share = totals[k] / stats.total
            yield Influence((above - rates[k] * below) / share if share else 0 * above, [below])


@dataclass(frozen=True)
class RankingMetric(Definition):
    """A figure of each class's ranking against the rest, averaged over the classes."""

    of_ranking: Callable[[Ranking], float | None]
    gradients: Callable[[Ranking], tuple[Floats, Floats]]
    """The figure's derivatives by each bin's weight of positives, and of negatives."""
    macro: bool = False
    """Whether to take every class even if one is the positive class."""
    by_fold: bool = False
    """Whether to average the folds. Pooled scores also measure how the fits' base rates differ."""

    def of_class(self, stats: "PredictionStats", k: int) -> float | None:
        folds = [self.of_class(fold, k) for fold in stats.folds if self.by_fold]
        mean = _mean_of_defined(folds)
        return self.of_ranking(stats.rankings[k]) if mean is None else mean

    def _classes(self, stats: "PredictionStats") -> list[int]:
        return [k for k in range(len(stats.rankings)) if self.macro or stats.positive in (None, k)]

    def value(self, stats: "PredictionStats") -> float | None:
        return _mean_of_defined([self.of_class(stats, k) for k in self._classes(stats)])

    def influences(
        self, stats: "PredictionStats", predictions: Predictions, y: Ints
    ) -> Iterator[Influence]:
        keys = ranking_keys(predictions)
        for k in self._classes(stats):
            ranking, hit = stats.rankings[k], y == k
            if ranking.positives.any() and ranking.negatives.any():
                bins, (as_hit, as_miss) = ranking.find(keys[:, k]), self.gradients(ranking)
                values = np.where(hit, as_hit[bins], as_miss[bins])
                yield Influence(values * stats.total, [hit, ~hit])


def ranking_keys(predictions: Predictions) -> Floats:
    """Each class is ranked by log odds, which keeps the bins as fine near 1 as near 0."""
    if (probabilities := predictions.probabilities) is None:
        return margins(predictions.scores)
    with np.errstate(divide="ignore"):
        keys = np.log(probabilities) - np.log1p(-probabilities.clip(0, 1))
    if keys.shape[1] == 2:  # The first class's ranking is the mirror of the second's, to the bit.
        keys[:, 0] = -keys[:, 1]
    return np.asarray(keys)


def _mean_of_defined(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None and not np.isnan(value)]
    return float(np.mean(defined)) if defined else None


def _hits(predictions: Predictions, labels: Ints, costs: Costs | None) -> Floats:
    return np.asarray(predictions.choices[:, None] == labels, float)


def _costs(predictions: Predictions, labels: Ints, costs: Costs | None) -> Floats:
    assert costs is not None
    return costs.incurred(labels, predictions.choices, predictions.amounts)


def _total_cost(stats: "PredictionStats") -> float | None:
    sums = {name: each.confusion for name, each in stats.amounts.items()}
    return None if stats.costs is None else float(stats.costs.total(stats.confusion, sums))


def _log_losses(predictions: Predictions, labels: Ints, costs: Costs | None) -> Floats:
    p = predictions.probabilities
    assert p is not None
    return np.asarray(-np.log(np.take_along_axis(p, labels, axis=1).clip(MIN_PROBABILITY)))


def squared_errors(p: Floats, labels: Ints) -> Floats:
    """The squared distance of each row's probabilities from each label's indicator."""
    lengths = np.einsum("ij,ij->i", p, p)[:, None]
    return np.asarray(lengths - 2 * np.take_along_axis(p, labels, axis=1) + 1)


def _brier_divisor(n_classes: int) -> int:
    """With two classes the score is halved, by convention."""
    return 2 if n_classes == 2 else 1


def _brier_terms(predictions: Predictions, labels: Ints, costs: Costs | None) -> Floats:
    p = predictions.probabilities
    assert p is not None
    return squared_errors(p, labels) / _brier_divisor(p.shape[1])


def _brier_total(stats: "PredictionStats") -> float | None:
    if stats.probability_stats is None:
        return None
    return max(0.0, stats.probability_stats.squared_error) / _brier_divisor(len(stats.confusion))


ACCURACY = RowMean("accuracy", _hits, lambda stats: np.trace(stats.confusion))
LOG_LOSS = RowMean(
    "log loss",
    _log_losses,
    lambda stats: stats.probability_stats.log_loss if stats.probability_stats else None,
    is_loss=True,
    needs_probabilities=True,
)
PRECISION = ClassRate("precision", lambda hits, true, predicted, rows: (hits, predicted))
RECALL = ClassRate("recall", lambda hits, true, predicted, rows: (hits, true))
F1 = ClassRate("F1", lambda hits, true, predicted, rows: (hits, (true + predicted) / 2))
ROC_AUC = RankingMetric("ROC AUC", Ranking.auc, Ranking.auc_gradients, macro=True, by_fold=True)
AVERAGE_PRECISION = RankingMetric(
    "average precision", Ranking.average_precision, Ranking.average_precision_gradients
)

METRICS: dict[str, Definition] = {
    "accuracy": ACCURACY,
    "balanced_accuracy": ClassRate("balanced accuracy", RECALL.fraction, macro=True),
    "macro_f1": ClassRate("macro F1", F1.fraction, macro=True),
    "log_loss": LOG_LOSS,
    "brier": RowMean(
        "the Brier score", _brier_terms, _brier_total, is_loss=True, needs_probabilities=True
    ),
    "roc_auc": ROC_AUC,
    "average_precision": AVERAGE_PRECISION,
    "precision": PRECISION,
    "recall": RECALL,
    "f1": F1,
    "predicted_positive": ClassRate(
        "the share predicted positive", lambda hits, true, predicted, rows: (predicted, rows)
    ),
    "mean_cost": RowMean("mean cost", _costs, _total_cost, is_loss=True),
}
"""By the name of the field that reports each."""
