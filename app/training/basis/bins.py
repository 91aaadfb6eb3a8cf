"""Choose bins that follow the shapes of a smooth additive fit.

Cutting where the raw rates jump would follow the noise. The pilot's shapes are shrunk, and allow
for the other features. Each is approximated by a few flat pieces, by dynamic programming.
"""

import math
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

import numpy as np

from app.classifiers.weights import quantiles
from app.compute.arrays import Floats, Ints
from app.pipeline.schema import Feature
from app.pipeline.terms.bins import Bins
from app.training.basis.ramps import score_steps

CANDIDATES = 40
MIN_ROWS, MIN_SHARE, MIN_LEVEL_SHARE = 20, 0.05, 0.01
"""A bin holds this many rows, and this share. Less will do for a level, or for a number that has
no more values than bins."""
BIN_COST = 0.03
"""A further bin must be worth this much log likelihood. It is small, as the shapes are shrunk."""


@dataclass(frozen=True)
class BinSearch:
    count: int
    weights: Floats
    """Of the sampled rows."""
    table_rows: int
    curvature: float
    """The mean second derivative of a row's loss."""

    def cut_number(self, cells: Floats, effects: Floats, sign: float) -> Floats:
        """Return the ascending cut points. `effects` is rows by weight vectors, and rises with
        `sign` times the number where that is not 0."""
        if len(values := np.unique(cells[known := ~np.isnan(cells)])) < 2:
            return np.zeros(0)
        share = MIN_SHARE if len(values) > self.count else MIN_LEVEL_SHARE
        cuts = _list_round_cuts(cells[known], values, self.weights[known])
        pieces = cuts.searchsorted(cells[known], "right")
        sizes, means = _average(pieces, len(cuts) + 1, self.weights[known], effects[known])
        means = _make_rising(sign * means, sizes) if sign else means
        return cuts[self._segment(sizes, means, share) - 1]

    def group_levels(self, codes: Floats, n_levels: int, effects: Floats, order: Ints) -> Ints:
        """Return each level's bin. `effects` rises along the levels in `order`."""
        known = ~np.isnan(codes)
        sizes, means = _average(
            codes[known].astype(np.int64), n_levels, self.weights[known], effects[known]
        )
        ties = np.zeros(n_levels)
        if len(order):
            means[order], ties[order] = _make_rising(means[order], sizes[order]), range(len(order))
        # With several classes, the levels are ranked along the direction in which they differ most.
        scaled = (means - np.average(means, axis=0, weights=sizes)) * np.sqrt(sizes)[:, None]
        axis = np.linalg.svd(scaled, full_matrices=False)[2][0]
        ranked = np.lexsort([ties, means @ (axis * np.sign(axis.sum() or 1))])
        pieces = np.empty(n_levels, np.int64)
        pieces[ranked] = np.arange(n_levels)
        if n_levels > CANDIDATES:
            places = (sizes[ranked].cumsum() - sizes[ranked] / 2) / sizes.sum()
            pieces[ranked] = np.unique((places * CANDIDATES).astype(int), return_inverse=True)[1]
        starts = self._segment(*_average(pieces, pieces.max() + 1, sizes, means), MIN_LEVEL_SHARE)
        return starts.searchsorted(pieces, "right")

    def _segment(self, sizes: Floats, means: Floats, min_share: float) -> Ints:
        """Return the pieces, after the first, at which a bin starts."""
        least = max(min_share, MIN_ROWS / self.table_rows) * self.weights.sum() * (1 - 1e-9)
        totals = np.append(0, sizes.cumsum())
        sums = np.pad((sizes[:, None] * means).cumsum(axis=0), [(1, 0), (0, 0)])
        spans = totals - totals[:, None]
        squares = ((sums - sums[:, None]) ** 2).sum(axis=2) / np.maximum(spans, least)
        gains = np.where(spans >= least, self.curvature * squares / 2 - BIN_COST, -np.inf)
        np.fill_diagonal(gains, 0)  # An empty bin is one fewer.
        best, steps = gains[0], []
        for _ in range(self.count - 1):
            steps.append((best[:, None] + gains).argmax(axis=0))
            best = (best[:, None] + gains).max(axis=0)
        starts = [len(sizes)]
        for step in reversed(steps) if np.isfinite(best[-1]) else ():
            starts.append(int(step[starts[-1]]))
        return np.array(sorted(set(starts) - {0, len(sizes)}), np.int64)


def _average(pieces: Ints, count: int, weights: Floats, effects: Floats) -> tuple[Floats, Floats]:
    sizes = np.asarray(np.bincount(pieces, weights, count) + 1e-12, float)
    sums = np.column_stack([np.bincount(pieces, weights * each, count) for each in effects.T])
    return sizes, sums / sizes[:, None]


def _make_rising(means: Floats, sizes: Floats) -> Floats:
    from scipy.optimize import isotonic_regression

    return np.asarray(isotonic_regression(means[:, 0], weights=sizes).x[:, None])


def _list_round_cuts(cells: Floats, values: Floats, weights: Floats) -> Floats:
    """Return the roundest number between each two quantiles. A value that over a tenth of the rows
    hold, such as 0, can also be cut off from the next."""
    ends = values
    if len(values) > CANDIDATES:
        levels = (np.arange(CANDIDATES) + 0.5) / CANDIDATES
        at = values.searchsorted(quantiles(cells, levels, weights)).clip(max=len(values) - 1)
        common = at[4:][at[4:] == at[:-4]]
        ends = values[np.unique(np.r_[at, common - 1, common + 1].clip(0, len(values) - 1))]
    return np.array([_find_roundest(low, high) for low, high in pairwise(ends.tolist())])


def _find_roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits that is above `low` and at most `high`."""
    top = math.ceil(math.log10(max(abs(low), abs(high))))
    for exponent in range(top, top - 18, -1):
        for step in (Decimal(digits).scaleb(exponent) for digits in ("1", "0.5")):
            if (number := float(math.floor(Decimal(repr(high)) / step) * step)) > low:
                return number
    return high


def build_bins(
    cuts: list[Floats], numbers: Floats, weights: Floats, features: list[Feature]
) -> Bins:
    """Return the bins at these cuts of each column of `numbers`, with no totals yet."""
    width = 1 + max([1, *map(len, cuts)])
    knots, scores = np.zeros((2, len(cuts), width))
    if_missing = np.zeros((len(cuts), width - 1))
    for at, (own, cells, feature) in enumerate(zip(cuts, numbers.T, features, strict=True)):
        padding, known = np.arange(width).clip(max=len(own)), ~np.isnan(cells)
        knots[at] = np.append((feature.bounds or [0])[0], own)[padding]
        if len(own):
            shares = np.bincount(own.searchsorted(cells[known], "right"), weights[known])
            scores[at] = score_steps(shares := shares / shares.sum())[padding]
            if_missing[at, : len(own)] = 1 - shares.cumsum()[:-1]
    return Bins(knots, scores, if_missing, np.zeros((0, 0)))
