"""Ways to tell, a tile of training rows at a time, which rows may be near some queries.

Euclidean distances are shortlisted by one float32 matrix product, which gives |p|² − 2q·p for
centred rows. With d terms and the unit roundoff u = 2⁻²⁴, rounding the rows and summing the
products errs by less than ε(|q|² + |p|²), where ε = 2(d + 8)u. A row is passed over only if it
is out of reach even after allowing for that; every other is measured directly, in float64.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from app.classifiers.arrays import Floats, Ints, row_slices
from app.classifiers.distances import Distance
from app.classifiers.neighbourhood import TIE

MAX_COPIED_BYTES = 512 << 20
"""Larger training sets are left memory-mapped, and rounded to float32 a tile at a time."""

Keys = NDArray[np.floating[Any]]


class Sieve(Protocol):
    def keys(self, tile: slice) -> Keys:
        """Queries by rows, rising with distance but for a known error. Good until the next call."""

    def limit(self, reach: Floats) -> Floats:
        """For each query, the key past which a row is surely out of reach."""

    def widened(self, kth: Floats) -> Floats:
        """The same, given only that k rows have at most this key."""

    def distances(self, lines: Ints, positions: Ints, keys: Keys) -> Floats:
        """Exact, of these pairs of a query and a row."""


@dataclass(frozen=True)
class Direct:
    """The keys are the distances."""

    queries: Floats
    points: Floats
    distance: Distance

    def keys(self, tile: slice) -> Keys:
        return self.distance.between(self.queries, self.points[tile])

    def limit(self, reach: Floats) -> Floats:
        return reach

    def widened(self, kth: Floats) -> Floats:
        return kth * TIE

    def distances(self, lines: Ints, positions: Ints, keys: Keys) -> Floats:
        return np.asarray(keys, np.float64)


@dataclass(frozen=True)
class Rounded:
    """Training rows as float32 rows (−2p, (1 − ε)|p|²), for p scaled into the unit ball."""

    points: Floats

    @property
    def error(self) -> float:
        return float(2 * (self.points.shape[1] + 8) * 2.0**-24)

    @cached_property
    def ball(self) -> tuple[Floats, float]:
        centre = self.points.mean(axis=0)
        pieces = row_slices(len(self.points), len(centre), 1 << 18)
        radius = max(np.linalg.norm(self.points[rows] - centre, axis=1).max() for rows in pieces)
        return centre, float(radius) or 1.0

    def __getitem__(self, tile: slice) -> Keys:
        if self.points.nbytes > MAX_COPIED_BYTES:
            return self._round(self.points[tile])
        return self._copy[tile]

    @cached_property
    def _copy(self) -> Keys:
        return self._round(self.points)

    def _round(self, points: Floats) -> Keys:
        centre, radius = self.ball
        rounded = np.empty((len(points), len(centre) + 1), np.float32)
        for rows in row_slices(len(points), len(centre), 1 << 18):
            centred = (points[rows] - centre) / radius
            rounded[rows, :-1] = -2 * centred
            rounded[rows, -1] = np.einsum("ij,ij->i", centred, centred) * (1 - self.error)
        return rounded


class Shortlist:
    def __init__(self, queries: Floats, rows: Rounded, distance: Distance) -> None:
        self._queries, self._rows, self._distance = queries, rows, distance
        centre, self._radius = rows.ball
        centred = (queries - centre) / self._radius
        lengths = np.einsum("ij,ij->i", centred, centred)
        far = ~(lengths < 1e30)  # float32 cannot hold these, so all rows are measured
        centred[far], lengths[far] = 0, 0
        self._rounded = np.column_stack([centred, np.ones(len(queries))]).astype(np.float32)
        self._keys: Keys = np.empty((len(queries), 0), np.float32)
        self._margin = np.where(far, np.inf, 3 * rows.error * (lengths + 1))
        self._floor = np.where(far, -np.inf, lengths * (1 - rows.error) - 1e-30)

    def keys(self, tile: slice) -> Keys:
        """In one buffer: fresh ones pass between threads, and so between the cores' caches."""
        rows = self._rows[tile]
        if self._keys.shape[1] != len(rows):
            self._keys = np.empty((len(self._queries), len(rows)), np.float32)
        return np.matmul(self._rounded, rows.T, out=self._keys)

    def limit(self, reach: Floats) -> Floats:
        return np.asarray(self._distance.to_squared(reach) / self._radius**2 - self._floor)

    def widened(self, kth: Floats) -> Floats:
        return np.asarray(kth + self._margin)

    def distances(self, lines: Ints, positions: Ints, keys: Keys) -> Floats:
        squared = np.empty(len(lines))
        for pairs in row_slices(len(lines), self._queries.shape[1], 1 << 16):
            differences = self._rows.points.take(positions[pairs], axis=0)
            differences -= self._queries.take(lines[pairs], axis=0)
            squared[pairs] = np.einsum("ij,ij->i", differences, differences)
        return self._distance.from_squared(squared)
