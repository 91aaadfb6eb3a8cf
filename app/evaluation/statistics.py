"""Totals from which metrics are computed. The totals of separate batches can be added."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.ranking import CAPACITY, Ranking
from app.classifiers.weights import sum_by, weighted
from app.compute.arrays import Floats, Ints
from app.evaluation.definitions import (
    LOG_LOSS,
    METRICS,
    RankingMetric,
    ranking_keys,
    squared_errors,
)
from app.evaluation.schemas import Headline
from app.pipeline.costs import Costs

BINS = 10
RANKED_METRICS = [name for name, metric in METRICS.items() if isinstance(metric, RankingMetric)]


@dataclass(frozen=True)
class ProbabilityStats:
    """Totals for the probability metrics: log loss, Brier score and the calibration curve."""

    log_loss: float
    squared_error: float
    bins: Floats
    """Row counts, summed probabilities and positives, with shape (3, classes, bins)."""

    @classmethod
    def of(
        cls, predictions: Predictions, y: Ints, weights: Floats | None
    ) -> "ProbabilityStats | None":
        if (probabilities := predictions.probabilities) is None:
            return None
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
        return cls(
            float(weighted(LOG_LOSS.terms(predictions, y[:, None], None)[:, 0], weights).sum()),
            float(weighted(squared_errors(probabilities, y[:, None])[:, 0], weights).sum()),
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
    """The class whose precision, recall, F1 and average precision are reported."""
    costs: Costs | None = None
    folds: Sequence["PredictionStats"] = ()
    amounts: Mapping[str, "PredictionStats"] = field(default_factory=dict)
    """For each column that costs name, the same totals with each row weighted by its amount."""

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
        n_classes = predictions.scores.shape[1]

        def count(weights: Floats | None) -> "PredictionStats":
            cells = sum_by(y * n_classes + predictions.choices, weights, n_classes**2)
            rankings = _rank_scores(predictions, y, weights, capacity) if ranked else ()
            confusion = cells.reshape(n_classes, n_classes)
            return cls(confusion, None, rankings, len(y), weights is not None, positive)

        return replace(
            count(weights),
            probability_stats=ProbabilityStats.of(predictions, y, weights),
            amounts={name: count(weighted(x, weights)) for name, x in predictions.amounts.items()},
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
            self.costs,
            amounts={
                name: each + other.amounts[name]
                for name, each in self.amounts.items()
                if name in other.amounts
            },
        )

    @property
    def total(self) -> float:
        return float(self.confusion.sum())

    @cached_property
    def rankings(self) -> tuple[Ranking, ...]:
        """The one-vs-rest ranking of every class."""
        return (self.ranked[0].mirror(), *self.ranked) if len(self.ranked) == 1 else self.ranked

    def score(self, metric: str) -> float | None:
        """Return the metric of that name, or None if it is undefined."""
        return METRICS[metric].value(self) if self.rows else None

    def scores(self) -> dict[str, Any]:
        """Return every metric by name."""
        return {name: self.score(name) for name in METRICS}

    def headline(self) -> Headline:
        return Headline(**{name: self.score(name) for name in Headline.model_fields})


def as_loss(metric: str, score: float | None) -> float:
    """Convert a score to a loss, so that lower is better. An undefined score is infinite."""
    if score is None:
        return np.inf
    return score if METRICS[metric].is_loss else 1 - score


def _rank_scores(
    predictions: Predictions, y: Ints, weights: Floats | None, capacity: int
) -> tuple[Ranking, ...]:
    keys = ranking_keys(predictions)
    n_classes = keys.shape[1]
    capacity = int(np.clip(4 * capacity // n_classes, 1_024, capacity))
    classes = range(n_classes) if n_classes > 2 else [1]
    return tuple(Ranking.of(keys[:, k], y == k, capacity, weights) for k in classes)
