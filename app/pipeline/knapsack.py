"""The fewest changes whose gains add up to what is needed, at the least total distance.

This is a multiple-choice knapsack. A feature's gain is piecewise linear in its distance, so some
best solution has all features but one at corners. Each feature in turn is that one, and the others'
corners are combined by dynamic programming over the combinations that no other beats.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.compute.arrays import Flags, Floats, Ints

MAX_COMBINATIONS = 2_000
"""Past so many, an even sample of them is kept, which may cost a little distance."""


class Curve(NamedTuple):
    """One feature's values in one direction. The first is where it sets out, with a gain of 0."""

    values: Floats
    distances: Floats
    gains: Floats
    is_linear: bool
    """Whether the values between these can be chosen too."""

    def corners(self) -> Flags:
        """Which of the values gain more than all before them, and are not on a straight stretch."""
        kept = np.append(False, self.gains[1:] > np.maximum.accumulate(self.gains)[:-1])
        if self.is_linear:
            rises, runs = np.diff(self.gains), np.diff(self.distances)
            before, after = rises[:-1] * runs[1:], rises[1:] * runs[:-1]
            kept[1:-1] &= np.abs(before - after) >= 1e-7 * np.abs(before)
        return kept

    def distances_for(self, gains: Floats) -> Floats:
        """The least distance that gives each of these positive gains, or infinity."""
        found = np.maximum.accumulate(self.gains).searchsorted(gains)
        far = found.clip(1, len(self.gains) - 1)
        distances = self.distances[far]
        if self.is_linear:
            rises = np.maximum(self.gains[far] - self.gains[far - 1], 1e-300)
            spare = ((self.gains[far] - gains).clip(0, rises)) / rises
            distances = distances - spare * (distances - self.distances[far - 1])
        return np.where(found < len(self.gains), distances, np.inf)


class ChangePlan(NamedTuple):
    distance: float
    last: int
    """The feature that makes up the rest."""
    fixed: dict[int, float]
    """The values of the others."""


class _Combinations(NamedTuple):
    counts: Ints
    gains: Floats
    distances: Floats
    values: Floats
    """By combination and feature, with NaN where it is left alone."""


def plan_changes(curves: Sequence[Sequence[Curve]], needed: float) -> ChangePlan | None:
    """`curves` is by feature. None if all of them together gain too little."""
    best = np.array([max((curve.gains.max() for curve in own), default=0) for own in curves])
    ranked = np.sort(best)[::-1]
    totals = np.append(0, ranked.cumsum())
    if (count := int(totals.searchsorted(needed))) == len(totals):
        return None
    useful = np.flatnonzero((best > 0) & (best + totals[count - 1] >= needed * (1 - 1e-9))).tolist()
    unchanged = np.full((1, len(best)), np.nan)
    none = _Combinations(np.zeros(1, np.int64), np.zeros(1), np.zeros(1), unchanged)
    plans = _Knapsack(curves, needed, count, totals).solve(useful, none)
    return min(plans, key=lambda plan: plan.distance, default=None)


@dataclass
class _Knapsack:
    curves: Sequence[Sequence[Curve]]
    needed: float
    count: int
    totals: Floats
    """The most that 0, 1, 2 and more features can gain."""

    def __post_init__(self) -> None:
        self._corners: dict[int, Floats] = {}

    def solve(self, features: list[int], others: _Combinations) -> Iterator[ChangePlan]:
        """Yield the best plan that ends in each feature. Halves share what lies outside them."""
        if len(features) == 1:
            yield from self._finish(features[0], others)
            return
        first, second = features[: len(features) // 2], features[len(features) // 2 :]
        for own, rest in (first, second), (second, first):
            combined = others
            for feature in rest:
                combined = self._extend(combined, feature)
            yield from self.solve(own, combined)

    def _finish(self, last: int, others: _Combinations) -> Iterator[ChangePlan]:
        for curve in self.curves[last]:
            distances = others.distances + curve.distances_for(self.needed - others.gains)
            if np.isfinite(distances[best := distances.argmin()]):
                values = others.values[best]
                fixed = {at: float(values[at]) for at in np.flatnonzero(~np.isnan(values)).tolist()}
                yield ChangePlan(float(distances[best]), last, fixed)

    def _find_corners(self, feature: int) -> Floats:
        """Return the values, distances and gains, after those of leaving the feature alone."""
        if feature not in self._corners:
            corners = (np.array(each[:3])[:, each.corners()] for each in self.curves[feature])
            self._corners[feature] = np.hstack([[[np.nan], [0], [0]], *corners])
        return self._corners[feature]

    def _extend(self, old: _Combinations, feature: int) -> _Combinations:
        values, distances, gains = self._find_corners(feature)
        counts, gains = old.counts[:, None] + ~np.isnan(values), old.gains[:, None] + gains
        can_reach = gains + self.totals[self.count - counts] >= self.needed * (1 - 1e-9)
        parents, corners = kept = (can_reach & (counts < self.count)).nonzero()
        counts, gains, distances = (
            counts[kept],
            gains[kept],
            (old.distances[:, None] + distances)[kept],
        )
        # Within each count, keep those that gain more than every nearer one.
        order = np.lexsort((-gains, distances, counts))
        heights = (gains + counts * 2 * self.totals[-1])[order]
        order = order[np.append(True, heights[1:] > np.maximum.accumulate(heights)[:-1])]
        if len(order) > MAX_COMBINATIONS:
            is_kept = np.diff(counts[order], append=-1) != 0  # The one that gains most.
            is_kept[:: len(order) // MAX_COMBINATIONS + 1] = True
            order = order[is_kept]
        chosen = old.values[parents[order]]
        chosen[:, feature] = values[corners[order]]
        return _Combinations(counts[order], gains[order], distances[order], chosen)
