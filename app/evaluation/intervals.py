"""95% confidence intervals of the metrics, from each row's influence on them.

To first order a metric's error is Σᵢ uᵢ, where uᵢ is row i's weight times the metric's derivative
by that weight. The variance is Σ uᵢ², with the rows of a group summed first. For ROC AUC this is
DeLong's variance. A metric between 0 and 1 gets Wilson's interval at the number of rows that would
give a proportion this variance. Log loss gets a normal interval on the log scale.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from app.classifiers.sample import hash_uniform
from app.classifiers.weights import or_ones
from app.compute.arrays import Flags, Floats, Ints
from app.evaluation.schemas import Interval
from app.evaluation.scored_rows import ScoredRows
from app.evaluation.statistics import MIN_PROBABILITY, ranking_keys

MAX_CELLS = 200_000
NO_VARIANCE = 1e-24


class Uncertainty(NamedTuple):
    """How well one metric is known."""

    variance: float
    rows: float
    """The independent rows that it rests on. They set the width if the variance is 0."""
    quantile: float
    is_padded: bool = False
    """Whether the variance allows for unseen errors. Near 0 or 1 it then implies too few rows."""

    def around_share(self, value: float) -> Interval:
        spread = value * (1 - value)
        n = spread / self.variance if min(spread, self.variance) > NO_VARIANCE else self.rows
        n = max(n, self.rows) if self.is_padded else n
        shrink = self.quantile**2 / n
        centre, half = value + shrink / 2, np.sqrt(shrink * (max(0, spread) + shrink / 4))
        low, high = np.clip(np.array([centre - half, centre + half]) / (1 + shrink), 0, 1).tolist()
        return Interval(low=min(low, value), high=max(high, value))

    def around_loss(self, value: float) -> Interval:
        factor = np.exp(min(30, self.quantile * np.sqrt(self.variance) / value)) if value > 0 else 1
        return Interval(low=value / factor, high=value * factor)


class _Influence(NamedTuple):
    values: Floats
    rows: float
    unseen: float = 0
    """A variance to allow for errors that so few rows happen not to show."""


def measure_uncertainty(
    rows: ScoredRows, total: int, positive: int | None
) -> dict[str, Uncertainty]:
    """By metric, for the `total` rows of which `rows` is a random sample."""
    if rows.predictions.scores.size > MAX_CELLS:
        share = MAX_CELLS / rows.predictions.scores.size
        rows = rows[hash_uniform(np.arange(len(rows.y)) + (1 << 62)) < share]
    groups = None if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
    units = len(rows.y) if groups is None else int(groups.max(initial=-1)) + 1
    if units < (1 if groups is None else 2):
        return {}
    quantile = NormalDist().inv_cdf(0.975)
    if groups is not None:
        from scipy.special import stdtrit

        quantile = float(stdtrit(units - 1, 0.975))
    sampled, found = len(rows.y) / total, {}
    for name, (values, support, unseen) in _Influences(rows, positive).by_metric():
        alone = float(values @ values)
        variance = sampled * alone
        if groups is not None:
            together = float(np.square(np.bincount(groups, values)).sum()) * units / (units - 1)
            variance = max(variance, variance + together - alone)
        independent = support / sampled if groups is None else min(support, units)
        found[name] = Uncertainty(variance + sampled * unseen, independent, quantile, unseen > 0)
    return found


def intervals(
    values: Mapping[str, object], known: Mapping[str, Uncertainty]
) -> dict[str, Interval]:
    """Return an interval around each of the metrics in `values` that is defined.

    Log loss has none if every row's loss is the same, since nothing then shows how much it varies.
    """
    return {
        name: (each.around_loss if name == "log_loss" else each.around_share)(value)
        for name, each in known.items()
        if isinstance(value := values.get(name), float)
        and (name != "log_loss" or each.variance > NO_VARIANCE)
    }


@dataclass(frozen=True)
class _Influences:
    rows: ScoredRows
    positive: int | None

    @cached_property
    def _weights(self) -> Floats:
        return or_ones(self.rows.weights, len(self.rows.y))

    def by_metric(self) -> Iterator[tuple[str, _Influence]]:
        y, said, positive = self.rows.y, self.rows.predictions.choices, self.positive
        everyone, true = np.ones(len(y)), np.unique(y).tolist()
        yield "accuracy", self._ratio(y == said, everyone)
        yield "balanced_accuracy", _mean([self._recall(k) for k in true])
        yield "macro_f1", _mean([self._f1(k) for k in np.union1d(y, said).tolist()])
        if (probabilities := self.rows.predictions.probabilities) is not None:
            right = probabilities[np.arange(len(y)), y]
            errors = np.square(probabilities).sum(axis=1) - 2 * right + 1
            yield "log_loss", self._ratio(-np.log(right.clip(MIN_PROBABILITY)), everyone)
            if probabilities.shape[1] == 2:
                yield "brier", self._ratio(errors / 2, everyone)
        if len(true) > 1:
            keys = ranking_keys(self.rows.predictions)
            areas = {k: self._areas(keys[:, k], y == k) for k in true}
            yield "roc_auc", _mean([auc for auc, _ in areas.values()])
            chosen = [precision for k, (_, precision) in areas.items() if positive in (None, k)]
            yield "average_precision", _mean(chosen)
        if positive is not None:
            yield "precision", self._ratio(self._hits(positive), said == positive)
            yield "recall", self._recall(positive)
            yield "f1", self._f1(positive)
            yield "predicted_positive", self._ratio(said == positive, everyone)

    def _hits(self, k: int) -> Flags:
        return np.asarray((self.rows.y == k) & (self.rows.predictions.choices == k))

    def _recall(self, k: int) -> _Influence:
        return self._ratio(self._hits(k), self.rows.y == k)

    def _f1(self, k: int) -> _Influence:
        involved = (self.rows.y == k) / 2 + (self.rows.predictions.choices == k) / 2
        return self._ratio(self._hits(k), involved)

    def _ratio(self, above: Floats | Flags, below: Floats | Flags) -> _Influence:
        """The influence on Σ wᵢ aboveᵢ / Σ wᵢ belowᵢ."""
        weights = self._weights
        if not (total := weights @ below):
            return _Influence(np.zeros(len(weights)), 1)
        values = weights * (above - below * (weights @ above / total)) / total
        return _Influence(values, self._count(below))

    def _count(self, shares: Floats | Flags) -> float:
        """Kish's effective number of rows."""
        return float((self._weights @ shares) ** 2 / (self._weights**2 @ shares))

    def _areas(self, scores: Floats, hit: Flags) -> tuple[_Influence, _Influence]:
        """The influences on the ROC AUC and the average precision of one class against the rest."""
        weights, bins = self._weights, _bins(scores)
        positives, negatives = (np.bincount(bins, weights * each) for each in (hit, ~hit))
        p, n = positives.sum(), negatives.sum()
        tp, predicted = (each[::-1].cumsum()[::-1] for each in (positives, positives + negatives))
        beaten, beating = (negatives.cumsum() - negatives / 2) / n, (tp - positives / 2) / p
        auc = positives @ beaten / p
        on_auc = np.where(hit, (beaten[bins] - auc) / p, (beating[bins] - auc) / n)
        # A row also counts in the precision at every threshold below its own score.
        precision, reach = tp / predicted, positives / predicted
        as_hit = precision - positives @ precision / p + reach.cumsum()
        on_precision = (hit * as_hit[bins] - (reach * precision).cumsum()[bins]) / p
        fewer = min(self._count(hit), self._count(~hit))
        return _Influence(weights * on_auc, fewer), _Influence(weights * on_precision, fewer)


def _bins(scores: Floats) -> Ints:
    return np.unique(scores, return_inverse=True)[1]


def _mean(parts: list[_Influence]) -> _Influence:
    """A class without variance is given that of Agresti and Coull: two more rows on each side."""
    if len(parts) == 1:
        return parts[0]
    flat = [part.rows + 4 for part in parts if np.abs(part.values).max() < 1e-15]
    unseen = sum(2 * (n - 2) / n**3 for n in flat) / len(parts) ** 2
    values = np.mean([part.values for part in parts], axis=0)
    return _Influence(values, min(part.rows for part in parts), unseen)
