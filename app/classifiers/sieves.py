"""Filters that find, one tile of training rows at a time, the candidate neighbours of queries.

Euclidean candidates come from one float32 matrix product, which gives |p|² − 2q·p for centred rows.
With d terms and the unit roundoff u = 2⁻²⁴, the total rounding error is below ε(|q|² + |p|²), where
ε = 2(d + 8)u. A row is skipped only if it is outside the search radius after allowing for that
error. All other rows get an exact float64 distance.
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
        """Return queries-by-rows keys that increase with distance, up to a known error. The
        array is valid only until the next call."""

    def limit(self, reach: Floats) -> Floats:
        """Convert each query's search radius to the key above which a row can be skipped."""

    def widened(self, kth: Floats) -> Floats:
        """Return the key above which a row can be skipped, given k rows with keys up to `kth`."""

    def distances(self, lines: Ints, positions: Ints, keys: Keys) -> Floats:
        """Return the exact distances of these (query, training row) pairs."""


@dataclass(frozen=True)
class Direct:
    """A filter whose keys are the exact distances."""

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
    """Training rows in float32, as (−2p, (1 − ε)|p|²), where p is scaled into the unit ball."""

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
        return self._cached_rows[tile]

    @cached_property
    def _cached_rows(self) -> Keys:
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
    """A Euclidean filter whose keys come from a float32 matrix product."""

    def __init__(self, queries: Floats, rows: Rounded, distance: Distance) -> None:
        self._queries, self._rows, self._distance = queries, rows, distance
        centre, self._radius = rows.ball
        centred = (queries - centre) / self._radius
        lengths = np.einsum("ij,ij->i", centred, centred)
        # These queries overflow float32, so every row is a candidate for them.
        far = ~(lengths < 1e30)
        centred[far], lengths[far] = 0, 0
        self._rounded = np.column_stack([centred, np.ones(len(queries))]).astype(np.float32)
        self._keys: Keys = np.empty((len(queries), 0), np.float32)
        self._margin = np.where(far, np.inf, 3 * rows.error * (lengths + 1))
        self._key_offset = np.where(far, -np.inf, lengths * (1 - rows.error) - 1e-30)

    def keys(self, tile: slice) -> Keys:
        """Reuse one buffer, because new allocations move between threads and miss the CPU cache."""
        rows = self._rows[tile]
        if self._keys.shape[1] != len(rows):
            self._keys = np.empty((len(self._queries), len(rows)), np.float32)
        return np.matmul(self._rounded, rows.T, out=self._keys)

    def limit(self, reach: Floats) -> Floats:
        return np.asarray(self._distance.to_squared(reach) / self._radius**2 - self._key_offset)

    def widened(self, kth: Floats) -> Floats:
        return np.asarray(kth + self._margin)

    def distances(self, lines: Ints, positions: Ints, keys: Keys) -> Floats:
        squared = np.empty(len(lines))
        for pairs in row_slices(len(lines), self._queries.shape[1], 1 << 16):
            differences = self._rows.points.take(positions[pairs], axis=0)
            differences -= self._queries.take(lines[pairs], axis=0)
            squared[pairs] = np.einsum("ij,ij->i", differences, differences)
        return self._distance.from_squared(squared)
