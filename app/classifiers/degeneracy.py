"""Degenerate terms: those that are collinear with others, and those constant within a class.

Such a term is strong evidence for the class, so it is kept instead of dropped.
"""

from contextlib import suppress
from typing import Literal

import numpy as np

from app.classifiers.design import Design, TermKind, Terms
from app.compute.arrays import Flags, Floats
from app.core.notices import Notice
from app.core.values import listed, quoted

TOLERANCE = 1e-11
"""A term is redundant if the others leave less than this share of its variance unexplained."""

Divisor = Literal["mle", "unbiased"]

FLAT = 1e-18
FLOOR = 1e-9
"""`FLAT` and `FLOOR` are fractions of the term's total variance."""
MAX_NOTICES = 10


def independent_terms(scatter: Floats, terms: Terms, first: Flags | None = None) -> Flags:
    """Return a mask of a maximal linearly independent set of terms, given their total scatter.

    The choice between equivalent terms must not depend on column order. Terms in `first` are
    preferred, then non-baseline terms, then shorter names, because a derived column tends to have
    the longer name.
    """
    norms = np.sqrt(np.diag(scatter))
    first = np.zeros(len(terms), bool) if first is None else first
    order = sorted(
        np.flatnonzero((norms > 0) & (first | ~terms.of_kind(TermKind.BASELINE))).tolist(),
        key=lambda t: (not first[t], terms.kinds[t], len(terms.names[t]), terms.names[t]),
    )
    kept = np.zeros(len(terms), bool)
    kept[order] = _find_pivots(scatter[np.ix_(order, order)] / np.outer(norms[order], norms[order]))
    return kept


def redundancy_notices(kept: Flags, terms: Terms) -> list[Notice]:
    """Warn about dropped terms, except baselines and derived terms, which the user did not send."""
    dropped = ~kept & (terms.of_kind(TermKind.NUMBER) | terms.of_kind(TermKind.LEVEL))
    if not dropped.any():
        return []
    message = (
        f"Dropped as exact linear combinations of other terms: "
        f"{listed(terms.names_where(dropped))}. This changes no prediction."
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


def is_flat(variances: Floats, total: Floats) -> Flags:
    return (variances <= FLAT * total) & (total > 0)


def floor_variances(variances: Floats, total: Floats) -> Floats:
    return np.where(is_flat(variances, total), FLOOR * total, variances)


def flat_notices(flat: Flags, design: Design) -> list[Notice]:
    """Warn about terms that are constant within a class. `flat` has one row for each class, or a
    single row for a pooled covariance."""
    terms = design.terms
    classes: dict[str, set[int]] = {}
    features = {}
    for term, k in np.argwhere(flat.T).tolist():
        is_derived = terms.kinds[term] == TermKind.DERIVED
        name = terms.features[term] if is_derived else terms.names[term]
        classes.setdefault(name, set()).add(k)
        features[name] = terms.features[term]
    consequence = (
        f"variance there is floored at {FLOOR:g} of the total, so it can decide the class alone."
    )
    if len(classes) > MAX_NOTICES:
        message = f"{listed(classes)} are constant within some class. Their {consequence}"
        return [Notice(code="constant_within_class", message=message)]
    notices = []
    for name, where in classes.items():
        within = f"class {listed(design.classes[k] for k in sorted(where))}"
        within = within if len(flat) > 1 else "any class"
        message = f"{quoted(name)} is constant within {within}. Its {consequence}"
        notices.append(
            Notice(code="constant_within_class", message=message, feature=features[name])
        )
    return notices
