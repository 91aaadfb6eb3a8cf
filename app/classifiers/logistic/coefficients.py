"""The coefficient table of a logistic regression, with Wald inference."""

import math
from collections.abc import Iterator

import numpy as np
from pydantic import Field

from app.classifiers.design import Design, TermKind
from app.compute.arrays import Flags, Floats
from app.core.values import Label, Value


class Coefficient(Value):
    """One term's effect on the log odds of `class` against the reference class.

    Inference is null under a penalty or class weights, and for a term dropped as redundant.
    """

    label: Label = Field(serialization_alias="class")
    term: str
    estimate: float
    std_error: float | None
    z: float | None
    p_value: float | None
    odds_ratio: float | None

    model_config = Value.model_config | {"serialize_by_alias": True}


def coefficient_table(
    design: Design, weights: Floats, intercepts: Floats, kept: Flags, covariance: Floats, base: int
) -> Iterator[Coefficient]:
    """Yield the coefficients in original units, relative to the reference class `base`.

    `covariance` has the layout of `Estimate.covariance`, or is empty if there is no inference.
    """
    weights, intercepts = design.weights(weights, intercepts)
    estimates = np.vstack([intercepts, weights]).T
    names = ["intercept", *design.terms.names]
    shown = np.flatnonzero(np.append(True, kept | ~design.terms.of_kind(TermKind.BASELINE)))
    errors = _compute_standard_errors(design, kept, covariance, base)
    for k, label in enumerate(design.classes):
        if k != base:
            differences = estimates[k] - estimates[base]
            for term in shown:
                yield _build_coefficient(
                    label, names[term], float(differences[term]), float(errors[k, term])
                )


def _compute_standard_errors(design: Design, kept: Flags, covariance: Floats, base: int) -> Floats:
    n_classes, width = len(design.classes), 1 + int(kept.sum())
    if not covariance.size:
        return np.zeros((n_classes, 1 + len(kept)))
    units = np.eye(1 + len(kept))[:, np.append(True, kept)]
    weights, intercepts = design.weights(units[1:], units[0])
    to_user = np.vstack([intercepts, weights])
    padded = np.pad(covariance, (width, 0)).reshape(n_classes, width, n_classes, width)
    errors = []
    for k in range(n_classes):
        block = padded[k, :, k] + padded[base, :, base] - padded[k, :, base] - padded[base, :, k]
        errors.append(np.sqrt(((to_user @ block) * to_user).sum(axis=1).clip(0)))
    return np.array(errors)


def _build_coefficient(label: Label, term: str, estimate: float, error: float) -> Coefficient:
    z = estimate / error if 0 < error < math.inf else None
    return Coefficient(
        label=label,
        term=term,
        estimate=estimate,
        std_error=None if z is None else error,
        z=z,
        p_value=None if z is None else math.erfc(abs(z) / math.sqrt(2)),
        odds_ratio=math.exp(estimate) if estimate < 709 else None,
    )
