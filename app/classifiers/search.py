"""Exact nearest-neighbour search, by brute force or, in few dimensions, with a k-d tree."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import Any

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints, row_slices
from app.classifiers.distances import Distance
from app.classifiers.neighbourhood import TIE, Neighbourhood
from app.classifiers.sieves import Direct, Keys, Rounded, Shortlist, Sieve
from app.threads import in_threads

TILE_CELLS = 1 << 19
"""Queries times training rows in one tile, chosen so that a tile fits in the CPU cache."""
MIN_QUERIES, MAX_QUERIES = 16, 512
WIDE = 128
"""From this many terms, the matrix product dominates the cost and larger tiles are faster."""
MAX_TREE_TERMS = 6
TREE_ROWS = range(2_000, 20_000_000)
EXTRA_NEIGHBOURS = (1, 32)
"""How many neighbours beyond k to ask of the tree in each attempt to find all ties."""


@dataclass(frozen=True)
class Index:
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
            in_threads(
                [partial(search, queries[chunk], neighbours[chunk], cells) for chunk in chunks]
            )
        )
        return neighbours

    def _search_brute_force(self, queries: Floats, neighbours: Neighbourhood, cells: int) -> None:
        """Scan the training rows tile by tile. Each time the number of rows scanned doubles,
        compute the candidates' exact distances and shrink the search radius."""
        candidate_filter, k = self._build_filter(queries), neighbours.positions.shape[1]
        size = max(k, cells // len(queries))
        limit = candidate_filter.limit(neighbours.reach)
        seen = 0
        pending: list[tuple[Ints, Ints, Keys]] = []
        for start in range(0, len(self.points), size):
            keys, stop = candidate_filter.keys(slice(start, start + size)), start + size
            query_ids, columns = _select_candidates(keys, limit, k, candidate_filter)
            pending.append((query_ids, start + columns, keys[query_ids, columns]))
            if stop >= min(2 * seen, len(self.points)) or len(query_ids) > 16 * k * len(queries):
                self._merge_candidates(pending, candidate_filter, neighbours)
                pending, limit, seen = [], candidate_filter.limit(neighbours.reach), stop

    def _merge_candidates(
        self,
        parts: list[tuple[Ints, Ints, Keys]],
        candidate_filter: Sieve,
        neighbours: Neighbourhood,
    ) -> None:
        query_ids, positions, keys = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(query_ids, kind="stable")
        query_ids, positions = query_ids[order], positions[order]
        neighbours.absorb(
            query_ids,
            positions,
            candidate_filter.distances(query_ids, positions, keys[order]),
            self.labels,
        )

    def _build_filter(self, queries: Floats) -> Sieve:
        if self.distance.is_euclidean:
            return Shortlist(queries, self._rounded, self.distance)
        return Direct(queries, self.points, self.distance)

    @cached_property
    def _rounded(self) -> Rounded:
        return Rounded(self.points)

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
        neighbours.absorb(query_ids, positions.ravel(), exact.ravel(), self.labels)
        if not resolved.all():
            rest = Neighbourhood.empty(len(queries) - len(positions), k, self.n_classes)
            self._search_tree(queries[~resolved], rest, cells, attempt + 1)
            neighbours[~resolved] = rest


_EXPONENTS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


def _select_candidates(
    keys: Keys, limit: Floats, k: int, candidate_filter: Sieve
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
        flags = _is_within_limit(keys, np.minimum(limit, candidate_filter.widened(kth))[active])
    query_ids, columns = np.divmod(np.flatnonzero(flags), width)
    return active[query_ids], columns


def _is_within_limit(keys: Keys, limit: Floats) -> Flags:
    return np.asarray(keys <= np.nextafter(limit.astype(keys.dtype), np.inf)[:, None])
