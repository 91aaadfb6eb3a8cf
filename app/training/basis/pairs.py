"""Choose the pairs of features whose products best explain an additive model's residuals."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from app.compute.arrays import Floats, Ints
from app.pipeline.encoder import Encoder
from app.pipeline.terms.pairs import Pairs

COARSE_RAMPS = 4
MAX_LEVELS = 8


def list_factors(encoder: Encoder, inputs: Floats, weights: Floats, features: Ints) -> Pairs:
    """Return the factors of these features, in order of feature, and no products yet.

    A number has a few coarse ramps and its flag. A category has its commonest levels.
    """
    layout, owners, factors = (
        encoder.layout,
        encoder.inputs.owners,
        list[tuple[int, float, float]](),
    )
    for term, scores in zip(layout.number_terms, encoder.inputs.ramps.scores, strict=True):
        steps = np.unique(scores)
        ends = steps[
            np.unique(np.linspace(0, len(steps) - 1, COARSE_RAMPS + 1).round().astype(int))
        ]
        factors += [(term, *pair) for pair in pairwise(ends)]
    known = np.nan_to_num(inputs)
    totals, varies = weights @ known, known.min(axis=0) < known.max(axis=0)
    factors += [(flag, 0, 1) for flag in range(layout.n_base_terms, len(totals)) if varies[flag]]
    for category in layout.categories:
        levels = category.terms.start + np.flatnonzero(varies[category.terms])
        commonest = levels[np.argsort(-totals[levels], kind="stable")]
        factors += [(level, 0, 1) for level in commonest[: 1 if len(levels) == 2 else MAX_LEVELS]]
    factors = sorted((f for f in factors if owners[f[0]] in features), key=lambda f: owners[f[0]])
    indices, lows, highs = np.array(factors, np.float64).reshape(-1, 3).T
    sources, none = indices.astype(np.int64), np.zeros(0, np.int64)
    uncentred = Pairs(sources, lows, highs, 0 * lows, 0 * lows, none, none)
    totals = weights @ ~np.isnan(inputs[:, sources])
    means = weights @ uncentred.factors(inputs) / np.where(totals > 0, totals, 1)
    return replace(uncentred, means=means)


def rank_pairs(
    factors: Floats, owners: Ints, residuals: Floats, curvatures: Floats, penalty: float
) -> list[tuple[int, int]]:
    """Return all pairs of features, the most promising first.

    Under a ridge penalty λ, a new term with gradient g and curvature h raises the log marginal
    likelihood by about (g²/(h + λ) − log(1 + h/λ))/2. A pair's score sums this over its products
    and the classes. Each feature's factors are first rotated to be uncorrelated, which the penalty
    does not notice, so that the products' gains can be added.
    """
    features, starts = np.unique(owners, return_index=True)
    if len(features) < 2:
        return []
    row_weights = curvatures.sum(axis=1, keepdims=True)
    blocks = np.split(factors, starts[1:], axis=1)
    rotated = np.hstack([b @ np.linalg.eigh((b * row_weights).T @ b)[1] for b in blocks])
    squares, gains = rotated**2, np.zeros((len(owners), len(owners)))
    for residual, curvature in zip(residuals.T, curvatures.T, strict=True):
        g, h = (rotated.T * residual) @ rotated, (squares.T * curvature) @ squares
        gains += g**2 / (h + penalty) - np.log1p(h / penalty)
    by_pair = np.add.reduceat(np.add.reduceat(gains, starts, axis=0), starts, axis=1)
    firsts, seconds = np.triu_indices(len(features), 1)
    order = np.argsort(-by_pair[firsts, seconds].round(6), kind="stable")
    return list(
        zip(features[firsts[order]].tolist(), features[seconds[order]].tolist(), strict=True)
    )


def multiply_factors(factors: Pairs, owners: Ints, chosen: Sequence[tuple[int, int]]) -> Pairs:
    """Return every product of two factors of each chosen pair. Unused factors are dropped."""
    products = [
        (left, right)
        for first, second in chosen
        for left in np.flatnonzero(owners == first)
        for right in np.flatnonzero(owners == second)
    ]
    used, renumbered = np.unique(np.array(products, np.int64).ravel(), return_inverse=True)
    lows, highs, means = factors.lows[used], factors.highs[used], factors.means[used]
    left, right = renumbered[::2], renumbered[1::2]
    return Pairs(factors.inputs[used], lows, highs, means, 0 * means, left, right)
