"""95% confidence intervals of the metrics, from each row's influence on them.

To first order a metric's error is Σᵢ uᵢ, where uᵢ is row i's weight times the metric's derivative
by that weight. The variance is Σ uᵢ², with the rows of a group summed first. For ROC AUC this is
DeLong's variance. A metric between 0 and 1 gets Wilson's interval at the number of rows that would
give a proportion this variance. Log loss and mean cost get a normal interval on the log scale.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from app.classifiers.sample import hash_uniform
from app.classifiers.weights import or_ones
from app.compute.arrays import Flags, Floats
from app.evaluation.definitions import METRICS
from app.evaluation.schemas import Interval
from app.evaluation.scored_rows import ScoredRows
from app.pipeline.costs import Costs

MAX_CELLS = 200_000
NO_VARIANCE = 1e-24
UNBOUNDED = ("log_loss", "mean_cost")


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
    """Each row's uᵢ."""
    rows: float
    unseen: float = 0
    """A variance to allow for errors that so few rows happen not to show."""


def measure_uncertainty(
    rows: ScoredRows, total: int, positive: int | None, costs: Costs | None = None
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
    for name, (values, support, unseen) in _influences(rows, positive, costs):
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

    A loss has none if every row's is the same, since nothing then shows how much it varies.
    """
    return {
        name: (each.around_loss if name in UNBOUNDED else each.around_share)(value)
        for name, each in known.items()
        if isinstance(value := values.get(name), float)
        and (name not in UNBOUNDED or (each.variance > NO_VARIANCE and value > 0))
    }


def _influences(
    rows: ScoredRows, positive: int | None, costs: Costs | None
) -> Iterator[tuple[str, _Influence]]:
    stats, weights = replace(rows.stats(positive), costs=costs), or_ones(rows.weights, len(rows.y))
    for name, metric in METRICS.items():
        if name == "brier" and len(stats.confusion) > 2:  # It is then no share: it can reach 2.
            continue
        parts = [
            _Influence(weights * values / stats.total, min(_count(weights, b) for b in bases))
            for values, bases in metric.influences(stats, rows.predictions, rows.y)
        ]
        if parts:
            yield name, _mean(parts)


def _count(weights: Floats, shares: Floats | Flags) -> float:
    """Kish's effective number of rows, or 1 if there are none."""
    return float(total**2 / (weights**2 @ shares)) if (total := weights @ shares) else 1


def _mean(parts: list[_Influence]) -> _Influence:
    """A class without variance is given that of Agresti and Coull: two more rows on each side."""
    if len(parts) == 1:
        return parts[0]
    flat = [part.rows + 4 for part in parts if np.abs(part.values).max() < 1e-15]
    unseen = sum(2 * (n - 2) / n**3 for n in flat) / len(parts) ** 2
    values = np.mean([part.values for part in parts], axis=0)
    return _Influence(values, min(part.rows for part in parts), unseen)
