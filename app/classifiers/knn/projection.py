"""A lower bound on Euclidean distance from a few principal axes, and the choice of how many.

Split a row p into its coordinates p′ on m orthonormal axes, and a remainder of length r(p). By the
Cauchy-Schwarz inequality q·p ≤ q′·p′ + r(q)r(p), so

    |q − p|² ≥ |q|² + |p|² − 2(q′·p′ + r(q)r(p)).

That takes m + 1 multiplications in place of d. More axes cost more for every row, and leave fewer
candidates that need an exact distance. Costs are counted in multiplications of a matrix product.
"""

from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.compute.arrays import Floats

Rounded = NDArray[np.float32]

MIN_ROWS, MIN_TERMS = 10_000, 16
"""In a smaller table, there is too little to save."""
MAX_AXES = 256
MAX_SAMPLE_CELLS = 1 << 23
AXES_ROWS, TRIAL_QUERIES = 2_048, 64
KEY_COST = 15
"""The cost of storing one key and comparing it with the limit."""


def candidate_cost(terms: int) -> int:
    """The cost of fetching one row, computing its exact distance and ranking it."""
    return 80 * terms + 12_000


def project(x: Floats, axes: Floats) -> Floats:
    """Return (x′, r(x)). The remainder is rounded up, which can only lower the bound."""
    head = x @ axes
    return np.column_stack([head, np.sqrt(squares(x) * (1 + 2.0**-24) - squares(head) + 1e-300)])


def squares(x: NDArray[Any]) -> NDArray[Any]:
    """Each row's squared length."""
    return np.asarray(np.einsum("ij,ij->i", x, x))


def choose_axes(points: Floats, centre: Floats, radius: float, k: int, most: int) -> Floats | None:
    """Return the axes, terms by m, that make a search within the k-th distance cheapest in a trial
    on a sample of the rows. Return None unless they save a tenth of its cost."""
    rows, terms = points.shape
    most, step = min(most, MAX_AXES, 2 * terms // 3), max(8, ceil(points.size / MAX_SAMPLE_CELLS))
    if rows < MIN_ROWS or terms < MIN_TERMS or rows // step <= max(k, most) or most < 1:
        return None

    def sample(offset: int, size: int) -> Rounded:
        """Samples with different offsets share no rows."""
        chosen = points[offset :: step * max(1, rows // step // size)]
        return ((chosen - centre) / radius).astype(np.float32)

    axes = principal_axes(sample(0, AXES_ROWS), most)
    best, least = None, 0.9 * (terms + KEY_COST)
    for m, share in _try_axes(sample(1, TRIAL_QUERIES), sample(2, rows), axes, ceil(k / step)):
        if (refining := share * candidate_cost(terms)) >= least:
            break
        if (cost := m + 1 + KEY_COST + refining) < least:
            best, least = axes[:, :m].copy(), cost
    return best


def principal_axes(x: Rounded, count: int) -> Floats:
    """Approximate the leading axes by subspace iteration, whose cost is linear in the terms.
    Poor axes would only prune less, but they must be orthonormal to float64's precision."""
    basis = np.random.default_rng(0).standard_normal((x.shape[1], min(2 * count, MAX_AXES)))
    for _ in range(2):
        basis = np.linalg.qr((x.T @ (x @ basis.astype(np.float32))).astype(np.float64)).Q
    coordinates = (x @ basis.astype(np.float32)).astype(np.float64)
    rotation = np.linalg.eigh(coordinates.T @ coordinates).eigenvectors
    return np.asarray(basis @ rotation[:, ::-1][:, :count])


def _try_axes(queries: Rounded, rows: Rounded, axes: Floats, k: int) -> Iterator[tuple[int, float]]:
    """Yield ever fewer axes, with the share of rows that their bound wrongly leaves in."""
    both, n, m = np.concatenate([queries, rows]), len(queries), axes.shape[1]
    heads, lengths = both @ axes.astype(np.float32), squares(both)
    keys = lengths[n:] - 2 * queries @ rows.T
    kth = np.partition(keys, k - 1, axis=1)[:, k - 1, None]
    while m:
        remainders = np.sqrt(np.maximum(lengths - squares(heads[:, :m]), 0))
        projected = np.column_stack([heads[:, :m], remainders])
        found = np.count_nonzero(lengths[n:] - 2 * projected[:n] @ projected[n:].T <= kth)
        yield m, max(0, found - n * k) / keys.size
        m = int(0.92 * m)
