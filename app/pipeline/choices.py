"""The values that a counterfactual may give a feature, and how far each is from a row's own.

A number's distance is a share of its training range. Another level of a category is at 1, and so is
the median in place of a missing or special value.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.compute.arrays import Floats
from app.core.values import Cell
from app.pipeline import dates
from app.pipeline.drift import level_counts
from app.pipeline.model import Pipeline
from app.pipeline.schema import Feature

STEPS = 32
"""A stretch of numbers is tried in so many equal steps."""
DIGITS = 3
"""A fraction is resolved to this many decimal places of its feature's spread."""
_SHARES = np.arange(1, STEPS) / STEPS


@dataclass(frozen=True)
class LevelChoices:
    levels: list[str]
    codes: Floats
    """The commonest first."""

    is_complete = True

    @classmethod
    def of(cls, pipeline: Pipeline, position: int, shown: Feature) -> Self:
        levels = pipeline.schema.features[position].categories or []
        counts = level_counts(pipeline.schema, pipeline.reference)[position][: len(levels)]
        allowed, order = set(shown.categories or ()), np.argsort(-counts, kind="stable").tolist()
        return cls(levels, np.array([code for code in order if levels[code] in allowed], float))

    def origin(self, current: float) -> float:
        return current

    def outwards(self, current: float) -> list[Floats]:
        return [self.codes[self.codes != current]]

    def distances(self, current: float, values: Floats) -> Floats:
        return np.ones(len(values))

    def between(self, near: float, far: float) -> Floats:
        return np.empty(0)

    def cell(self, value: float) -> Cell:
        return self.levels[int(value)]


@dataclass(frozen=True)
class NumberChoices:
    feature: Feature
    low: float
    high: float
    median: float
    decimals: int
    excluded: list[float]
    """The special values, and the markers of a missing one."""
    grid: Floats
    """Ascending. It has the ends, and the values on both sides of each knot."""

    @classmethod
    def of(cls, pipeline: Pipeline, position: int, shown: Feature) -> Self:
        schema, encoder = pipeline.schema, pipeline.estimator.encoder
        feature, is_date = schema.features[position], shown.type == "date"
        (low, high), example = shown.bounds or (0, 0), shown.example
        median = dates.days(example) if isinstance(example, str) else float(example or 0)
        deciles = pipeline.reference.edges[position]
        decimals = 0 if is_date else _count_decimals(np.append(deciles, feature.bounds or ()))
        markers = np.divide(schema.markers.microseconds, dates.MICROSECONDS_PER_DAY).tolist()
        excluded = (
            markers if is_date else [*schema.markers.numbers, *feature.options.special_values]
        )
        numbers = encoder.layout.number_features.tolist()
        has_knots = encoder.basis and position in numbers
        knots = np.append(
            encoder.ramps.knots[numbers.index(position)] if has_knots else [], excluded
        )
        around = knots[:, None] + np.array([-1, 0, 1]) * 10.0**-decimals
        inner = np.r_[low + (high - low) * _SHARES, deciles, median, around.ravel()].round(decimals)
        # A date is written to the second, so its ends are whole days too.
        ends = [math.ceil(low), math.floor(high)] if is_date else [low, high]
        grid = np.unique(np.append(inner, ends))
        grid = grid[(grid >= low) & (grid <= high) & ~np.isin(grid, excluded)]
        return cls(feature, low, high, float(np.round(median, decimals)), decimals, excluded, grid)

    @property
    def is_complete(self) -> bool:
        """Whether the grid has every value that can be chosen."""
        return (self.high - self.low) * 10.0**self.decimals <= STEPS

    def _is_unknown(self, current: float) -> bool:
        return math.isnan(current) or current in self.excluded

    def origin(self, current: float) -> float:
        """The value in the range from which a change sets out."""
        return min(max(self.median if self._is_unknown(current) else current, self.low), self.high)

    def outwards(self, current: float) -> list[Floats]:
        """The grid upwards from the origin, and downwards."""
        grid, origin = self.grid[self.grid != current], self.origin(current)
        return [grid[grid >= origin], grid[grid <= origin][::-1]]

    def distances(self, current: float, values: Floats) -> Floats:
        width = (self.high - self.low) or 1
        if self._is_unknown(current):
            return 1 + np.abs(values - self.median) / width
        return np.abs(values - current) / width

    def between(self, near: float, far: float) -> Floats:
        """Some values strictly between these two, in order from `near`. Empty if there are none."""
        low, high = sorted((near, far))
        values = dict.fromkeys((near + (far - near) * _SHARES).round(self.decimals).tolist())
        return np.array([x for x in values if low < x < high and x not in self.excluded])

    def cell(self, value: float) -> Cell:
        if self.feature.type == "date":
            return dates.iso_text(value)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value


Choices = LevelChoices | NumberChoices


def _count_decimals(points: Floats) -> int:
    """From a feature's deciles and then its ends. One whose values are whole stays whole."""
    spread = float(np.ptp(points[:-2]))
    width = float(np.ptp(points[-2:])) or 1
    # A decile that repeats is stored a rounding error lower.
    spread = min(spread, width) if spread > width * 1e-9 else width
    is_whole = all(abs(x - round(x)) < 1e-9 * min(spread, 1) for x in points.tolist())
    return 0 if is_whole else min(DIGITS - math.floor(math.log10(spread)), 200)
