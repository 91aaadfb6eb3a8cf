"""A tile of keys, and finding the few small ones in it.

One pass takes the minimum of each group of rows. All else reads those minima, and only the members
of the groups whose minimum is small.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from app.compute.arrays import Floats, Ints

Keys = NDArray[np.floating[Any]]

GROUP_ROWS = 16
MIN_GROUPS = 64


class Tile:
    """The keys, rows by queries, of consecutive training rows. A scan refills one tile, because
    new allocations move between threads and miss the CPU cache.

    Row j is in group j mod the number of groups. A cell is a flat index into the minima, groups by
    queries. Keys are compared by <, so the infinite padding is never within a limit.
    """

    def __init__(self, rows: int, queries: int, k: int, dtype: DTypeLike) -> None:
        self._buffer: Keys = np.empty((rows + GROUP_ROWS, queries), dtype)
        self._queries = queries
        # Among 8k groups or more, the k smallest keys seldom share one.
        self._min_groups = max(8 * k, MIN_GROUPS)

    def fill(self, rows: slice, write_keys: Callable[[slice, Keys], object]) -> None:
        self._start, count = rows.start, rows.stop - rows.start
        members = max(1, min(GROUP_ROWS, count // self._min_groups))
        keys = self._buffer[: count + -count % members]
        write_keys(rows, keys[:count])
        keys[count:] = np.inf
        self._members = keys.reshape(members, -1)
        minima = keys if members == 1 else self._members.min(axis=0)
        self._minima: Keys = minima.reshape(-1, self._queries)

    def kth_minimum(self, k: int) -> Floats:
        """For each query, a value that at least k of its keys do not exceed."""
        return np.partition(self._minima.T, k - 1)[:, k - 1].astype(np.float64)

    def best_rows(self, count: int) -> Ints:
        """For each query, the positions of the rows that have the `count` smallest minima."""
        groups = np.argpartition(self._minima.T, count - 1)[:, :count]
        cells = groups * self._queries + np.arange(self._queries)[:, None]
        return self._positions(groups, self._members.take(cells, axis=1).argmin(axis=0))

    def groups_within(self, limit: Keys) -> Ints:
        """Return the cells whose minimum is within the query's limit."""
        return (self._minima < limit).ravel().nonzero()[0]

    def rows_within(self, limit: Keys, cells: Ints) -> tuple[Ints, Ints, Keys]:
        """Return the query, position and key of each row in these cells that is within the limit,
        in order of position."""
        groups, query_ids = np.divmod(cells, self._queries)
        keys = self._members.take(cells, axis=1)
        found = (keys < limit[query_ids]).ravel().nonzero()[0]
        members, chosen = np.divmod(found, len(cells))
        return query_ids[chosen], self._positions(groups[chosen], members), keys.take(found)

    def _positions(self, groups: Ints, members: Ints) -> Ints:
        return np.asarray(self._start + groups + len(self._minima) * members)
