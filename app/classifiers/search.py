"""Exact nearest-neighbour search, scanning the training rows one tile at a time.

Euclidean distances are shortlisted by one float32 matrix product, which gives |p|² − 2q·p for
centred rows. With d terms and the unit roundoff u = 2⁻²⁴, rounding the rows and summing the
products errs by less than ε(|q|² + |p|²), where ε = 2(d + 8)u. A row is passed over only if it
is out of reach even after allowing for that; every other is measured directly, in float64.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from app.classifiers.arrays import Floats, Ints, row_slices
from app.classifiers.distances import Distance
from app.classifiers.neighbourhood import TIE, Neighbourhood

TILE_CELLS = 1 << 20
MAX_QUERIES = 256
MAX_COPIED_BYTES = 512 << 20
"""Larger training sets are left memory-mapped, and rounded to float32 a tile at a time."""

Singles = NDArray[np.float32]
Candidates = tuple[Ints, Ints, Floats]


@dataclass(frozen=True)
class Index:
    points: Floats
    labels: Ints
    n_classes: int
    distance: Distance

    def nearest(self, queries: Floats, k: int) -> Neighbourhood:
        found = Neighbourhood.empty(len(queries), k, self.n_classes)
        step = max(1, min(MAX_QUERIES, len(queries), TILE_CELLS // (4 * k)))
        scan = self._shortlisted if self.distance.is_euclidean else self._measured
        for start in range(0, len(queries), step):
            some = found[start : start + step]
            tiles = self._tiles(max(k, TILE_CELLS // step))
            for candidates in scan(queries[start : start + step], tiles, some):
                some.absorb(*candidates, self.labels)
        return found

    def _tiles(self, size: int) -> list[slice]:
        return [slice(start, start + size) for start in range(0, len(self.points), size)]

    def _measured(
        self, queries: Floats, tiles: list[slice], found: Neighbourhood
    ) -> Iterator[Candidates]:
        for tile in tiles:
            distances = self.distance.between(queries, self.points[tile])
            lines, columns = _within(distances, found.reach, found, lambda kth: kth * TIE)
            yield lines, tile.start + columns, distances[lines, columns]

    def _shortlisted(
        self, queries: Floats, tiles: list[slice], found: Neighbourhood
    ) -> Iterator[Candidates]:
        centre, radius = self._ball
        centred = (queries - centre) / radius
        lengths = np.einsum("ij,ij->i", centred, centred)
        far = ~(lengths < 1e30)  # float32 cannot hold these, so all rows are measured
        centred[far], lengths[far] = 0, 0
        rounded = np.column_stack([centred, np.ones(len(queries))]).astype(np.float32)
        margin = np.where(far, np.inf, 3 * self._error * (lengths + 1))
        floor = np.where(far, -np.inf, lengths * (1 - self._error) - 1e-30)
        for tile in tiles:
            bounds = rounded @ self._rounded(tile).T
            reach = self.distance.to_squared(found.reach) / radius**2 - floor
            lines, columns = _within(bounds, reach, found, lambda kth: kth + margin)
            yield lines, tile.start + columns, self._paired(queries, lines, tile.start + columns)

    def _paired(self, queries: Floats, lines: Ints, positions: Ints) -> Floats:
        squared = np.empty(len(lines))
        for pairs in row_slices(len(lines), queries.shape[1], 1 << 16):
            differences = self.points[positions[pairs]] - queries[lines[pairs]]
            squared[pairs] = np.einsum("ij,ij->i", differences, differences)
        return self.distance.from_squared(squared)

    @property
    def _error(self) -> float:
        return float(2 * (self.points.shape[1] + 8) * 2.0**-24)

    @cached_property
    def _ball(self) -> tuple[Floats, float]:
        centre = self.points.mean(axis=0)
        pieces = row_slices(*self.points.shape)
        radius = max(np.linalg.norm(self.points[rows] - centre, axis=1).max() for rows in pieces)
        return centre, float(radius) or 1.0

    def _rounded(self, tile: slice) -> Singles:
        if self.points.nbytes > MAX_COPIED_BYTES:
            return self._round(self.points[tile])
        return self._copy[tile]

    @cached_property
    def _copy(self) -> Singles:
        return self._round(self.points)

    def _round(self, points: Floats) -> Singles:
        """Rows (−2p, (1 − ε)|p|²), for points scaled into the unit ball."""
        centre, radius = self._ball
        rounded = np.empty((len(points), len(centre) + 1), np.float32)
        for rows in row_slices(len(points), len(centre), 1 << 18):
            centred = (points[rows] - centre) / radius
            rounded[rows, :-1] = -2 * centred
            rounded[rows, -1] = np.einsum("ij,ij->i", centred, centred) * (1 - self._error)
        return rounded


def _within(
    values: Floats | Singles,
    reach: Floats,
    found: Neighbourhood,
    widen: Callable[[Floats], Floats],
) -> tuple[Ints, Ints]:
    """The cells within reach. Where they are many, the tile's own k-th value narrows it."""

    def flagged(limit: Floats) -> NDArray[np.bool_]:
        upwards = np.nextafter(limit.astype(values.dtype), np.inf)
        return np.asarray(values <= upwards[:, None])

    k, flags = found.positions.shape[1], flagged(reach)
    if values.shape[1] > k and np.count_nonzero(flags) > 4 * found.positions.size:
        kth = np.partition(values, k - 1, axis=1)[:, k - 1].astype(np.float64)
        flags = flagged(np.minimum(reach, widen(kth)))
    return np.divmod(np.flatnonzero(flags), values.shape[1])
