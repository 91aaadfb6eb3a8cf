"""Basis expansion of the scaled numeric features: polynomials or natural cubic splines."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from app.classifiers.arrays import Floats, take_optional
from app.classifiers.weights import quantiles
from app.pipeline.preprocess import Expand

TYPICAL_PAIR_TERMS = 20


def derived_count(expand: Expand | None, numbers: int) -> int:
    """Count the derived terms. For `ramps` this is an estimate, since the data decide."""
    if expand is None:
        return 0
    if expand.ramps:
        pairs, landmarks = expand.pairs or 0, expand.kernel or 0
        return numbers * expand.ramps + pairs * TYPICAL_PAIR_TERMS + landmarks
    if expand.splines:
        return numbers * (expand.splines - 2)
    return comb(numbers + (expand.polynomial or 1), numbers) - 1 - numbers


def factors(expand: Expand | None, numbers: int) -> list[tuple[int, ...]]:
    """Return, for each derived term, the indices of the numeric features that it uses."""
    if expand is None:
        return []
    if expand.splines:
        return [(number,) for number in range(numbers) for _ in range(expand.splines - 2)]
    degrees = range(2, (expand.polynomial or 1) + 1)
    return [each for n in degrees for each in combinations_with_replacement(range(numbers), n)]


def derived_names(expand: Expand | None, names: Sequence[str]) -> list[str]:
    if expand is not None and expand.splines:
        return [f"{name}:spline{i}" for name in names for i in range(1, expand.splines - 1)]
    return [
        "*".join(names[n] + f"^{power}" * (power > 1) for n, power in Counter(each).items())
        for each in factors(expand, len(names))
    ]


def products(numbers: Floats, made_of: Sequence[tuple[int, ...]]) -> Floats:
    derived = np.empty((len(numbers), len(made_of)), order="F")
    for term, (first, *others) in enumerate(made_of):
        derived[:, term] = numbers[:, first]
        for other in others:
            derived[:, term] *= numbers[:, other]
    return derived


def place_knots(numbers: Floats, count: int, weights: Floats | None = None) -> Floats:
    """Return knots at evenly spaced quantiles, features by knots. If one value spans several
    quantiles, as 0 often does, the quantiles of the distinct values are used instead."""
    shares = np.linspace(0, 1, count)
    knots = np.zeros((numbers.shape[1], count))
    for column, values in enumerate(numbers.T):
        if (known := ~np.isnan(values)).any():
            knots[column] = quantiles(values[known], shares, take_optional(weights, known))
            if not np.diff(knots[column]).all():
                knots[column] = quantiles(np.unique(values[known]), shares, None)
    return knots


def splines(numbers: Floats, knots: Floats) -> Floats:
    """Return the natural cubic spline basis, without its linear term.

    The terms are d_k − d_last for d_k = ((x − ξ_k)₊³ − (x − ξ_end)₊³)/(ξ_end − ξ_k), as in Hastie,
    Tibshirani and Friedman, section 5.2.1. A repeated knot gives a column of zeros.
    """
    end, inner = knots[:, -1:], knots[:, :-1]
    widths = end - inner
    beyond = (numbers[:, :, None] - end).clip(0)
    within = (numbers[:, :, None] - inner).clip(0, widths)
    # Beyond the last knot, the cubic and quadratic parts cancel, so they are not computed.
    d = within**3 / np.where(widths > 0, widths, 1) + 3 * beyond * widths
    distinct = np.diff(knots) > 0
    last = distinct.shape[1] - 1 - distinct[:, ::-1].argmax(axis=1)
    terms = (d - d[:, range(len(knots)), last, None]) * distinct
    return np.asarray(terms[:, :, :-1].reshape(len(numbers), knots.size - 2 * len(knots)))
