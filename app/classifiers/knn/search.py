"""Exact nearest-neighbour search: a filtered scan of the rows, or in few dimensions a k-d tree.

A scan skips the rows that a filter proves to be outside the search radius, and computes the exact
distances of the rest. A Euclidean scan filters by the rows' projections where that saves work.
A large batch skips whole leaves of rows where that saves more. A small table under Gower's distance
is filtered whole.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil, inf, log, sqrt
from typing import Any, NamedTuple

import numpy as np

from app.classifiers.knn.distances import Distance
from app.classifiers.knn.filters import (
    CandidateFilter,
    ExactFilter,
    Float32Filter,
    Float32Points,
    LeafFilter,
    ProjectedFilter,
)
from app.classifiers.knn.gower import GowerFilter
from app.classifiers.knn.leaves import MAX_LEAF_ROWS, Leaves, leaf_cost
from app.classifiers.knn.neighbourhood import TIE, Neighbourhood
from app.classifiers.knn.projection import KEY_COST, MIN_ROWS, TRIAL_QUERIES, candidate_cost
from app.classifiers.knn.tiles import Keys, Tile
from app.compute.arrays import Floats, Ints, row_slices
from app.compute.threads import one_blas_thread, run_in_threads


class Tiling(NamedTuple):
    queries: int
    """The most queries that one thread searches for at a time."""
    cells: int
    """Queries times training rows in one tile of keys."""
    unthreaded: int = 0
    """Up to so many queries times training rows, threads cost more to start than they save."""


NARROW = Tiling(512, 1 << 19)
"""Reading the keys takes about as long as computing them, so a tile should fit in the CPU cache."""
WIDE = Tiling(1_024, 1 << 21)
"""The matrix product dominates, and is faster on larger tiles."""
WIDE_PROJECTED = Tiling(256, 1 << 24)
"""Exact distances are costly, and a tile of many rows gives a small radius before any is needed."""
WHOLE = Tiling(512, 1 << 20, 1 << 20)
"""Of a table so small that a few queries' keys for all of its rows fit the cache."""
MAX_WHOLE_ROWS, MAX_WHOLE_CELLS = 1 << 15, 1 << 20
MAX_LEAF_DISTANCES = 1 << 21
"""The most leaves times queries in one thread."""
TREE = Tiling(2_048, 1 << 19)
MIN_WIDE_TERMS = 128
MIN_QUERIES = 16
READ_COST = 16
"""Reading the rows from memory takes as long as multiplying them by this many queries."""
MERGED_PAIRS = 1 << 14
MAX_TREE_TERMS = 6
TREE_ROWS = range(2_000, 20_000_000)
EXTRA_NEIGHBOURS = (1, 32)
"""How many neighbours beyond k to ask of the tree in each attempt to find all ties."""


@dataclass(frozen=True)
class NeighbourIndex:
    points: Floats
    labels: Ints
    n_classes: int
    distance: Distance
    usual_k: int
    """The k that the projection is chosen for. A search may ask for any other."""

    def nearest(self, queries: Floats, k: int) -> Neighbourhood:
        """Find each query's k nearest rows."""
        if self._suits_tree(k):
            return self._in_parallel(self._search_tree, TREE, queries, k)
        if self._whole is not None:
            return self._in_parallel(self._search_whole, WHOLE, queries, k)
        if self._suits_leaves(len(queries), k):
            return self._in_parallel(self._search_leaves, self._leaf_tiling, queries, k)
        if self._projected is None or not self._passes_trial(queries, k):
            return self.brute_force(queries, k)
        return self._in_parallel(self._search_projected, self._projected_tiling, queries, k)

    def brute_force(self, queries: Floats, k: int) -> Neighbourhood:
        """The same answer without a tree or a projection, which a few queries would not repay."""
        return self._in_parallel(self._search_brute_force, self._tiling, queries, k)

    def _in_parallel(
        self,
        search: Callable[[Floats, Neighbourhood], None],
        tiling: Tiling,
        queries: Floats,
        k: int,
    ) -> Neighbourhood:
        queries = np.ascontiguousarray(queries)
        neighbours = Neighbourhood.empty(len(queries), k, self.n_classes)
        if len(queries) <= max(MIN_QUERIES, tiling.unthreaded // len(self.points)):
            search(queries, neighbours)
            return neighbours
        tasks = ceil(len(queries) / max(1, min(tiling.queries, tiling.cells // (4 * k))))
        step = max(MIN_QUERIES, ceil(len(queries) / max(2, tasks)))
        chunks = [slice(start, start + step) for start in range(0, len(queries), step)]
        list(run_in_threads([partial(search, queries[part], neighbours[part]) for part in chunks]))
        return neighbours

    @property
    def _tiling(self) -> Tiling:
        return WIDE if self.points.shape[1] >= MIN_WIDE_TERMS else NARROW

    @property
    def _projected_tiling(self) -> Tiling:
        return WIDE_PROJECTED if self._tiling is WIDE else NARROW

    @cached_property
    def _rounded(self) -> Float32Points:
        return Float32Points.of(self.points)

    @cached_property
    def _projected(self) -> Float32Points | None:
        # In small tiles the radius shrinks gradually. On average it is about the 2k-th distance.
        k = self.usual_k * (2 if self._tiling is NARROW else 1)
        return self._rounded.projected(k) if self.distance.is_euclidean else None

    @cached_property
    def _whole(self) -> GowerFilter | None:
        is_small = len(self.points) <= MAX_WHOLE_ROWS and self.points.size <= MAX_WHOLE_CELLS
        applies = is_small and self.distance.metric == "gower"
        return GowerFilter(self.points, self.distance.coded) if applies else None

    def _search_whole(self, queries: Floats, neighbours: Neighbourhood) -> None:
        assert self._whole is not None
        for some in row_slices(len(queries), len(self.points), WHOLE.cells):
            found = self._whole.candidates(queries[some], neighbours.positions.shape[1])
            neighbours[some].fill(*found, self.labels)

    def _suits_leaves(self, queries: int, k: int) -> bool:
        """Whether they are cheaper than a scan. They are made once a batch could repay them."""
        rows, terms = self.points.shape
        is_narrow = self.distance.is_euclidean and self._tiling is NARROW
        if not is_narrow or rows < MIN_ROWS or 16 * k > MAX_LEAF_ROWS or queries <= MIN_QUERIES:
            return False
        scan = (self._projected or self._rounded).width + KEY_COST
        each = min(queries // 2, self._leaf_tiling.queries)
        if not self._rounded.is_copied or leaf_cost(terms, 0, each) >= scan:
            return False
        return leaf_cost(terms, self._reached_share, each) < scan

    @property
    def _leaf_tiling(self) -> Tiling:
        leaves = ceil(2 * len(self.points) / MAX_LEAF_ROWS)
        return WIDE._replace(queries=min(WIDE.queries, MAX_LEAF_DISTANCES // leaves))

    @cached_property
    def _leaves(self) -> Leaves:
        with one_blas_thread():
            return Leaves.of(self._rounded)

    @cached_property
    def _reached_share(self) -> float:
        """How many of the leaves a query reaches, by a trial with some of the training rows."""
        trial = self.points[:: len(self.points) // TRIAL_QUERIES]
        radius = self.brute_force(trial, self.usual_k + 1).radius
        candidate_filter = LeafFilter(trial, self._rounded, self.distance)
        distances = self._leaves.distances(candidate_filter.scaled)
        return float(np.mean(distances <= candidate_filter.reach(radius)))

    def _search_leaves(self, queries: Floats, neighbours: Neighbourhood) -> None:
        """Search each query's nearest leaf, and then those others that its radius reaches."""
        candidate_filter = LeafFilter(queries, self._rounded, self.distance)
        distances = self._leaves.distances(candidate_filter.scaled)
        own = distances.argmin(axis=0) == np.arange(len(distances))[:, None]
        for visits in own, ~own:
            self._scan_leaves(candidate_filter, neighbours, np.where(visits, distances, np.nan))

    def _scan_leaves(
        self, candidate_filter: LeafFilter, neighbours: Neighbourhood, distances: Keys
    ) -> None:
        """`distances` are leaves by queries, and NaN for a leaf that a query is not to visit."""
        k, found = neighbours.positions.shape[1], 0
        pending: list[tuple[Ints, Ints, Keys]] = []
        radius = neighbours.radius
        limits, reach = candidate_filter.limit(radius), candidate_filter.reach(radius)
        for positions, own in zip(self._leaves.positions, distances, strict=True):
            if not len(ids := (own <= reach).nonzero()[0]):
                continue
            tile, limit = candidate_filter.tile(positions, ids, k), limits.take(ids)
            if len(groups := tile.groups_within(limit)) > 4 * k * len(ids):
                limit = np.minimum(limit, candidate_filter.limit_among(tile, k, ids))
                groups = tile.groups_within(limit)
            query_ids, rows, keys = tile.rows_within(limit, groups)
            pending.append((ids.take(query_ids), positions.take(rows), keys))
            if (found := found + len(rows)) > 4 * neighbours.positions.size:
                self._merge_candidates(pending, candidate_filter, neighbours)
                pending, found, radius = [], 0, neighbours.radius
                limits, reach = candidate_filter.limit(radius), candidate_filter.reach(radius)
        self._merge_candidates(pending, candidate_filter, neighbours)

    def _search_brute_force(
        self, queries: Floats, neighbours: Neighbourhood, first: int = 0
    ) -> None:
        candidate_filter = (
            Float32Filter(queries, self._rounded, self.distance)
            if self.distance.is_euclidean
            else ExactFilter(queries, self.points, self.distance)
        )
        rows = range(first, len(self.points))
        self._scan(candidate_filter, neighbours, rows, self._tiling.cells, lambda _: inf)

    def _search_projected(self, queries: Floats, neighbours: Neighbourhood) -> None:
        scanned = self._scan_projected(queries, neighbours, len(self.points))
        if scanned < len(self.points):
            self._search_brute_force(queries, neighbours, scanned)

    def _passes_trial(self, queries: Floats, k: int) -> bool:
        """A wide tile is too much work to waste, so try a few of the queries on a few rows."""
        if self._tiling is NARROW or len(queries) < 4 * MIN_QUERIES:
            return True
        trial, rows = queries[:: len(queries) // MIN_QUERIES], max(k, len(self.points) // 32)
        neighbours = Neighbourhood.empty(len(trial), k, self.n_classes)
        with one_blas_thread():  # BLAS's threads would go on spinning during the search.
            return self._scan_projected(trial, neighbours, rows) == rows

    def _scan_projected(self, queries: Floats, neighbours: Neighbourhood, stop: int) -> int:
        """Scan the projections, but only while their candidates cost less than they save. Queries
        unlike the training rows can leave every row a candidate."""
        assert self._projected is not None
        (rows, terms), k = self.points.shape, neighbours.positions.shape[1]
        saved = (terms - self._projected.width) * (len(queries) + READ_COST) / candidate_cost(terms)

        def budget(seen: int) -> float:
            """Any scan finds about k·log(seen/k) candidates. The others grow about as √seen."""
            return float(len(queries) * k * (1 + log(seen / k)) + saved * sqrt(seen * rows))

        # A wide row is costly to fetch, and its float32 copy half as much.
        unprojected = self._rounded if self._tiling is WIDE and self._rounded.is_copied else None
        candidate_filter = ProjectedFilter(queries, self._projected, unprojected, self.distance)
        cells = self._projected_tiling.cells
        return self._scan(candidate_filter, neighbours, range(stop), cells, budget)

    def _scan(
        self,
        candidate_filter: CandidateFilter,
        neighbours: Neighbourhood,
        rows: range,
        cells: int,
        budget: Callable[[int], float],
    ) -> int:
        """Scan the training rows tile by tile. Each time the number of rows scanned doubles,
        compute the candidates' exact distances and shrink the search radius.

        Stop before a tile whose candidates exceed the budget for that many rows. Return the
        position of the first row not scanned.
        """
        queries, k = neighbours.positions.shape
        size, limit = max(k, cells // queries), candidate_filter.limit(neighbours.radius)
        tile, merged, found = Tile(min(size, len(rows)), queries, k, limit.dtype), rows.start, 0
        pending: list[tuple[Ints, Ints, Keys]] = []
        for start in rows[::size]:
            stop = min(start + size, rows.stop)
            tile.fill(slice(start, stop), candidate_filter.write_keys)
            groups = tile.groups_within(limit)
            if len(groups) > 4 * k * queries:
                limit = np.minimum(limit, candidate_filter.tile_limit(tile, k))
                groups = tile.groups_within(limit)
            # Each group holds a candidate. That count comes first, since listing them is slower.
            if found + (added := len(groups)) <= budget(stop):
                candidates = tile.rows_within(limit, groups)
                added = len(candidates[0])
            if (found := found + added) > budget(stop):
                self._merge_candidates(pending, candidate_filter, neighbours)
                return start
            pending.append(candidates)
            if stop >= min(2 * merged, rows.stop) or added > 16 * k * queries:
                self._merge_candidates(pending, candidate_filter, neighbours)
                pending, limit, merged = [], candidate_filter.limit(neighbours.radius), stop
        return rows.stop

    def _merge_candidates(
        self,
        parts: list[tuple[Ints, Ints, Keys]],
        candidate_filter: CandidateFilter,
        neighbours: Neighbourhood,
    ) -> None:
        if not parts:
            return
        query_ids, positions, keys = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(query_ids.astype(np.int16), kind="stable")  # A radix sort.
        # A merge pads every query's candidates to the longest list, so it gets few at a time.
        for pairs in row_slices(len(order), 1, MERGED_PAIRS):
            ids, rows = query_ids[order[pairs]], positions[order[pairs]]
            distances = candidate_filter.distances(ids, rows, keys[order[pairs]])
            neighbours.merge(ids, rows, distances, self.labels)

    def _suits_tree(self, k: int) -> bool:
        rows, terms = self.points.shape
        plain = self.distance.metric in _EXPONENTS
        return plain and terms <= MAX_TREE_TERMS and rows in TREE_ROWS and 20 * k < rows

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self.points, balanced_tree=False)

    def _search_tree(self, queries: Floats, neighbours: Neighbourhood, attempt: int = 0) -> None:
        """Search the k-d tree. Queries with too many ties, or that overflow, use brute force."""
        if attempt == len(EXTRA_NEIGHBOURS):
            for chunk in row_slices(len(queries), 1, NARROW.queries):
                self._search_brute_force(queries[chunk], neighbours[chunk])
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
            self._search_tree(queries[~resolved], rest, attempt + 1)
            neighbours[~resolved] = rest


_EXPONENTS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}
