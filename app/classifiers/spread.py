"""A term with no spread inside a class, but some overall, is strong evidence and not noise."""

from typing import Literal

import numpy as np

from app.classifiers.arrays import Flags, Floats
from app.classifiers.design import Design
from app.notices import Notice
from app.values import listed, quoted

Divisor = Literal["mle", "unbiased"]

FLAT = 1e-18
FLOOR = 1e-9
"""Both are shares of the term's own total variance."""
MAX_NOTICES = 10


def is_flat(variances: Floats, total: Floats) -> Flags:
    return (variances <= FLAT * total) & (total > 0)


def floored(variances: Floats, total: Floats) -> Floats:
    return np.where(is_flat(variances, total), FLOOR * total, variances)


def flat_notices(flat: Flags, design: Design) -> list[Notice]:
    """`flat` has one row for each class, or one for them all."""
    classes: dict[str, set[int]] = {}
    for term, k in np.argwhere(flat.T).tolist():
        classes.setdefault(design.terms.features[term], set()).add(k)
    consequence = f"variance there is floored at {FLOOR:g} of the total, and can decide alone."
    if len(classes) > MAX_NOTICES:
        message = f"{listed(classes)} have no spread within some class. Their {consequence}"
        return [Notice(code="constant_within_class", message=message)]
    notices = []
    for name, where in classes.items():
        within = f"class {listed(design.classes[k] for k in sorted(where))}"
        within = within if len(flat) > 1 else "any class"
        message = f"{quoted(name)} has no spread within {within}. Its {consequence}"
        notices.append(Notice(code="constant_within_class", message=message, feature=name))
    return notices
