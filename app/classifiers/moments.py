"""Counts, means and scatter of each class, merged by a numerically stable pairwise update.

For two groups with counts m and n whose means differ by δ, the combined scatter is the sum of their
scatters plus δδᵀ · mn/(m + n) (Chan, Golub and LeVeque).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from app.classifiers.weights import nonzero, or_ones
from app.compute.arrays import Floats, Ints, Matrix, dense, take_optional, take_rows

Scatter = Literal["diagonal", "pooled", "each"]


@dataclass(frozen=True)
class Moments:
    counts: Floats
    """The weight of the known values, classes by terms. Only the `diagonal` kind allows NaN."""
    means: Floats
    squares: Floats
    """Summed squared deviations from the class mean, classes by terms."""
    scatter: Floats | None
    """Summed outer products of deviations: one matrix for each class, or one pooled matrix."""

    @classmethod
    def of(
        cls, x: Matrix, y: Ints, n_classes: int, kind: Scatter, weights: Floats | None = None
    ) -> "Moments":
        width = x.shape[1]
        counts, means, squares = np.zeros((3, n_classes, width))
        groups = {"diagonal": 0, "pooled": 1, "each": n_classes}[kind]
        scatter = np.zeros((groups, width, width))
        for k, rows, row_weights in _group_by_class(x := dense(x), y, weights):
            counts[k], means[k], deviations = _centre_rows(rows, row_weights, is_copy=rows is not x)
            if groups:
                products = deviations.T @ deviations
                squares[k] = products.diagonal()
                scatter[k % groups] += products
            else:
                squares[k] = np.einsum("ij,ij->j", deviations, deviations)
        return cls(counts, means, squares, scatter if groups else None)

    def __add__(self, other: "Moments") -> "Moments":
        counts = self.counts + other.counts
        share = other.counts / nonzero(counts)
        shift = other.means - self.means
        between = shift * np.sqrt(self.counts * share)
        squares = self.squares + other.squares + between**2
        scatter = None
        if self.scatter is not None and other.scatter is not None:
            grouped = between.reshape(len(self.scatter), -1, between.shape[1])
            scatter = self.scatter + other.scatter + grouped.mT @ grouped
        return Moments(counts, self.means + share * shift, squares, scatter)

    def transform(self, ratios: Floats, shifts: Floats) -> "Moments":
        """Return the moments of x · ratios + shifts."""
        scatter = None if self.scatter is None else self.scatter * np.outer(ratios, ratios)
        return Moments(self.counts, self.means * ratios + shifts, self.squares * ratios**2, scatter)

    def merge_classes(self) -> "Moments":
        """Return the diagonal moments of all rows, as those of a single class."""
        squares = (self.squares + self.between**2).sum(0, keepdims=True)
        return Moments(self.counts.sum(0, keepdims=True), self.mean[None], squares, None)

    @property
    def mean(self) -> Floats:
        """The mean of each term over all classes."""
        return np.asarray((self.counts * self.means).sum(0) / nonzero(self.counts.sum(0)))

    @property
    def between(self) -> Floats:
        """B such that BᵀB is the scatter of the class means, weighted by class size."""
        return np.asarray(np.sqrt(self.counts) * (self.means - self.mean))

    @property
    def variance(self) -> Floats:
        """The variance of each term over all classes, with the divisor N."""
        total = (self.squares + self.between**2).sum(0)
        return np.asarray(total / nonzero(self.counts.sum(0)))

    @property
    def total_scatter(self) -> Floats:
        assert self.scatter is not None
        return np.asarray(self.scatter.sum(0) + self.between.T @ self.between)


def _group_by_class(
    x: Floats, y: Ints, weights: Floats | None
) -> Iterator[tuple[int, Floats, Floats | None]]:
    present = np.flatnonzero(np.bincount(y)).tolist()
    if len(present) == 1:
        return iter([(present[0], x, weights)])
    return ((k, take_rows(x, y == k), take_optional(weights, y == k)) for k in present)


def _centre_rows(
    rows: Floats, weights: Floats | None, *, is_copy: bool
) -> tuple[Floats | float, Floats, Floats]:
    """Return each column's count and mean, and the deviations. NaN is skipped.

    Each deviation is multiplied by the root of its row's weight, so that its square is weighted.
    Rows that are a copy may be overwritten.
    """
    total: Floats | float = len(rows) if weights is None else float(weights.sum())
    mean = rows.mean(axis=0) if weights is None else weights @ rows / total
    if np.isnan(mean).any():
        known, each = ~np.isnan(rows), or_ones(weights, len(rows))
        total = known_totals = each @ known
        mean = each @ np.where(known, rows, 0) / nonzero(known_totals)
        deviations = np.where(known, rows - mean, 0)
    else:
        deviations = np.subtract(rows, mean, out=rows if is_copy else None)
    if weights is not None:
        deviations *= np.sqrt(weights)[:, None]
    return total, mean, deviations
