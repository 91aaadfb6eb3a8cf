"""Floor the variance of terms that are constant within a class but vary overall.

Such a term is strong evidence for the class, so it is kept instead of dropped.
"""

from typing import Literal

import numpy as np

from app.classifiers.arrays import Flags, Floats
from app.classifiers.design import Design
from app.notices import Notice
from app.values import listed, quoted

Divisor = Literal["mle", "unbiased"]

FLAT = 1e-18
FLOOR = 1e-9
"""`FLAT` and `FLOOR` are fractions of the term's total variance."""
MAX_NOTICES = 10


def is_flat(variances: Floats, total: Floats) -> Flags:
    return (variances <= FLAT * total) & (total > 0)


def floored(variances: Floats, total: Floats) -> Floats:
    return np.where(is_flat(variances, total), FLOOR * total, variances)


def flat_notices(flat: Flags, design: Design) -> list[Notice]:
    """Warn about terms that are constant within a class. `flat` has one row for each class, or a
    single row for a pooled covariance."""
    classes: dict[str, set[int]] = {}
    for term, k in np.argwhere(flat.T).tolist():
        classes.setdefault(design.terms.features[term], set()).add(k)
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
        notices.append(Notice(code="constant_within_class", message=message, feature=name))
    return notices
