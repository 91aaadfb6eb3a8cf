"""Distance metrics for KNN, computed in float64."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from app.classifiers.knn.gower import GowerRows, count_mismatches
from app.compute.arrays import Flags, Floats

DistanceMetric = Literal[
    "euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "hamming", "gower"
]

PARALLEL = 1e-28
"""Squared distances between unit vectors below this are rounding error, and count as 0."""


def on_unit_sphere(x: Floats, *, queries: bool) -> Floats:
    """Normalise rows to unit length, so that squared distance is twice the cosine distance.

    A zero vector has no direction. It is mapped to an extra axis, one for queries and one for
    training rows, which puts it at cosine distance 1 from everything.
    """
    largest = np.abs(x).max(axis=1, keepdims=True)
    x = x / np.where(largest > 0, largest, 1)
    units = np.zeros((len(x), x.shape[1] + 2))
    units[:, :-2] = x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1)
    units[:, -1 if queries else -2] = largest[:, 0] == 0
    return units


@dataclass(frozen=True)
class Distance:
    metric: DistanceMetric
    q: float | None
    coded: Flags
    """A mask of the categorical terms, for Gower's distance."""

    @property
    def is_euclidean(self) -> bool:
        """Whether the metric is a monotonic function of the Euclidean distance."""
        return self.metric in ("euclidean", "cosine")

    def from_squared(self, squared: Floats) -> Floats:
        if self.metric == "cosine":
            return np.where(squared > PARALLEL, squared / 2, 0)
        return np.sqrt(squared)

    def to_squared(self, distances: Floats) -> Floats:
        return 2 * distances + PARALLEL if self.metric == "cosine" else distances**2

    def between(self, queries: Floats, points: Floats) -> Floats:
        """Return the pairwise distances, queries by points."""
        match self.metric:
            case "euclidean" | "cosine":
                return self.from_squared(_cdist(queries, points, "sqeuclidean"))
            case "manhattan":
                return _cdist(queries, points, "cityblock")
            case "chebyshev":
                return _cdist(queries, points, "chebyshev")
            case "minkowski":
                return _compute_minkowski(queries, points, self.q or 2)
            case "hamming":
                return _compute_hamming(queries, points)
            case "gower":
                return np.asarray(GowerRows(points, self.coded).distances(queries), float)


def _cdist(queries: Floats, points: Floats, metric: str, **options: float) -> Floats:
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(queries, points, metric, **options))


def _compute_hamming(queries: Floats, points: Floats) -> Floats:
    """Count the differing terms of each pair. Small integers are compared as bytes, for speed."""
    if (
        len(queries) < 8
        or (query_bytes := _encode_as_bytes(queries)) is None
        or (point_bytes := _encode_as_bytes(points)) is None
    ):
        return np.asarray(np.rint(_cdist(queries, points, "hamming") * queries.shape[1]))
    return count_mismatches(query_bytes, point_bytes).astype(np.float64)


def _encode_as_bytes(rows: Floats) -> NDArray[np.uint8] | None:
    """Return the values as bytes, terms by rows, or None unless all are integers in [−1, 254]."""
    codes = (rows.clip(-1, 254) + 1).astype(np.uint8)
    return np.ascontiguousarray(codes.T) if (codes - 1.0 == rows).all() else None


def _compute_minkowski(queries: Floats, points: Floats, q: float) -> Floats:
    """Compute Minkowski distances. Pairs that overflow or underflow are recomputed after scaling
    by their largest difference."""
    distances = _cdist(queries, points, "minkowski", p=q)
    unstable = ~np.isfinite(distances) | (distances < 1e-280 ** (1 / q))
    for query in np.flatnonzero(unstable.any(axis=1)):
        differences = np.abs(points[unstable[query]] - queries[query])
        largest = differences.max(axis=1, keepdims=True)
        scaled = differences / np.where(largest > 0, largest, 1)
        distances[query, unstable[query]] = largest[:, 0] * (scaled**q).sum(axis=1) ** (1 / q)
    return distances
