"""Linear discriminant analysis: Gaussian classes that share one covariance Σ.

    score_k(x) = μ_kᵀΣ⁻¹x − μ_kᵀΣ⁻¹μ_k/2 + log π_k

with x and μ_k measured from the overall mean. The priors π never enter Σ.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from app.classifiers.base import AutoCandidate, Linear, PriorParams
from app.classifiers.design import Design
from app.classifiers.discriminant.axes import Axes
from app.classifiers.discriminant.covariance import (
    CovarianceParams,
    covariance_memory,
    estimate_covariance,
    in_user_units,
)
from app.classifiers.effects import LinearParameters
from app.classifiers.sample import Sample
from app.compute.arrays import Flags, Floats, Matrix
from app.core.notices import Notice


class LdaParams(CovarianceParams, PriorParams):
    """Settings of `lda`."""


class LdaParameters(LinearParameters):
    """Outer lists are in the order of `classes`, and inner lists in the order of `terms`."""

    terms: list[str]
    priors: list[float]
    means: list[list[float]]
    covariance: list[list[float]] | None
    """The shared covariance after shrinkage. Null when it is too large to send."""
    weights: list[list[float]]
    intercepts: list[float]
    directions: list[list[float]]
    """The discriminant axes that `project` uses."""
    explained: list[float]


@dataclass(frozen=True)
class Lda(Linear):
    name = "lda"
    summary = "Linear discriminant analysis: Gaussian classes with one shared covariance."
    Params = LdaParams
    Parameters = LdaParameters
    scatter = "pooled"
    probabilistic = True
    metric = "log_loss"
    auto_candidates = (AutoCandidate(2),)

    params: LdaParams
    priors: Annotated[Floats, "classes"]
    means: Annotated[Floats, "classes", "terms"]
    covariances: Annotated[Floats, "reported", "terms", "terms"]
    reported: Annotated[Flags, "terms"]
    axes: Axes

    @classmethod
    def memory(cls, params: LdaParams, rows: int, terms: int, classes: int) -> int:
        return covariance_memory(rows, terms, 1)

    @classmethod
    def fit(cls, sample: Sample, params: LdaParams) -> tuple[Self, list[Notice]]:
        priors, notices = params.shares(sample)
        within = estimate_covariance(sample, params)
        means, origin = within.moments.means, within.moments.mean
        weights = within.precisions.times(means - origin)
        intercepts = np.log(priors) - np.einsum("kd,kd->k", weights, means + origin) / 2
        fitted = cls(
            params.replace(shrinkage=within.shrinkage),
            weights.T,
            intercepts,
            priors,
            means,
            within.covariances,
            within.reported,
            Axes.of(within),
        )
        return fitted, notices + within.notices

    def project(self, x: Matrix) -> Floats:
        return self.axes.project(x)

    def parameters(self, design: Design) -> LdaParameters:
        weights, intercepts = design.weights(self.weights, self.intercepts)
        directions, _ = design.weights(self.axes.directions, np.zeros(1))
        return LdaParameters(
            terms=design.terms.names_where(self.reported),
            priors=self.priors.tolist(),
            means=design.points(self.means)[:, self.reported].tolist(),
            covariance=next(iter(in_user_units(self.covariances, self.reported, design)), None),
            weights=weights[self.reported].T.tolist(),
            intercepts=intercepts.tolist(),
            directions=directions[self.reported].T.tolist(),
            explained=self.axes.explained.tolist(),
        )
