"""Gower's distance: the mean difference over the terms that both rows have, or 1 with none.

A number's difference is its absolute one, and a category's is 0 or 1.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from app.classifiers.knn.neighbourhood import TIE
from app.classifiers.knn.tiles import Keys
from app.compute.arrays import Flags, Floats, Ints, row_slices

GAP = -1e300
"""Stands for a missing value, since stored arrays are finite."""
CHUNK_CELLS = 1 << 17
"""The distances of a few queries at a time stay in the processor's cache."""
MIN_GROUPS = 256

Integers = NDArray[np.integer[Any]]


class BatchDistances(NamedTuple):
    distances: Keys
    """Queries by rows."""
    mismatches: Integers
    """Likewise, how many differ of the categories that no query and no row lacks."""
    others: Ints
    """The terms besides those."""


class GowerRows:
    """Rows, stored by term, so that a query is compared with all of them in a few passes."""

    def __init__(self, points: Floats, coded: Flags, dtype: DTypeLike = np.float64) -> None:
        self._points, self._coded = points, coded
        self._gapped = (points == GAP).any(axis=0)
        self._number_terms = np.flatnonzero(~coded & ~self._gapped)
        self._code_terms = np.flatnonzero(coded & ~self._gapped)
        self._others = np.flatnonzero(~coded | self._gapped)
        self._numbers = points.T.take(self._number_terms, 0).astype(dtype, copy=False)
        codes = points.T.take(self._code_terms, 0)
        # A code is -1 or more. A query's code past all of these becomes the next one.
        self._no_code = float(codes.max(initial=0)) + 1
        self._codes = codes.astype(np.min_scalar_type(-int(self._no_code) - 1))

    def distances(self, queries: Floats) -> Keys:
        """Return queries by rows."""
        return self.compare(queries).distances

    def compare(self, queries: Floats) -> BatchDistances:
        numbers, codes, others = self._numbers, self._codes, self._others
        number_terms, code_terms, gapped = self._number_terms, self._code_terms, self._gapped
        if (lacking := queries == GAP).any():
            gapped = gapped | lacking.any(axis=0)
            others = np.flatnonzero(~self._coded | gapped)
            numbers, codes = numbers[~gapped[number_terms]], codes[~gapped[code_terms]]
            number_terms, code_terms = (at[~gapped[at]] for at in (number_terms, code_terms))
        own_codes = np.minimum(queries.T.take(code_terms, 0), self._no_code).astype(codes.dtype)
        mismatches = count_mismatches(own_codes, codes)
        total = mismatches.astype(numbers.dtype)
        _add_differences(queries.T.take(number_terms, 0).astype(numbers.dtype), numbers, total)
        if len(number_terms) + len(code_terms) < len(gapped):
            total = self._average_with_gaps(total, queries, gapped)
        else:
            total /= len(gapped)
        return BatchDistances(total, mismatches, others)

    def _average_with_gaps(self, total: Keys, queries: Floats, gapped: Flags) -> Keys:
        shared = np.full(total.shape, np.count_nonzero(~gapped), np.min_scalar_type(len(gapped)))
        for term in np.flatnonzero(gapped):
            mine, theirs = queries[:, term, None], self._points[:, term].copy()
            known = (mine != GAP) & (theirs != GAP)
            differences = mine != theirs if self._coded[term] else np.abs(mine - theirs)
            np.add(total, differences, out=total, where=known)
            shared += known
        return np.divide(total, shared, out=np.ones_like(total), where=shared > 0)


def count_mismatches(mine: Integers, theirs: Integers) -> Integers:
    """Given terms by queries and terms by rows, return queries by rows."""
    counts = np.empty((mine.shape[1], theirs.shape[1]), np.min_scalar_type(len(mine)))
    for some in row_slices(len(counts), theirs.size, 4 * CHUNK_CELLS):
        differs = theirs[:, None] != mine[:, some, None]
        np.add.reduce(differs.view(np.uint8), dtype=counts.dtype, out=counts[some])
    return counts


def _add_differences(mine: Keys, theirs: Keys, total: Keys) -> None:
    """Shaped as for `count_mismatches`."""
    for terms in row_slices(len(mine), total.size, CHUNK_CELLS):
        differences = theirs[terms, None] - mine[terms, :, None]
        np.abs(differences, out=differences)
        total += differences[0] if len(differences) == 1 else np.add.reduce(differences)


class GowerFilter:
    """Finds a query's near rows in float32, and computes the exact distances of only those.

    Let u = 2⁻²⁴, and let M be the largest magnitude of a row's number, or 1. Rounding moves a
    difference d by at most u·(2M + 2d). Adding up t of them and dividing moves their mean D by at
    most (t + 1)·u·D more. A row is skipped only if it is past the k-th by four times those errors.
    """

    def __init__(self, points: Floats, coded: Flags) -> None:
        self._points, self._coded = points, coded
        self._caps = np.where(coded, 1, np.inf)[:, None]
        self._rounded = GowerRows(points, coded, np.float32)
        largest = np.abs(points).max(initial=1, where=(points != GAP) & ~coded)
        self._factor = np.float32(TIE + 4 * (len(coded) + 3) * 2.0**-24)
        self._margin = np.float32(8 * largest * 2.0**-24)

    def candidates(self, queries: Floats, k: int) -> tuple[Ints, Ints, Floats]:
        """Return the query, position and distance of each row that may be among the k nearest."""
        chunks = row_slices(len(queries), len(self._points), CHUNK_CELLS)
        parts = [self._find(queries[some], k, some.start) for some in chunks]
        if len(parts) == 1:
            return parts[0]
        query_ids, positions, distances = map(np.concatenate, zip(*parts, strict=True))
        return query_ids, positions, distances

    def _find(self, queries: Floats, k: int, first: int) -> tuple[Ints, Ints, Floats]:
        keys, mismatches, others = self._rounded.compare(queries)
        limits = _bound_kth(keys, k) * self._factor + self._margin
        cells = (keys <= limits).ravel().nonzero()[0]
        query_ids = cells // keys.shape[1]
        positions, distances = cells - query_ids * keys.shape[1], np.empty(len(cells))
        for pairs in row_slices(len(cells), len(others), CHUNK_CELLS):
            mine = queries.T.take(others, 0).take(query_ids[pairs], 1)
            theirs = self._points.take(positions[pairs] * len(self._coded) + others[:, None])
            distances[pairs] = self._measure(mine, theirs, others, mismatches.take(cells[pairs]))
        return query_ids + first, positions, distances

    def _measure(self, mine: Floats, theirs: Floats, terms: Ints, mismatches: Integers) -> Floats:
        """`mine` and `theirs` are these terms by pairs. `mismatches` covers all other terms."""
        differences = np.minimum(np.abs(mine - theirs), self._caps.take(terms, 0))
        if min(mine.min(initial=0), theirs.min(initial=0)) > GAP:
            return np.asarray((np.add.reduce(differences) + mismatches) / len(self._coded))
        gaps = (mine == GAP) | (theirs == GAP)
        totals = np.add.reduce(np.where(gaps, 0, differences)) + mismatches
        shared = len(self._coded) - gaps.sum(axis=0)
        return np.asarray(np.divide(totals, shared, out=np.ones_like(totals), where=shared > 0))


def _bound_kth(keys: Keys, k: int) -> Keys:
    """Return for each query a value that k of its keys do not exceed, as a column.

    It is the k-th among the minima of groups of rows. Few of the k least keys share a group.
    """
    groups = max(8 * k, MIN_GROUPS)
    if len(keys) > 1 and (members := keys.shape[1] // groups) > 1:
        groups = keys.shape[1] // members
        keys = keys[:, : members * groups].reshape(-1, members, groups).min(axis=1)
    return np.partition(keys, k - 1)[:, k - 1 : k]
