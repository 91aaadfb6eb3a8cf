"""Place the knots of each number's ramps, and give each knot a score."""

from statistics import NormalDist

import numpy as np

from app.compute.arrays import Floats
from app.pipeline.terms.ramps import Ramps

TAIL = 0.005
"""The share of rows beyond each outer knot, so that no outlier can stretch a ramp."""
CROWDING = 0.3
"""How far the knots move from even quantiles (0) to Chebyshev's (1), which resolve the tails."""


def fit_ramps(numbers: Floats, weights: Floats, count: int) -> Ramps:
    """Return up to `count` ramps for each column. NaN is skipped."""
    knots, scores = np.zeros((2, numbers.shape[1], count + 1))
    if_missing = np.zeros((numbers.shape[1], count))
    for column, cells in enumerate(numbers.T):
        known = ~np.isnan(cells)
        values, positions = np.unique(cells[known], return_inverse=True)
        if len(values) > 1:
            shares = np.bincount(positions, weights[known]) / weights[known].sum()
            placed = _place_knots(values, shares, count)
            padding = np.arange(count + 1).clip(max=len(placed) - 1)
            knots[column] = placed[padding]
            scores[column] = _score_knots(placed, values, shares)[padding]
            heights = ((values[:, None] - placed[:-1]) / np.diff(placed)).clip(0, 1)
            if_missing[column, : len(placed) - 1] = shares @ heights
    return Ramps(knots, scores, if_missing)


def _place_knots(values: Floats, shares: Floats, count: int) -> Floats:
    """Choose knots among the sorted distinct values. A common value, as 0 often is, counts for at
    most one ramp's share of the rows, which leaves the other ramps to the other values."""
    if len(values) <= count + 1:
        return values
    capped = shares.clip(max=1 / count)
    ranks = capped.cumsum() - capped / 2
    even = np.linspace(0, 1, count + 1)
    levels = even + CROWDING * (np.sin(np.pi * even / 2) ** 2 - even)
    wanted = ranks[0] + (TAIL + (1 - 2 * TAIL) * levels) * (ranks[-1] - ranks[0])
    # The offset settles a rank that lies midway between two values, whatever the rounding.
    nearest = np.floor(np.interp(wanted, ranks, np.arange(len(values))) + 0.499)
    return np.asarray(values[np.unique(nearest.astype(np.int64))])


def score_steps(shares: Floats) -> Floats:
    """Return the standardised normal scores of ordered groups with these shares of the rows."""
    normal = np.array([NormalDist().inv_cdf(rank) for rank in shares.cumsum() - shares / 2])
    normal -= shares @ normal
    return np.asarray(normal / np.sqrt(shares @ normal**2))


def _score_knots(knots: Floats, values: Floats, shares: Floats) -> Floats:
    """Average each knot's normal score and its z-score, and standardise the result.

    The normal score tames a skewed number. The z-score keeps the gaps between clusters, and the
    sums and differences of features.
    """
    ranks = (shares.cumsum() - shares / 2)[np.searchsorted(values, knots)]
    normal = np.array([NormalDist().inv_cdf(rank) for rank in ranks.clip(0.01, 0.99)])
    linear = (knots - knots[0]) / (knots[-1] - knots[0])

    def standardise(heights: Floats) -> Floats:
        by_value = np.interp(values, knots, heights)
        mean = shares @ by_value
        return np.asarray((heights - mean) / np.sqrt(shares @ (by_value - mean) ** 2))

    return standardise(normal + standardise(linear))
