"""A design matrix of which some columns are dense and the others sparse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class SplitMatrix:
    """Stands for [dense, sparse − offsets], with its columns at the positions `order`.

    Centring would fill the sparse columns, so the offsets are applied in each product instead.
    """

    dense: NDArray[Any]
    sparse: Any
    """A SciPy CSR array."""
    offsets: NDArray[np.float64]
    order: NDArray[np.int64]

    __array_ufunc__ = None  # So that `array @ matrix` calls `__rmatmul__`.

    @classmethod
    def of(
        cls,
        dense: NDArray[Any],
        parts: Sequence[Any],
        order: NDArray[np.int64],
        centres: NDArray[np.float64],
        gains: NDArray[np.float64],
    ) -> Self:
        """Centre and scale the sparse `parts`. `centres` and `gains` are by position."""
        from scipy import sparse

        x, at = parts[0], order[dense.shape[1] :]
        if len(parts) > 1:
            x = sparse.hstack(parts, format="csr")
        if ((own_gains := gains[at]) != 1).any():
            x = sparse.csr_array((x.data * own_gains[x.indices], x.indices, x.indptr), x.shape)
        return cls(dense, x, centres[at] * own_gains, order)

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        from scipy import sparse

        rest = sparse.vstack([part.sparse for part in parts], format="csr")
        return replace(parts[0], dense=np.concatenate([p.dense for p in parts]), sparse=rest)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), len(self.order)

    @property
    def dense_columns(self) -> NDArray[np.int64]:
        return self.order[: self.dense.shape[1]]

    @property
    def sparse_columns(self) -> NDArray[np.int64]:
        return self.order[self.dense.shape[1] :]

    @cached_property
    def _transposed(self) -> Any:
        return self.sparse.T

    def __getitem__(self, key: Any) -> Self:
        """Select rows, or with `[:, ascending positions]` columns."""
        if not isinstance(key, tuple):
            return replace(self, dense=self.dense[key], sparse=self.sparse[key])
        kept = np.isin(self.order, key[1])
        of_dense, of_sparse = np.split(kept, [self.dense.shape[1]])
        rest, order = self.sparse[:, of_sparse], np.searchsorted(key[1], self.order[kept])
        return type(self)(self.dense[:, of_dense], rest, self.offsets[of_sparse], order)

    def __matmul__(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        of_dense = weights[self.dense_columns].astype(self.dense.dtype, copy=False)
        of_sparse = weights[self.sparse_columns]
        return np.asarray(
            self.sparse @ of_sparse - self.offsets @ of_sparse + self.dense @ of_dense
        )

    def __rmatmul__(self, left: NDArray[np.float64]) -> NDArray[np.float64]:
        products = np.empty((len(left), len(self.order)))
        products[:, self.dense_columns] = left.astype(self.dense.dtype, copy=False) @ self.dense
        shifts = left.sum(axis=1, keepdims=True) * self.offsets
        products[:, self.sparse_columns] = (self._transposed @ left.T).T - shifts
        return products

    def sum_powers(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return `weights @ x**p` for the sparse columns, stacked for p = 0, 1 and 2. `weights` is
        any number by rows."""
        x, offsets = self._transposed, self.offsets
        squared = type(x)((x.data * x.data, x.indices, x.indptr), x.shape)
        squares, sums = (squared @ weights.T).T, (x @ weights.T).T
        totals = weights.sum(axis=1, keepdims=True)
        squares = (squares - 2 * offsets * sums + totals * offsets**2).clip(0)
        return np.stack(np.broadcast_arrays(totals, sums - totals * offsets, squares))

    def gram(self) -> NDArray[np.float64]:
        """Return `x @ x.T`."""
        shifts = self.sparse @ self.offsets - self.offsets @ self.offsets / 2
        products = (
            self.dense.astype(float) @ self.dense.T + (self.sparse @ self._transposed).toarray()
        )
        return np.asarray(products - shifts - shifts[:, None])

    def extremes(self) -> NDArray[np.float64]:
        """Return the least and the greatest value of each column."""
        ends = np.empty((2, len(self.order)))
        ends[:, self.dense_columns] = self.dense.min(axis=0), self.dense.max(axis=0)
        lows, highs = self.sparse.min(axis=0).toarray(), self.sparse.max(axis=0).toarray()
        ends[:, self.sparse_columns] = lows - self.offsets, highs - self.offsets
        return ends

    def toarray(self) -> NDArray[np.float64]:
        x = np.empty(self.shape, order="F")
        x[:, self.dense_columns] = self.dense
        x[:, self.sparse_columns] = self.sparse.toarray() - self.offsets
        return x
