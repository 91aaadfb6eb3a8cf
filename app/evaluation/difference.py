"""The difference of a metric between two versions on the same rows, and its interval.

Each metric is written as a weighted mean of one term for each row: the row's loss or, for a metric
that is no such mean, its value plus the row's influence (the delta method; for ROC AUC, DeLong's
placements). The two versions' terms are subtracted row by row and summed by independent unit: a
row, a group or a period. The interval is Student's, with the jackknife's standard error over units.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.weights import or_ones
from app.compute.arrays import Floats, Ints
from app.compute.partitions import Partitions
from app.evaluation.definitions import METRICS, RowMean
from app.evaluation.statistics import RANKED_METRICS, PredictionStats, as_loss
from app.evaluation.verdict import ComparedMetric, Difference
from app.pipeline.costs import Costs

TAIL = 0.025
DEFAULT_MARGIN = 0.02
"""As a share of the first version's loss, or of what its score falls short of 1."""
MIN_ROWS = 30
MIN_UNITS = 5
MAX_PERIODS = 20
BUCKETS = 1 << 16
"""Units are summed in this many buckets. Units that share one form a larger, independent unit."""


@dataclass(frozen=True)
class PairedRows:
    """Both versions' predictions for the same labelled rows, with the classes in one order."""

    first: Predictions
    second: Predictions
    y: Ints
    weights: Floats
    units: Ints
    """Each row's position in the table, or a hash of its group or, among copies, of itself."""
    times: Floats | None = None


@dataclass(frozen=True)
class _Summary:
    """What the rows' terms and periods depend on, where they depend on other rows."""

    first: PredictionStats
    second: PredictionStats
    times: Floats
    """Evenly spaced quantiles of each chunk's times."""

    @classmethod
    def of(cls, metric: ComparedMetric, positive: int | None, pairs: PairedRows) -> "_Summary":
        ranked = metric in RANKED_METRICS
        first, second = (
            PredictionStats.of(each, pairs.y, pairs.weights, ranked=ranked, positive=positive)
            for each in (pairs.first, pairs.second)
        )
        times = np.zeros(0) if pairs.times is None else np.sort(pairs.times)
        return cls(first, second, times[:: 1 + len(times) // 1_000].copy())

    def __add__(self, other: "_Summary") -> "_Summary":
        times = np.append(self.times, other.times)
        return _Summary(self.first + other.first, self.second + other.second, times)

    def period_starts(self) -> Floats:
        """Cut the times into about ∛n periods. Equal times stay together."""
        if not len(self.times):
            return self.times
        periods = int(np.clip(np.cbrt(self.first.rows), MIN_UNITS + 1, MAX_PERIODS))
        return np.sort(self.times)[len(self.times) * np.arange(1, periods) // periods]


@dataclass(frozen=True)
class _Sums:
    units: Floats
    """The weighted differences and the weights, with shape (2, buckets)."""
    periods: Floats
    """The same by period."""
    rows: int
    classes: frozenset[int]
    """Those that some row has."""
    first: float
    """The first version's weighted terms."""
    variance_bound: float
    """An upper bound on the variance: each row contributes the largest squared difference that any
    label could give it."""
    population: float
    """How many rows these stand for, if the classes were sampled."""

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(
            self.units + other.units,
            self.periods + other.periods,
            self.rows + other.rows,
            self.classes | other.classes,
            self.first + other.first,
            self.variance_bound + other.variance_bound,
            self.population + other.population,
        )


@dataclass(frozen=True)
class PairedTest:
    metric: ComparedMetric
    margin: float | None = None
    costs: Costs | None = None
    """Both versions' errors are priced by this one matrix."""
    ordered: bool = False
    """Whether the pairs have times."""
    candidates: int = 1
    """Among how many the second version was chosen on these same rows."""
    positive: int | None = None
    enough: float | None = None
    """A score that is all that was asked for. The margin grows by what the first has above it."""
    class_weights: Floats | None = None
    """If the classes were sampled, how many rows one of each class stands for."""

    def run(self, pairs: Partitions[PairedRows]) -> Difference | None:
        """None with too few rows or groups, or with one class, on which any bias to it wins."""
        summary, metric = None, METRICS[self.metric]
        if self.ordered or not isinstance(metric, RowMean):
            summary = pairs.map_reduce(partial(_Summary.of, self.metric, self.positive))
            if np.count_nonzero(summary.first.confusion.sum(axis=1)) < 2:
                return None
        sums = pairs.map_reduce(partial(self._sum, summary))
        units = np.count_nonzero(sums.units[1])
        if sums.rows < MIN_ROWS or units < MIN_UNITS or len(sums.classes) < 2:
            return None
        difference, weight = sums.units.sum(axis=1)
        value, first = difference / weight, sums.first / weight
        # The winner of several is flattered, so its side of the interval is Bonferroni's.
        tails = np.array([TAIL / self.candidates, TAIL])[:: -1 if metric.is_loss else 1]
        below, above = np.max(
            [
                _half_widths(each, sums, tails)
                for each in (sums.units, sums.periods)
                if np.count_nonzero(each[1]) >= MIN_UNITS
            ],
            axis=0,
        )
        loss = max(0.0, as_loss(self.metric, first))
        surplus = 0 if self.enough is None else max(0.0, first - self.enough)
        return Difference(
            metric=self.metric,
            value=value,
            low=value - below,
            high=value + above,
            rows=sums.rows,
            margin=DEFAULT_MARGIN * loss + surplus if self.margin is None else self.margin,
        )

    def _sum(self, summary: _Summary | None, pairs: PairedRows) -> _Sums:
        metric = METRICS[self.metric]
        if isinstance(metric, RowMean):
            labels = np.arange(pairs.first.scores.shape[1])[None]
            tables = [
                metric.terms(each, labels, self.costs) for each in (pairs.first, pairs.second)
            ]
            first, second = (table[np.arange(len(pairs.y)), pairs.y] for table in tables)
            moves = np.abs(tables[1] - tables[0])
        else:
            assert summary is not None
            first = self._linearize(summary.first, pairs.first, pairs.y)
            second = self._linearize(summary.second, pairs.second, pairs.y)
        if not metric.needs_probabilities:
            # Versions that happen to agree on these rows may still disagree on the next.
            differ = (pairs.first.scores != pairs.second.scores).any(axis=1)
            differ |= pairs.first.choices != pairs.second.choices
            moves = differ[:, None] * self._largest_moves(summary, pairs)
        class_weights = or_ones(self.class_weights, pairs.first.scores.shape[1])
        largest = (moves * class_weights).max(axis=1)
        both = pairs.weights * (second - first), pairs.weights
        periods = np.zeros_like(pairs.y)
        if summary is not None and pairs.times is not None:
            periods = np.searchsorted(summary.period_starts(), pairs.times, side="right")
        return _Sums(
            np.array([np.bincount(pairs.units % BUCKETS, each, BUCKETS) for each in both]),
            np.array([np.bincount(periods, each, MAX_PERIODS) for each in both]),
            len(pairs.y),
            frozenset(np.unique(pairs.y).tolist()),
            float(pairs.weights @ first),
            float(largest @ largest),
            float(class_weights[pairs.y].sum()),
        )

    def _linearize(self, stats: PredictionStats, predictions: Predictions, y: Ints) -> Floats:
        """Each row's term: the metric's value, plus the row's influence on it."""
        parts = METRICS[self.metric].influences(stats, predictions, y)
        return np.asarray(
            np.mean([part.values for part in parts], axis=0) + stats.score(self.metric)
        )

    def _largest_moves(self, summary: _Summary | None, pairs: PairedRows) -> Floats:
        """About how far a row's term can move, under each label. A rare class counts for more."""
        if self.metric == "mean_cost":
            assert self.costs is not None
            return self.costs.at_stake(pairs.first.amounts)
        if self.metric == "accuracy" or summary is None:
            return np.ones(1)
        sizes = summary.first.confusion.sum(axis=1)
        return np.asarray(sizes[sizes > 0].mean() / np.where(sizes > 0, sizes, np.inf))


def _half_widths(units: Floats, sums: _Sums, tails: Floats) -> Floats:
    """As in Agresti and Coull's interval, the variance counts four more typical rows.

    Otherwise a version that is rarely but badly wrong would win whenever a sample missed that.
    """
    from scipy.special import stdtrit

    differences, weights = units[:, units[1] > 0]
    n, total = len(weights), weights.sum()
    shifts = (differences - weights * differences.sum() / total) / (total - weights)
    typical = sums.variance_bound / sums.rows / sums.population**2
    variance = (n - 1) / n * (shifts @ shifts) + 4 * typical
    return np.asarray(stdtrit(n - 1, 1 - tails) * np.sqrt(variance))
