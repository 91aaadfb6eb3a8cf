"""The leaves of a shallow k-d tree on the rows' principal axes, which a large batch can skip.

A query's distance from a leaf's bounding box is at most its distance from any row in the leaf. So
each leaf is multiplied only by the queries whose search radius reaches its box.

The coordinates come from the float32 rows of `filters`, with its ε. Each of the 8 errs by at most
ε|x|/2, so with |p| ≤ 1 the distance from a box errs by less than 3ε(1 + |q|).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.classifiers.knn.filters import Float32Points
from app.classifiers.knn.projection import AXES_ROWS, KEY_COST, principal_axes
from app.classifiers.knn.tiles import Keys
from app.compute.arrays import Ints

AXES = 8
MAX_LEAF_ROWS = 1_024
"""A leaf has at least half as many."""


def leaf_cost(terms: int, share: float, queries: int) -> float:
    """For one query and one row, in `projection`'s units, if a query reaches this share of the
    leaves. Fetching a leaf is shared among a thread's queries."""
    return 1.3 * share * (terms + KEY_COST) + (70 * terms + 1_300) / queries


@dataclass(frozen=True)
class Leaves:
    axes: Keys
    """Terms by axes."""
    positions: list[Ints]
    """Of each leaf's rows."""
    lows: Keys
    """Axes by leaves."""
    highs: Keys

    @classmethod
    def of(cls, points: Float32Points) -> Self:
        doubled = points[:][:, :-1]  # The rows, times −2.
        sample = doubled[:: max(1, len(doubled) // AXES_ROWS)]
        axes = principal_axes(sample, AXES).astype(np.float32)
        coordinates = (axes.T / -2) @ doubled.T
        positions = list(_split(coordinates, np.arange(len(doubled))))
        boxes = [(own.min(1), own.max(1)) for own in (coordinates[:, at] for at in positions)]
        lows, highs = np.array(boxes).transpose(1, 2, 0).copy()
        return cls(axes, positions, lows, highs)

    def distances(self, queries: Keys) -> Keys:
        """Return each box's distance from each query, as leaves by queries."""
        squares = np.zeros((len(self.positions), len(queries)), np.float32)
        for own, lows, highs in zip(self.axes.T @ queries.T, self.lows, self.highs, strict=True):
            squares += (np.minimum(np.maximum(own, lows[:, None]), highs[:, None]) - own) ** 2
        return np.sqrt(squares, out=squares)


def _split(coordinates: Keys, positions: Ints) -> Iterator[Ints]:
    """Halve these rows along the axis on which they vary most, until each part is a leaf."""
    if len(positions) <= MAX_LEAF_ROWS:
        yield np.sort(positions)
        return
    sample = coordinates[:, positions[:: len(positions) // 256 or 1]]
    along, half = coordinates[sample.var(axis=1).argmax()], len(positions) // 2
    positions = positions[along[positions].argpartition(half)]
    yield from _split(coordinates, positions[:half])
    yield from _split(coordinates, positions[half:])
