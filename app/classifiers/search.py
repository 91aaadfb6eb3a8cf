"""Exact nearest-neighbour search: a scan of the training rows, or in few dimensions a k-d tree."""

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
"""Queries times rows: their keys stay in the processor's cache."""
MIN_QUERIES, MAX_QUERIES = 16, 512
WIDE = 128
"""From so many terms the product outweighs all else, and is quicker in larger tiles."""
MAX_TREE_TERMS = 6
TREE_ROWS = range(2_000, 20_000_000)
SPARES = (1, 32)
"""Rows asked of the tree beyond the k-th, at each attempt to see where its ties end."""


@dataclass(frozen=True)
class Index:
    points: Floats
    labels: Ints
    n_classes: int
    distance: Distance

    def nearest(self, queries: Floats, k: int) -> Neighbourhood:
        queries = np.ascontiguousarray(queries)
        found = Neighbourhood.empty(len(queries), k, self.n_classes)
        cells, most = TILE_CELLS, 4 * MAX_QUERIES if self._suits_tree(k) else MAX_QUERIES
        if self.points.shape[1] >= WIDE:
            cells, most = 4 * cells, 2 * most
        tasks = ceil(len(queries) / max(1, min(most, cells // (4 * k))))
        step = max(MIN_QUERIES, ceil(len(queries) / max(2, tasks)))
        search = self._by_tree if self._suits_tree(k) else self._by_scan
        runs = [slice(start, start + step) for start in range(0, len(queries), step)]
        list(in_threads([partial(search, queries[run], found[run], cells) for run in runs]))
        return found

    def _by_scan(self, queries: Floats, found: Neighbourhood, cells: int) -> None:
        """Candidates are measured, and the reach narrowed, each time the rows seen have doubled."""
        sieve, k = self._sieve(queries), found.positions.shape[1]
        size, limit, seen = max(k, cells // len(queries)), sieve.limit(found.reach), 0
        pending: list[tuple[Ints, Ints, Keys]] = []
        for start in range(0, len(self.points), size):
            keys, stop = sieve.keys(slice(start, start + size)), start + size
            lines, columns = _within(keys, limit, k, sieve)
            pending.append((lines, start + columns, keys[lines, columns]))
            if stop >= min(2 * seen, len(self.points)) or len(lines) > 16 * k * len(queries):
                self._absorb(pending, sieve, found)
                pending, limit, seen = [], sieve.limit(found.reach), stop

    def _absorb(
        self, parts: list[tuple[Ints, Ints, Keys]], sieve: Sieve, found: Neighbourhood
    ) -> None:
        lines, positions, keys = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(lines, kind="stable")
        lines, positions = lines[order], positions[order]
        found.absorb(lines, positions, sieve.distances(lines, positions, keys[order]), self.labels)

    def _sieve(self, queries: Floats) -> Sieve:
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

    def _by_tree(self, queries: Floats, found: Neighbourhood, cells: int, attempt: int = 0) -> None:
        """A query whose ties outrun the spare rows, or whose distances overflow, is scanned."""
        if attempt == len(SPARES):
            for run in row_slices(len(queries), 1, MAX_QUERIES):
                self._by_scan(queries[run], found[run], cells)
            return
        k, exponent = found.positions.shape[1], _EXPONENTS[self.distance.metric]
        sane = np.abs(queries).max(axis=1) < 1e150
        distances, positions = self._tree.query(
            np.where(sane[:, None], queries, 0), k + SPARES[attempt], p=exponent
        )
        settled = sane & (distances[:, -1] > distances[:, k - 1] * TIE**2)
        positions = np.sort(positions[settled], axis=1)
        differences = self.points[positions] - queries[settled, None]
        exact = np.linalg.norm(differences, exponent, axis=2)
        lines = np.repeat(np.flatnonzero(settled), positions.shape[1])
        found.absorb(lines, positions.ravel(), exact.ravel(), self.labels)
        if not settled.all():
            rest = Neighbourhood.empty(len(queries) - len(positions), k, self.n_classes)
            self._by_tree(queries[~settled], rest, cells, attempt + 1)
            found[~settled] = rest


_EXPONENTS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


def _within(keys: Keys, limit: Floats, k: int, sieve: Sieve) -> tuple[Ints, Ints]:
    """The lines and columns of the keys within the limit. Most lines have none, as their minima
    show. Where there are many, the tile's own least keys narrow the limit: the k-th least of
    the minima of any groups is no less than the k-th least of all."""
    hit = np.flatnonzero(_at_most(keys.min(axis=1, keepdims=True), limit))
    keys, width = keys if len(hit) == len(keys) else keys[hit], keys.shape[1]
    flags = _at_most(keys, limit[hit])
    if width > k and np.count_nonzero(flags) > 4 * k * len(hit):
        groups, kth = min(width, max(128, 8 * k)), np.zeros(len(limit))
        minima = keys[:, : width - width % groups].reshape(len(hit), -1, groups).min(axis=1)
        kth[hit] = np.partition(minima, k - 1, axis=1)[:, k - 1]
        flags = _at_most(keys, np.minimum(limit, sieve.widened(kth))[hit])
    lines, columns = np.divmod(np.flatnonzero(flags), width)
    return hit[lines], columns


def _at_most(keys: Keys, limit: Floats) -> Flags:
    return np.asarray(keys <= np.nextafter(limit.astype(keys.dtype), np.inf)[:, None])
