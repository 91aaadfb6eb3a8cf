"""A tile of keys, and finding the few small ones in it.

One pass takes the minimum of each group of rows. All else reads those minima, and only the members
of the groups whose minimum is small.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.classifiers.arrays import Flags, Floats, Ints

Keys = NDArray[np.floating[Any]]

GROUP_ROWS = 16
MIN_GROUPS = 64


class Tile:
    """The keys, queries by rows, of the training rows from `start` on. Many queries are fastest
    with each row's keys contiguous."""

    def __init__(self, keys: Keys, start: int, k: int) -> None:
        self._keys, self._start = keys, start
        queries, rows = keys.shape
        # Column j is in group j mod `groups`. Among 8k or more, the k least keys seldom meet.
        members = max(1, min(GROUP_ROWS, rows // max(8 * k, MIN_GROUPS)))
        self._groups, rest = divmod(rows, members)
        grouped = keys[:, : rows - rest].reshape(queries, members, -1)
        self._minima: Keys = keys if members == 1 else grouped.min(axis=1)
        if rest:
            self._minima[:, :rest] = np.minimum(self._minima[:, :rest], keys[:, -rest:])

    def kth_minimum(self, k: int) -> Floats:
        """For each query, a value that at least k of its keys do not exceed."""
        return np.partition(self._minima, k - 1, axis=1)[:, k - 1].astype(np.float64)

    def best_rows(self, count: int) -> Ints:
        """For each query, the positions of the rows that have the `count` smallest minima."""
        groups = np.argpartition(self._minima, count - 1, axis=1)[:, :count]
        keys = self._members(np.arange(len(groups)).repeat(count), groups.ravel())
        members = np.nanargmin(keys, axis=0).reshape(-1, count)
        return np.asarray(self._start + groups + self._groups * members)

    def groups_within(self, limit: Floats) -> Flags:
        return np.asarray(self._minima <= self._round_up(limit)[:, None])

    def rows_within(self, limit: Floats, groups: Flags) -> tuple[Ints, Ints, Keys]:
        """Return the query, position and key of each row of these groups that is within the limit,
        in order of position."""
        group_ids, query_ids = np.divmod(np.flatnonzero(groups.T), len(groups))
        keys = self._members(query_ids, group_ids)
        found = np.flatnonzero(keys <= self._round_up(limit)[query_ids])
        members, pairs = np.divmod(found, len(query_ids))
        positions = self._start + group_ids[pairs] + self._groups * members
        return query_ids[pairs], positions, keys.take(found)

    def _members(self, query_ids: Ints, group_ids: Ints) -> Keys:
        """Return the keys of these (query, group) pairs, members by pairs, padded with NaN."""
        rows, offsets = self._keys.shape[1], np.arange(0, self._keys.shape[1], self._groups)
        query_step, row_step = (stride // self._keys.itemsize for stride in self._keys.strides)
        cells = query_ids * query_step + group_ids * row_step + offsets[:, None] * row_step
        keys: Keys = self._keys.ravel("K").take(cells, mode="clip")
        keys[-1, group_ids >= rows - offsets[-1]] = np.nan
        return keys

    def _round_up(self, limit: Floats) -> Keys:
        return np.asarray(np.nextafter(limit.astype(self._keys.dtype), np.inf))
