"""Find and drop terms that are exact linear combinations of other terms."""

from contextlib import suppress

import numpy as np

from app.classifiers.arrays import Flags, Floats
from app.classifiers.design import Kind, Terms
from app.notices import Notice
from app.values import listed

TOLERANCE = 1e-11
"""A term is redundant if the others leave less than this share of its variance unexplained."""


def independent(scatter: Floats, terms: Terms, first: Flags | None = None) -> Flags:
    """Return a mask of a maximal linearly independent set of terms, given their total scatter.

    The choice between equivalent terms must not depend on column order. Terms in `first` are
    preferred, then non-baseline terms, then shorter names, because a derived column tends to have
    the longer name.
    """
    norms = np.sqrt(np.diag(scatter))
    first = np.zeros(len(terms), bool) if first is None else first
    order = sorted(
        np.flatnonzero((norms > 0) & (first | ~terms.are(Kind.BASELINE))).tolist(),
        key=lambda t: (not first[t], terms.kinds[t], len(terms.names[t]), terms.names[t]),
    )
    kept = np.zeros(len(terms), bool)
    kept[order] = _find_pivots(scatter[np.ix_(order, order)] / np.outer(norms[order], norms[order]))
    return kept


def redundancy_notices(kept: Flags, terms: Terms) -> list[Notice]:
    """Warn about dropped terms, except baselines and derived terms, which the user did not send."""
    dropped = ~kept & (terms.are(Kind.NUMBER) | terms.are(Kind.LEVEL))
    if not dropped.any():
        return []
    message = (
        f"Dropped as exact linear combinations of other terms: {listed(terms.named(dropped))}. "
        "This changes no prediction."
    )
    return [Notice(code="redundant_terms", message=message)]


def _find_pivots(correlation: Floats) -> Flags:
    """Return the columns kept by a Cholesky factorisation that skips dependent columns."""
    with suppress(np.linalg.LinAlgError):
        if (np.diag(np.linalg.cholesky(correlation)) ** 2 > TOLERANCE).all():
            return np.ones(len(correlation), bool)
    factor, kept = np.zeros_like(correlation), np.zeros(len(correlation), bool)
    for j in range(len(correlation)):
        rest = correlation[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > TOLERANCE:
            factor[j:, j], kept[j] = rest / np.sqrt(rest[0]), True
    return kept
