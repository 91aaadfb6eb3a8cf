"""Setting aside the terms that are exact linear combinations of others."""

from contextlib import suppress

import numpy as np

from app.classifiers.arrays import Flags, Floats
from app.classifiers.design import Kind, Terms
from app.notices import Notice
from app.values import listed

TOLERANCE = 1e-11
"""A term is redundant when the others leave less than this share of its variance."""


def independent(scatter: Floats, terms: Terms, first: Flags | None = None) -> Flags:
    """A largest independent set of terms, from their total scatter.

    Which of two equivalent terms stays must not depend on the order of the columns. So those in
    `first` are preferred, then all but baselines, then the shorter name, as a derived column
    tends to have the longer one.
    """
    spread = np.sqrt(np.diag(scatter))
    first = np.zeros(len(terms), bool) if first is None else first
    order = sorted(
        np.flatnonzero((spread > 0) & (first | ~terms.are(Kind.BASELINE))).tolist(),
        key=lambda t: (not first[t], terms.kinds[t], len(terms.names[t]), terms.names[t]),
    )
    kept = np.zeros(len(terms), bool)
    kept[order] = _pivots(scatter[np.ix_(order, order)] / np.outer(spread[order], spread[order]))
    return kept


def redundancy_notices(kept: Flags, terms: Terms) -> list[Notice]:
    """Baselines and derived terms are the service's own doing, and go unmentioned."""
    aside = ~kept & (terms.are(Kind.NUMBER) | terms.are(Kind.LEVEL))
    if not aside.any():
        return []
    message = (
        f"Set aside as exact combinations of other terms: {listed(terms.named(aside))}. "
        "This changes no prediction."
    )
    return [Notice(code="redundant_terms", message=message)]


def _pivots(correlation: Floats) -> Flags:
    """A Cholesky factorisation that passes over each column with no variance left."""
    with suppress(np.linalg.LinAlgError):
        if (np.diag(np.linalg.cholesky(correlation)) ** 2 > TOLERANCE).all():
            return np.ones(len(correlation), bool)
    factor, kept = np.zeros_like(correlation), np.zeros(len(correlation), bool)
    for j in range(len(correlation)):
        rest = correlation[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > TOLERANCE:
            factor[j:, j], kept[j] = rest / np.sqrt(rest[0]), True
    return kept
