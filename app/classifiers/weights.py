"""Arithmetic on weighted rows. A row of weight w counts as w copies, and None means all ones."""

import numpy as np

from app.compute.arrays import Floats, Ints


def or_ones(weights: Floats | None, rows: int) -> Floats:
    return np.ones(rows) if weights is None else weights


def weighted(values: Floats, weights: Floats | None) -> Floats:
    """Multiply each row's value by its weight. The rows run along the last axis."""
    return values if weights is None else values * weights


def sum_by(cells: Ints, weights: Floats | None, size: int) -> Floats:
    """Return the summed weight of the rows in each of `size` cells."""
    return np.bincount(cells, weights, size).astype(np.float64)


def sampling_shares(counts: Ints, max_rows: float) -> Floats:
    """Return the share of each class to draw, for a sample of about `max_rows` rows.

    All classes get the same share, unless that leaves one under a third of an equal part.
    """
    least = max_rows / (3 * len(counts) * np.maximum(counts, 1))
    return np.asarray(np.maximum(least, max_rows / max(1, counts.sum())).clip(max=1))


def nonzero(totals: Floats) -> Floats:
    """Return the totals as divisors, with 1 in place of 0."""
    return np.where(totals > 0, totals, 1)


def degrees_of_freedom(totals: Floats, estimated: int) -> Floats:
    """Subtract the number of means that were estimated, wherever that leaves anything."""
    return nonzero(np.where(totals > estimated, totals - estimated, totals))


def quantiles(values: Floats, shares: Floats, weights: Floats | None) -> Floats:
    """Return the nearest-rank quantiles of the values, each repeated as its weight says."""
    if weights is None:
        return np.asarray(np.quantile(values, shares, method="nearest"))
    order = np.argsort(values)
    # Weights that average less than 1 would leave too few ranks to choose from.
    ends = weights[order].cumsum() / min(1, weights.mean())
    ranks = np.around((ends[-1] - 1) * shares)
    return np.asarray(values[order][np.searchsorted(ends, ranks, "right").clip(0, len(ends) - 1)])
