"""Exact nearest-neighbour search: a filtered scan of the rows, or in few dimensions a k-d tree.

Euclidean candidates come from one float32 matrix product, which gives |p|² − 2q·p for centred rows.
With d terms and the unit roundoff u = 2⁻²⁴, the total rounding error is below ε(|q|² + |p|²), where
ε = 2(d + 8)u. A row is skipped only if it is outside the search radius after allowing for that
error. All other rows get an exact float64 distance.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from app.classifiers.arrays import Flags, Floats, Ints, row_slices
from app.classifiers.knn.distances import Distance
from app.classifiers.knn.neighbourhood import TIE, Neighbourhood
from app.threads import run_in_threads

MAX_COPIED_BYTES = 512 << 20
"""Larger training sets are left memory-mapped, and rounded to float32 a tile at a time."""

Keys = NDArray[np.floating[Any]]

TILE_CELLS = 1 << 19
"""Queries times training rows in one tile, chosen so that a tile fits in the CPU cache."""
MIN_QUERIES, MAX_QUERIES = 16, 512
WIDE = 128
"""From this many terms, the matrix product dominates the cost and larger tiles are faster."""
MAX_TREE_TERMS = 6
TREE_ROWS = range(2_000, 20_000_000)
EXTRA_NEIGHBOURS = (1, 32)
"""How many neighbours beyond k to ask of the tree in each attempt to find all ties."""


class CandidateFilter(Protocol):
    def keys(self, tile: slice) -> Keys:
        """Return queries-by-rows keys that increase with distance, up to a known error. The
        array is valid only until the next call."""

    def limit(self, radius: Floats) -> Floats:
        """Convert each query's search radius to the key above which a row can be skipped."""

    def widen(self, kth: Floats) -> Floats:
        """Return the key above which a row can be skipped, given k rows with keys up to `kth`."""

    def distances(self, query_ids: Ints, positions: Ints, keys: Keys) -> Floats:
        """Return the exact distances of these (query, training row) pairs."""


@dataclass(frozen=True)
class ExactFilter:
    """A filter whose keys are the exact distances."""

    queries: Floats
    points: Floats
    distance: Distance

    def keys(self, tile: slice) -> Keys:
        return self.distance.between(self.queries, self.points[tile])

    def limit(self, radius: Floats) -> Floats:
        return radius

    def widen(self, kth: Floats) -> Floats:
        return kth * TIE

    def distances(self, query_ids: Ints, positions: Ints, keys: Keys) -> Floats:
        return np.asarray(keys, np.float64)


@dataclass(frozen=True)
class Float32Points:
    """Training rows in float32, as (−2p, (1 − ε)|p|²), where p is scaled into the unit ball."""

    points: Floats

    @property
    def error(self) -> float:
        return float(2 * (self.points.shape[1] + 8) * 2.0**-24)

    @cached_property
    def ball(self) -> tuple[Floats, float]:
        centre = self.points.mean(axis=0)
        slices = row_slices(len(self.points), len(centre), 1 << 18)
        radius = max(np.linalg.norm(self.points[rows] - centre, axis=1).max() for rows in slices)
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


class Float32Filter:
    """A Euclidean filter whose keys come from a float32 matrix product."""

    def __init__(self, queries: Floats, rows: Float32Points, distance: Distance) -> None:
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

    def limit(self, radius: Floats) -> Floats:
        return np.asarray(self._distance.to_squared(radius) / self._radius**2 - self._key_offset)

    def widen(self, kth: Floats) -> Floats:
        return np.asarray(kth + self._margin)

    def distances(self, query_ids: Ints, positions: Ints, keys: Keys) -> Floats:
        squared = np.empty(len(query_ids))
        for pairs in row_slices(len(query_ids), self._queries.shape[1], 1 << 16):
            differences = self._rows.points.take(positions[pairs], axis=0)
            differences -= self._queries.take(query_ids[pairs], axis=0)
            squared[pairs] = np.einsum("ij,ij->i", differences, differences)
        return self._distance.from_squared(squared)


@dataclass(frozen=True)
class NeighbourIndex:
    points: Floats
    labels: Ints
    n_classes: int
    distance: Distance

    def nearest(self, queries: Floats, k: int) -> Neighbourhood:
        """Find each query's k nearest rows. Chunks of queries are searched in parallel."""
        queries = np.ascontiguousarray(queries)
        neighbours = Neighbourhood.empty(len(queries), k, self.n_classes)
        cells, max_queries = TILE_CELLS, 4 * MAX_QUERIES if self._suits_tree(k) else MAX_QUERIES
        if self.points.shape[1] >= WIDE:
            cells, max_queries = 4 * cells, 2 * max_queries
        tasks = ceil(len(queries) / max(1, min(max_queries, cells // (4 * k))))
        step = max(MIN_QUERIES, ceil(len(queries) / max(2, tasks)))
        search = self._search_tree if self._suits_tree(k) else self._search_brute_force
        chunks = [slice(start, start + step) for start in range(0, len(queries), step)]
        list(
            run_in_threads(
                [partial(search, queries[chunk], neighbours[chunk], cells) for chunk in chunks]
            )
        )
        return neighbours

    def _search_brute_force(self, queries: Floats, neighbours: Neighbourhood, cells: int) -> None:
        """Scan the training rows tile by tile. Each time the number of rows scanned doubles,
        compute the candidates' exact distances and shrink the search radius."""
        candidate_filter, k = self._build_filter(queries), neighbours.positions.shape[1]
        size = max(k, cells // len(queries))
        limit = candidate_filter.limit(neighbours.radius)
        seen = 0
        pending: list[tuple[Ints, Ints, Keys]] = []
        for start in range(0, len(self.points), size):
            keys, stop = candidate_filter.keys(slice(start, start + size)), start + size
            query_ids, columns = _select_candidates(keys, limit, k, candidate_filter)
            pending.append((query_ids, start + columns, keys[query_ids, columns]))
            if stop >= min(2 * seen, len(self.points)) or len(query_ids) > 16 * k * len(queries):
                self._merge_candidates(pending, candidate_filter, neighbours)
                pending, limit, seen = [], candidate_filter.limit(neighbours.radius), stop

    def _merge_candidates(
        self,
        parts: list[tuple[Ints, Ints, Keys]],
        candidate_filter: CandidateFilter,
        neighbours: Neighbourhood,
    ) -> None:
        query_ids, positions, keys = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(query_ids, kind="stable")
        query_ids, positions = query_ids[order], positions[order]
        neighbours.merge(
            query_ids,
            positions,
            candidate_filter.distances(query_ids, positions, keys[order]),
            self.labels,
        )

    def _build_filter(self, queries: Floats) -> CandidateFilter:
        if self.distance.is_euclidean:
            return Float32Filter(queries, self._rounded, self.distance)
        return ExactFilter(queries, self.points, self.distance)

    @cached_property
    def _rounded(self) -> Float32Points:
        return Float32Points(self.points)

    def _suits_tree(self, k: int) -> bool:
        rows, terms = self.points.shape
        plain = self.distance.metric in _EXPONENTS
        return plain and terms <= MAX_TREE_TERMS and rows in TREE_ROWS and 20 * k < rows

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self.points, balanced_tree=False)

    def _search_tree(
        self, queries: Floats, neighbours: Neighbourhood, cells: int, attempt: int = 0
    ) -> None:
        """Search the k-d tree. Queries with too many ties, or that overflow, use brute force."""
        if attempt == len(EXTRA_NEIGHBOURS):
            for chunk in row_slices(len(queries), 1, MAX_QUERIES):
                self._search_brute_force(queries[chunk], neighbours[chunk], cells)
            return
        k, exponent = neighbours.positions.shape[1], _EXPONENTS[self.distance.metric]
        in_range = np.abs(queries).max(axis=1) < 1e150
        distances, positions = self._tree.query(
            np.where(in_range[:, None], queries, 0), k + EXTRA_NEIGHBOURS[attempt], p=exponent
        )
        resolved = in_range & (distances[:, -1] > distances[:, k - 1] * TIE**2)
        positions = np.sort(positions[resolved], axis=1)
        differences = self.points[positions] - queries[resolved, None]
        exact = np.linalg.norm(differences, exponent, axis=2)
        query_ids = np.repeat(np.flatnonzero(resolved), positions.shape[1])
        neighbours.merge(query_ids, positions.ravel(), exact.ravel(), self.labels)
        if not resolved.all():
            rest = Neighbourhood.empty(len(queries) - len(positions), k, self.n_classes)
            self._search_tree(queries[~resolved], rest, cells, attempt + 1)
            neighbours[~resolved] = rest


_EXPONENTS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


def _select_candidates(
    keys: Keys, limit: Floats, k: int, candidate_filter: CandidateFilter
) -> tuple[Ints, Ints]:
    """Return the query and column indices of the keys that are within each query's limit.

    Queries whose smallest key exceeds the limit are skipped. If many keys pass, the limit is
    tightened from the tile itself: the k-th smallest of the minima of column groups is an upper
    bound on the k-th smallest key.
    """
    active = np.flatnonzero(_is_within_limit(keys.min(axis=1, keepdims=True), limit))
    keys, width = keys if len(active) == len(keys) else keys[active], keys.shape[1]
    flags = _is_within_limit(keys, limit[active])
    if width > k and np.count_nonzero(flags) > 4 * k * len(active):
        groups, kth = min(width, max(128, 8 * k)), np.zeros(len(limit))
        minima = keys[:, : width - width % groups].reshape(len(active), -1, groups).min(axis=1)
        kth[active] = np.partition(minima, k - 1, axis=1)[:, k - 1]
        flags = _is_within_limit(keys, np.minimum(limit, candidate_filter.widen(kth))[active])
    query_ids, columns = np.divmod(np.flatnonzero(flags), width)
    return active[query_ids], columns


def _is_within_limit(keys: Keys, limit: Floats) -> Flags:
    return np.asarray(keys <= np.nextafter(limit.astype(keys.dtype), np.inf)[:, None])
