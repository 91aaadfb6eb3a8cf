"""Gower's distance: the mean difference over the terms that both rows have, or 1 with none.

A number's difference is its absolute one, and a category's is 0 or 1.
"""

import numpy as np
from numpy.typing import DTypeLike

from app.classifiers.knn.neighbourhood import TIE
from app.classifiers.knn.tiles import Keys
from app.compute.arrays import Flags, Floats, Ints, row_slices

GAP = -1e300
"""Stands for a missing value, since stored arrays are finite."""
CHUNK_BYTES = 1 << 19
"""The differences of a few queries at a time stay in the processor's cache."""


class GowerRows:
    """Rows, stored by term, so that a query is compared with all of them in a few passes."""

    def __init__(self, points: Floats, coded: Flags, dtype: DTypeLike = np.float64) -> None:
        self._points, self._coded = points, coded
        self._gapped = (points == GAP).any(axis=0)
        self._number_terms = np.flatnonzero(~coded & ~self._gapped)
        self._code_terms = np.flatnonzero(coded & ~self._gapped)
        self._numbers = points.T.take(self._number_terms, 0)[:, None].astype(dtype, copy=False)
        codes = points.T.take(self._code_terms, 0)[:, None]
        # A code is -1 or more. A query's code past all of these becomes the next one.
        self._no_code = float(codes.max(initial=0)) + 1
        self._codes = codes.astype(np.min_scalar_type(-int(self._no_code) - 1))
        self._count_type = np.min_scalar_type(len(codes))

    def distances(self, queries: Floats) -> Keys:
        """Return queries by rows."""
        numbers, codes = self._numbers, self._codes
        number_terms, code_terms, gapped = self._number_terms, self._code_terms, self._gapped
        if (lacking := queries == GAP).any():
            gapped = gapped | lacking.any(axis=0)
            numbers, codes = numbers[~gapped[number_terms]], codes[~gapped[code_terms]]
            number_terms, code_terms = (at[~gapped[at]] for at in (number_terms, code_terms))
        own_numbers = queries.T.take(number_terms, 0)[:, :, None].astype(numbers.dtype)
        own_codes = np.minimum(queries.T.take(code_terms, 0), self._no_code).astype(codes.dtype)
        total = np.empty((len(queries), len(self._points)), numbers.dtype)
        for some in row_slices(len(queries), numbers.nbytes + codes.nbytes, CHUNK_BYTES):
            differences = numbers - own_numbers[:, some]
            np.add.reduce(np.abs(differences, out=differences), out=total[some])
            mismatches = (codes != own_codes[:, some, None]).view(np.uint8)
            total[some] += np.add.reduce(mismatches, dtype=self._count_type)
        if len(number_terms) + len(code_terms) < len(gapped):
            return self._average_with_gaps(total, queries, gapped)
        total /= len(gapped)
        return total

    def _average_with_gaps(self, total: Keys, queries: Floats, gapped: Flags) -> Keys:
        shared = np.full(total.shape, np.count_nonzero(~gapped), np.min_scalar_type(len(gapped)))
        for term in np.flatnonzero(gapped):
            mine, theirs = queries[:, term, None], self._points[:, term].copy()
            known = (mine != GAP) & (theirs != GAP)
            differences = mine != theirs if self._coded[term] else np.abs(mine - theirs)
            np.add(total, differences, out=total, where=known)
            shared += known
        return np.divide(total, shared, out=np.ones_like(total), where=shared > 0)


class GowerFilter:
    """Finds a query's near rows in float32, and computes the exact distances of only those.

    Let u = 2⁻²⁴, and let M be the largest magnitude of a row's number, or 1. Rounding moves a
    difference d by at most u·(2M + 2d). Adding up t of them and dividing moves their mean D by at
    most (t + 1)·u·D more. A row is skipped only if it is past the k-th by four times those errors.
    """

    def __init__(self, points: Floats, coded: Flags) -> None:
        self._points, self._coded = points, coded
        self._caps = np.where(coded, 1, np.inf)
        self._rounded = GowerRows(points, coded, np.float32)
        largest = np.abs(points).max(initial=1, where=(points != GAP) & ~coded)
        self._factor = np.float32(TIE + 4 * (len(coded) + 3) * 2.0**-24)
        self._margin = np.float32(8 * largest * 2.0**-24)

    def candidates(self, queries: Floats, k: int) -> tuple[Ints, Ints, Floats]:
        """Return the query, position and distance of each row that may be among the k nearest."""
        keys = self._rounded.distances(queries)
        limits = np.partition(keys, k - 1)[:, k - 1 : k] * self._factor + self._margin
        query_ids, positions = np.divmod((keys <= limits).ravel().nonzero()[0], keys.shape[1])
        distances = np.empty(len(positions))
        for pairs in row_slices(len(positions), 8 * len(self._coded), CHUNK_BYTES):
            mine, theirs = queries.take(query_ids[pairs], 0), self._points.take(positions[pairs], 0)
            distances[pairs] = self._measure(mine, theirs)
        return query_ids, positions, distances

    def _measure(self, mine: Floats, theirs: Floats) -> Floats:
        differences = np.abs(mine - theirs)
        np.minimum(differences, self._caps, out=differences)
        if min(mine.min(initial=0), theirs.min(initial=0)) > GAP:
            return np.asarray(np.einsum("ij->i", differences) / len(self._coded))
        known = (mine != GAP) & (theirs != GAP)
        totals, shared = np.einsum("ij->i", np.where(known, differences, 0)), known.sum(axis=1)
        return np.asarray(np.divide(totals, shared, out=np.ones_like(totals), where=shared > 0))
