"""Nearest centroid: predict the class whose mean is nearest in the scaled terms.

    score_k(x) = μ_kᵀx − ‖μ_k‖²/2

This equals −‖x − μ_k‖²/2 plus a term that is the same for all classes. Two classes are therefore
separated along μ₂ − μ₁.
"""

from dataclasses import dataclass
from typing import Self

from app.classifiers.base import Linear, Params
from app.classifiers.design import Design, Encoding
from app.classifiers.effects import LinearParameters
from app.classifiers.sample import Sample
from app.core.notices import Notice
from app.core.values import ColumnType


class NearestCentroidParams(Params):
    """`nearest_centroid` has no settings."""


class NearestCentroidParameters(LinearParameters):
    """Outer lists are in the order of `classes`, and inner lists in the order of `terms`."""

    terms: list[str]
    means: list[list[float]]
    weights: list[list[float]]
    intercepts: list[float]


@dataclass(frozen=True)
class NearestCentroid(Linear):
    name = "nearest_centroid"
    summary = "The class with the nearest mean. No probabilities."
    Params = NearestCentroidParams
    Parameters = NearestCentroidParameters
    scatter = "diagonal"

    params: NearestCentroidParams

    @classmethod
    def encoding(cls, params: NearestCentroidParams, types: set[ColumnType]) -> Encoding:
        return Encoding(scale=None, categories="indicators")

    @classmethod
    def fit(cls, sample: Sample, params: NearestCentroidParams) -> tuple[Self, list[Notice]]:
        means = sample.moments("diagonal").means
        return cls(params, means.T, -(means**2).sum(axis=1) / 2), []

    def parameters(self, design: Design) -> NearestCentroidParameters:
        weights, intercepts = design.weights(self.weights, self.intercepts)
        return NearestCentroidParameters(
            terms=list(design.terms.names),
            means=design.points(self.weights.T).tolist(),
            weights=weights.T.tolist(),
            intercepts=intercepts.tolist(),
        )
