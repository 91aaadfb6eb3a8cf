"""The distances of KNN, computed directly in float64."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from app.classifiers.arrays import Flags, Floats

Metric = Literal["euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "hamming", "gower"]

PARALLEL = 1e-28
"""A cosine distance that is 0 but for the rounding of two unit vectors."""


def on_unit_sphere(x: Floats, *, queries: bool) -> Floats:
    """Unit vectors, whose squared distance is twice the cosine distance.

    A zero vector has no direction. It takes an axis of its own, one for queries and one for
    training rows, which puts it at the distance 1 from everything.
    """
    largest = np.abs(x).max(axis=1, keepdims=True)
    x = x / np.where(largest > 0, largest, 1)
    units = np.zeros((len(x), x.shape[1] + 2))
    units[:, :-2] = x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1)
    units[:, -1 if queries else -2] = largest[:, 0] == 0
    return units


@dataclass(frozen=True)
class Distance:
    metric: Metric
    q: float | None
    coded: Flags
    """The terms that are categories, for Gower's distance."""

    @property
    def is_euclidean(self) -> bool:
        """Whether it rises with the Euclidean distance."""
        return self.metric in ("euclidean", "cosine")

    def from_squared(self, squared: Floats) -> Floats:
        if self.metric == "cosine":
            return np.where(squared > PARALLEL, squared / 2, 0)
        return np.sqrt(squared)

    def to_squared(self, distances: Floats) -> Floats:
        return 2 * distances + PARALLEL if self.metric == "cosine" else distances**2

    def between(self, queries: Floats, points: Floats) -> Floats:
        match self.metric:
            case "euclidean" | "cosine":
                return self.from_squared(_cdist(queries, points, "sqeuclidean"))
            case "manhattan":
                return _cdist(queries, points, "cityblock")
            case "chebyshev":
                return _cdist(queries, points, "chebyshev")
            case "minkowski":
                return _minkowski(queries, points, self.q or 2)
            case "hamming":
                return _differing(queries, points)
            case "gower":
                total = _cdist(queries[:, ~self.coded], points[:, ~self.coded], "cityblock")
                total += _differing(queries[:, self.coded], points[:, self.coded])
                return total / len(self.coded)


def _cdist(queries: Floats, points: Floats, metric: str, **options: float) -> Floats:
    from scipy.spatial.distance import cdist

    if not queries.shape[1]:
        return np.zeros((len(queries), len(points)))
    return np.asarray(cdist(queries, points, metric, **options))


def _differing(queries: Floats, points: Floats) -> Floats:
    """Small whole numbers, as codes are, are compared many to an instruction."""
    if len(queries) < 8 or (mine := _codes(queries)) is None or (theirs := _codes(points)) is None:
        return np.asarray(np.rint(_cdist(queries, points, "hamming") * queries.shape[1]))
    counts = np.zeros((len(queries), len(points)), np.min_scalar_type(len(mine)))
    for query_codes, point_codes in zip(mine, theirs, strict=True):
        counts += (query_codes[:, None] != point_codes).view(np.uint8)
    return counts.astype(np.float64)


def _codes(rows: Floats) -> NDArray[np.uint8] | None:
    """Terms by rows, if every value is a whole number from −1 to 254."""
    codes = (rows.clip(-1, 254) + 1).astype(np.uint8)
    return np.ascontiguousarray(codes.T) if (codes - 1.0 == rows).all() else None


def _minkowski(queries: Floats, points: Floats, q: float) -> Floats:
    """Pairs whose powers overflow or underflow are measured again, in their largest difference."""
    distances = _cdist(queries, points, "minkowski", p=q)
    doubtful = ~np.isfinite(distances) | (distances < 1e-280 ** (1 / q))
    for query in np.flatnonzero(doubtful.any(axis=1)):
        differences = np.abs(points[doubtful[query]] - queries[query])
        largest = differences.max(axis=1, keepdims=True)
        shares = differences / np.where(largest > 0, largest, 1)
        distances[query, doubtful[query]] = largest[:, 0] * (shares**q).sum(axis=1) ** (1 / q)
    return distances
