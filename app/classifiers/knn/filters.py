"""Filters, which rule out training rows by a cheap key so that few need an exact distance.

A Euclidean key comes from a float32 matrix product. The rows are centred and scaled into the unit
ball. Each row x is represented by w numbers x̃: itself, or its projection. Either way |x̃| = |x| and
q̃·p̃ ≥ q·p, so |q|² + |p|² − 2q̃·p̃ is at most the squared distance.

Rounding cannot drop a neighbour or a tie. Let u = 2⁻²⁴, γ(n) = nu/(1 − nu) and S = |q|² + |p|².

1. The key is a sum of w + 1 products, whose magnitudes add up to at most 2|q||p| + |p|² ≤ 2S.
   Rounding the factors and summing in any order errs by at most γ(w + 3)·2S.
2. The rest is in float64. Centring errs relative to the centred value, so an offset costs nothing.
   With up to 2²⁰ terms and 256 axes, the coordinates on the axes err by at most 2⁻²⁹|x|, which
   `project` covers in the remainder. All these errors, the exact distance's too, are below uS.
3. So with ε = 2γ(w + 8), the key (1 − ε)|p|² − 2q̃·p̃ is at most distance² − (1 − ε)|q|², as both
   are computed. A row is skipped only if its key exceeds that limit at the search radius.
4. Underflow adds an absolute error below 10⁻³⁰, which the limit allows for as well. A query that
   could overflow skips no row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from app.classifiers.knn.distances import Distance
from app.classifiers.knn.neighbourhood import TIE
from app.classifiers.knn.projection import choose_axes, project, squares
from app.classifiers.knn.tiles import Keys, Tile
from app.compute.arrays import Floats, Ints, row_slices

MAX_COPIED_CELLS = 1 << 26
"""Larger training sets are left memory-mapped, and rounded to float32 a tile at a time."""
MIN_RADIUS = 1e-140
"""Rows are scaled up no further, so that the allowance for underflow covers float64's too."""


class CandidateFilter(Protocol):
    def write_keys(self, rows: slice, out: Keys) -> None:
        """Write the keys, rows by queries. They have the same type as the limits."""

    def limit(self, radius: Floats) -> Keys:
        """Convert each query's search radius to the key from which a row can be skipped."""

    def tile_limit(self, tile: Tile, k: int) -> Keys:
        """Return such a limit from k near rows of a tile that has over 4k groups."""

    def distances(self, query_ids: Ints, positions: Ints, keys: Keys) -> Floats:
        """Return the exact distances of these (query, training row) pairs, or NaN for one that
        proves to be outside the search radius."""


@dataclass(frozen=True)
class ExactFilter:
    """A filter whose keys are the exact distances."""

    queries: Floats
    points: Floats
    distance: Distance

    def write_keys(self, rows: slice, out: Keys) -> None:
        """Distances are symmetric. They are computed fastest along a long second axis."""
        between, points = self.distance.between, self.points[rows]
        many = len(self.queries) >= 128
        out[...] = between(points, self.queries) if many else between(self.queries, points).T

    def limit(self, radius: Floats) -> Keys:
        return np.nextafter(radius, np.inf)

    def tile_limit(self, tile: Tile, k: int) -> Keys:
        return self.limit(tile.kth_minimum(k) * TIE)

    def distances(self, query_ids: Ints, positions: Ints, keys: Keys) -> Floats:
        return np.asarray(keys, np.float64)


@dataclass(frozen=True)
class Float32Points:
    """Training rows in float32, as (−2p̃, (1 − ε)|p|²)."""

    points: Floats
    centre: Floats
    radius: float
    axes: Floats | None = None

    @classmethod
    def of(cls, points: Floats) -> Self:
        centre, slices = points.mean(axis=0), row_slices(len(points), points.shape[1], 1 << 18)
        radius = max(squares(points[rows] - centre).max() for rows in slices) ** 0.5
        return cls(points, centre, max(float(radius), MIN_RADIUS))

    def projected(self, k: int) -> Self | None:
        """The rows on their principal axes, if that speeds up a search within the k-th distance."""
        most = MAX_COPIED_CELLS // len(self.points) - 1
        axes = choose_axes(self.points, self.centre, self.radius, k, most)
        return None if axes is None else replace(self, axes=axes)

    @property
    def width(self) -> int:
        return len(self.centre) if self.axes is None else self.axes.shape[1] + 1

    @property
    def is_copied(self) -> bool:
        return len(self.points) * self.width <= MAX_COPIED_CELLS

    @property
    def error(self) -> float:
        roundoff = (self.width + 8) * 2.0**-24
        return 2 * roundoff / (1 - roundoff)

    def represent(self, centred: Floats) -> Floats:
        return centred if self.axes is None else project(centred, self.axes)

    def __getitem__(self, rows: slice) -> Keys:
        return self._cached_rows[rows] if self.is_copied else self._round(self.points[rows])

    @cached_property
    def _cached_rows(self) -> Keys:
        return self._round(self.points)

    def _round(self, points: Floats) -> Keys:
        rounded = np.empty((len(points), self.width + 1), np.float32)
        for rows in row_slices(len(points), len(self.centre), 1 << 18):
            centred = (points[rows] - self.centre) / self.radius
            rounded[rows, :-1] = -2 * self.represent(centred)
            rounded[rows, -1] = squares(centred) * (1 - self.error)
        return rounded


class Float32Filter:
    """A Euclidean filter whose keys come from a float32 matrix product."""

    def __init__(self, queries: Floats, rows: Float32Points, distance: Distance) -> None:
        self._queries, self._rows, self._distance = queries, rows, distance
        centred = (queries - rows.centre) / rows.radius
        lengths = squares(centred)
        # These queries overflow float32, so every row is a candidate for them.
        far = ~(lengths < 1e30)
        centred[far], lengths[far] = 0, 0
        self._rounded = np.ones((len(queries), rows.width + 1), np.float32)
        self._rounded[:, :-1] = rows.represent(centred)
        self._margin = np.where(far, np.inf, 3 * rows.error * (lengths + 1))
        self._key_offset = np.where(far, -np.inf, lengths * (1 - rows.error) - 1e-30)

    def write_keys(self, rows: slice, out: Keys) -> None:
        np.matmul(self._rows[rows], self._rounded.T, out=out)

    def pair_keys(self, query_ids: Ints, positions: Ints) -> Keys:
        keys, rows = np.empty(len(query_ids), np.float32), self._rows[:]
        for pairs in row_slices(len(query_ids), rows.shape[1], 1 << 16):
            queries = self._rounded.take(query_ids[pairs], axis=0)
            np.vecdot(rows.take(positions[pairs], axis=0), queries, out=keys[pairs])
        return keys

    def limit(self, radius: Floats) -> Keys:
        return _round_up(self._scaled_square(radius) - self._key_offset)

    def tile_limit(self, tile: Tile, k: int) -> Keys:
        return self.limit_among(tile, k, slice(None))

    def limit_among(self, tile: Tile, k: int, query_ids: Ints | slice) -> Keys:
        """The keys are within 2εS of the truth, and cosine distances near 0 count as 0."""
        margin = self._margin[query_ids] + self._scaled_square(np.zeros(1))
        return _round_up(tile.kth_minimum(k) + margin)

    def distances(self, query_ids: Ints, positions: Ints, keys: Keys) -> Floats:
        return self._measure(query_ids, positions)

    def _measure(self, query_ids: Ints, positions: Ints) -> Floats:
        squared = np.empty(len(query_ids))
        for pairs in row_slices(len(query_ids), self._queries.shape[1], 1 << 16):
            differences = self._rows.points.take(positions[pairs], axis=0)
            differences -= self._queries.take(query_ids[pairs], axis=0)
            squared[pairs] = squares(differences)
        return self._distance.from_squared(squared)

    def _scaled_square(self, distances: Floats) -> Floats:
        return self._distance.to_squared(distances) / self._rows.radius**2


class LeafFilter(Float32Filter):
    """Serves a few of the queries and one leaf of the rows at a time."""

    @property
    def scaled(self) -> Keys:
        """The queries, centred and scaled as the rows are."""
        return self._rounded[:, :-1]

    def reach(self, radius: Floats) -> Floats:
        """Convert each query's search radius to the distance beyond which a box can be skipped.
        Twice the margin exceeds the error of that distance."""
        return np.asarray(np.sqrt(self._scaled_square(radius)) + 2 * self._margin)

    def tile(self, positions: Ints, query_ids: Ints, k: int) -> Tile:
        """Its positions and queries count within these."""
        rows, queries = self._rows[:].take(positions, 0), self._rounded.take(query_ids, 0)
        tile = Tile(len(rows), len(queries), k, np.float32)
        tile.fill(slice(0, len(rows)), lambda _, out: np.matmul(rows, queries.T, out=out))
        return tile


class ProjectedFilter(Float32Filter):
    """Its keys are only lower bounds, and leave many candidates. The keys of the `unprojected`
    rows, if those are given, then rule out all but a few."""

    def __init__(
        self,
        queries: Floats,
        rows: Float32Points,
        unprojected: Float32Points | None,
        distance: Distance,
    ) -> None:
        super().__init__(queries, rows, distance)
        self._unprojected = Float32Filter(queries, unprojected, distance) if unprojected else None
        self._radius = np.full(len(queries), np.inf)

    def limit(self, radius: Floats) -> Keys:
        self._radius = np.minimum(self._radius, radius)
        return super().limit(self._radius)

    def tile_limit(self, tile: Tile, k: int) -> Keys:
        """Measure the 2k rows with the best bounds."""
        positions = tile.best_rows(2 * k)
        distances = self._measure(np.arange(len(positions)).repeat(2 * k), positions.ravel())
        return self.limit(np.sort(distances.reshape(-1, 2 * k))[:, k - 1] * TIE)

    def distances(self, query_ids: Ints, positions: Ints, keys: Keys) -> Floats:
        if self._unprojected is None:
            return self._measure(query_ids, positions)
        limits = self._unprojected.limit(self._radius)[query_ids]
        near = self._unprojected.pair_keys(query_ids, positions) < limits
        distances = np.full(len(near), np.nan)
        distances[near] = self._measure(query_ids[near], positions[near])
        return distances


def _round_up(limit: Floats) -> Keys:
    return np.nextafter(limit.astype(np.float32), np.float32(np.inf))
