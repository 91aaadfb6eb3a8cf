"""Least-squares regression on class indicators. The largest fitted value is the prediction.

    w_k = S_T⁻¹ N_k (μ_k − μ)

where S_T is the total scatter. With at least as many terms as rows, the minimum-norm solution is
used.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from app.classifiers.base import Linear, Params
from app.classifiers.degeneracy import independent_terms, redundancy_notices
from app.classifiers.design import Design, TermKind
from app.classifiers.effects import LinearParameters
from app.classifiers.sample import Sample
from app.classifiers.weights import or_ones
from app.compute.arrays import Flags, Floats
from app.core.notices import Notice


class LeastSquaresParams(Params):
    """`least_squares` has no settings."""


class LeastSquaresParameters(LinearParameters):
    """Outer lists are in the order of `classes`, and inner lists in the order of `terms`."""

    terms: list[str]
    weights: list[list[float]]
    intercepts: list[float]


@dataclass(frozen=True)
class LeastSquares(Linear):
    name = "least_squares"
    summary = "Linear regression on class indicators; the largest fit wins. No probabilities."
    Params = LeastSquaresParams
    Parameters = LeastSquaresParameters
    scatter = "pooled"

    params: LeastSquaresParams
    reported: Annotated[Flags, "terms"]

    @classmethod
    def memory(cls, params: LeastSquaresParams, rows: int, terms: int, classes: int) -> int:
        return 8 * 6 * terms * min(rows, terms)

    @classmethod
    def fit(cls, sample: Sample, params: LeastSquaresParams) -> tuple[Self, list[Notice]]:
        reported = ~sample.design.terms.of_kind(TermKind.BASELINE)
        if reported.sum() < sample.n_rows:
            weights, mean, notices = _solve_normal_equations(sample)
        else:
            weights, mean, notices = _solve_minimum_norm(sample)
        intercepts = sample.totals / sample.total - mean @ weights
        return cls(params, weights, intercepts, reported | weights.any(axis=1)), notices

    def parameters(self, design: Design) -> LeastSquaresParameters:
        weights, intercepts = design.weights(self.weights, self.intercepts)
        return LeastSquaresParameters(
            terms=design.terms.names_where(self.reported),
            weights=weights[self.reported].T.tolist(),
            intercepts=intercepts.tolist(),
        )


def _solve_normal_equations(sample: Sample) -> tuple[Floats, Floats, list[Notice]]:
    moments, terms = sample.moments("pooled"), sample.design.terms
    scatter, weights = moments.total_scatter, np.zeros((sample.n_terms, sample.n_classes))
    kept = independent_terms(scatter, terms)
    cross_products = moments.counts * (moments.means - moments.mean)
    weights[kept] = np.linalg.solve(scatter[np.ix_(kept, kept)], cross_products.T[kept])
    return weights, moments.mean, redundancy_notices(kept, terms)


def _solve_minimum_norm(sample: Sample) -> tuple[Floats, Floats, list[Notice]]:
    block = sample.gather()
    mean = np.average(block.x, axis=0, weights=block.weights)
    targets = np.eye(sample.n_classes)[block.y] - sample.totals / sample.total
    roots = np.sqrt(or_ones(block.weights, sample.n_rows))[:, None]
    weights = np.linalg.lstsq(roots * (block.x - mean), roots * targets, rcond=1e-9)[0]
    message = (
        f"With {sample.n_terms:,} terms for {sample.n_rows:,} rows, many fits are equally good. "
        "The one with the smallest standardised weights was taken."
    )
    return np.asarray(weights, np.float64), mean, [Notice(code="underdetermined", message=message)]
