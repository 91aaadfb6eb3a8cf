"""Totals from which metrics are computed. The totals of separate batches can be added."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.ranking import CAPACITY, Ranking
from app.classifiers.weights import sum_by, weighted
from app.compute.arrays import Floats, Ints
from app.evaluation.schemas import Headline, Metric
from app.pipeline.postprocessing import margins

MIN_PROBABILITY = 1e-15
BINS = 10
RANKED_METRICS = ("roc_auc", "average_precision")


@dataclass(frozen=True)
class ProbabilityStats:
    """Totals for the probability metrics: log loss, Brier score and the calibration curve."""

    log_loss: float
    squared_error: float
    bins: Floats
    """Row counts, summed probabilities and positives, with shape (3, classes, bins)."""

    @classmethod
    def of(cls, probabilities: Floats, y: Ints, weights: Floats | None) -> "ProbabilityStats":
        n_classes, true_cells = probabilities.shape[1], (np.arange(len(y)), y)
        cells = (probabilities * BINS).astype(int).clip(0, BINS - 1) + BINS * np.arange(n_classes)
        sums = [
            np.bincount(counted.ravel(), amounts, BINS * n_classes)
            for counted, amounts in [
                (cells, None if weights is None else weights.repeat(n_classes)),
                (cells, weighted(probabilities.T, weights).T.ravel()),
                (cells[true_cells], weights),
            ]
        ]
        true_probabilities = probabilities[true_cells]
        errors = np.einsum("ij,ij->i", probabilities, probabilities) - 2 * true_probabilities + 1
        return cls(
            float(weighted(-np.log(true_probabilities.clip(MIN_PROBABILITY)), weights).sum()),
            float(weighted(errors, weights).sum()),
            np.reshape(sums, (3, n_classes, BINS)),
        )

    def __add__(self, other: "ProbabilityStats") -> "ProbabilityStats":
        squared_error = self.squared_error + other.squared_error
        return ProbabilityStats(
            self.log_loss + other.log_loss, squared_error, self.bins + other.bins
        )


@dataclass(frozen=True)
class PredictionStats:
    """The confusion matrix, probability totals and score rankings of a set of predictions."""

    confusion: Floats
    """Summed row weights, as are all the other totals."""
    probability_stats: ProbabilityStats | None
    ranked: tuple[Ranking, ...]
    """The one-vs-rest ranking of each class. With two classes, only the second is stored."""
    rows: int
    is_weighted: bool = False
    positive: int | None = None
    """The class whose average precision is reported. None averages over the classes."""
    folds: Sequence["PredictionStats"] = ()

    @classmethod
    def pool(cls, folds: Sequence["PredictionStats"]) -> "PredictionStats":
        return replace(reduce(add, folds), folds=folds)

    @classmethod
    def of(
        cls,
        predictions: Predictions,
        y: Ints,
        weights: Floats | None = None,
        *,
        ranked: bool = True,
        positive: int | None = None,
        capacity: int = CAPACITY,
    ) -> "PredictionStats":
        n_classes, probabilities = predictions.scores.shape[1], predictions.probabilities
        cells = sum_by(y * n_classes + predictions.choices, weights, n_classes**2)
        return cls(
            cells.reshape(n_classes, n_classes),
            None if probabilities is None else ProbabilityStats.of(probabilities, y, weights),
            _rank_scores(predictions, y, weights, capacity) if ranked else (),
            len(y),
            weights is not None,
            positive,
        )

    def __add__(self, other: "PredictionStats") -> "PredictionStats":
        return PredictionStats(
            self.confusion + other.confusion,
            self.probability_stats + other.probability_stats
            if self.probability_stats and other.probability_stats
            else None,
            tuple(map(add, self.ranked, other.ranked)),
            self.rows + other.rows,
            self.is_weighted,
            self.positive,
        )

    @property
    def total(self) -> float:
        return float(self.confusion.sum())

    @cached_property
    def rankings(self) -> tuple[Ranking, ...]:
        """The one-vs-rest ranking of every class."""
        return (self.ranked[0].mirror(), *self.ranked) if len(self.ranked) == 1 else self.ranked

    def auc(self, k: int) -> float | None:
        """Return the ROC AUC of class `k`, averaged over the folds where it is defined.

        Pooling the scores of different fits would also measure how their base rates differ.
        """
        areas = [area for fold in self.folds if (area := fold.auc(k)) is not None]
        return float(np.mean(areas)) if areas else self.rankings[k].auc()

    @cached_property
    def rates(self) -> Floats:
        """Each class's precision, recall and F1; NaN where it is undefined."""
        predicted, true = self.confusion.sum(axis=0), self.confusion.sum(axis=1)
        totals = np.array([predicted, true, (predicted + true) / 2])
        return np.asarray(np.diag(self.confusion) / np.where(totals > 0, totals, np.nan))

    def score(self, metric: Metric) -> float | None:
        if not self.rows:
            return None
        match metric:
            case "accuracy":
                return float(np.trace(self.confusion) / self.total)
            case "balanced_accuracy":
                return float(np.nanmean(self.rates[1]))
            case "macro_f1":
                return float(np.nanmean(self.rates[2]))
            case "roc_auc":
                return _mean_of_defined(map(self.auc, range(len(self.rankings))))
            case "average_precision":
                chosen = (r for k, r in enumerate(self.rankings) if self.positive in (None, k))
                return _mean_of_defined(map(Ranking.average_precision, chosen))
            case "log_loss":
                return (
                    self.probability_stats.log_loss / self.total if self.probability_stats else None
                )

    def positive_rates(self) -> dict[str, float | None]:
        """Return the metrics of the positive class by name. One that is undefined is None."""
        names, k = ("precision", "recall", "f1", "predicted_positive"), self.positive
        if k is None:
            return dict.fromkeys(names)
        rates = [*self.rates[:, k], self.confusion[:, k].sum() / self.total]
        return {
            name: None if np.isnan(rate) else float(rate)
            for name, rate in zip(names, rates, strict=True)
        }

    def headline(self) -> Headline:
        return Headline(
            accuracy=self.score("accuracy"),
            balanced_accuracy=self.score("balanced_accuracy"),
            macro_f1=self.score("macro_f1"),
            roc_auc=self.score("roc_auc"),
            log_loss=self.score("log_loss"),
            average_precision=self.score("average_precision"),
        )


def _mean_of_defined(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def as_loss(metric: Metric, score: float | None) -> float:
    """Convert a score to a loss, so that lower is better. An undefined score is infinite."""
    if score is None:
        return np.inf
    return score if metric == "log_loss" else 1 - score


def ranking_keys(predictions: Predictions) -> Floats:
    """Each class is ranked by log odds, which keeps the bins as fine near 1 as near 0."""
    if (probabilities := predictions.probabilities) is None:
        return margins(predictions.scores)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(probabilities) - np.log1p(-probabilities.clip(0, 1)))


def _rank_scores(
    predictions: Predictions, y: Ints, weights: Floats | None, capacity: int
) -> tuple[Ranking, ...]:
    keys = ranking_keys(predictions)
    n_classes = keys.shape[1]
    capacity = int(np.clip(4 * capacity // n_classes, 1_024, capacity))
    classes = range(n_classes) if n_classes > 2 else [1]
    return tuple(Ranking.of(keys[:, k], y == k, capacity, weights) for k in classes)
