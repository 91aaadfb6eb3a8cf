"""Quadratic discriminant analysis: Gaussian classes, each with a covariance Σ_k of its own.

score_k(x) = −(x − μ_k)ᵀΣ_k⁻¹(x − μ_k)/2 − log|Σ_k|/2 + log π_k
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from app.classifiers.base import AutoCandidate, Classifier, PriorParams
from app.classifiers.design import Design
from app.classifiers.discriminant.covariance import (
    CovarianceParams,
    Precisions,
    covariance_memory,
    degenerate_indicators,
    estimate_covariance,
    in_user_units,
)
from app.classifiers.predictions import Predictions
from app.classifiers.sample import ParamPath, Sample
from app.compute.arithmetic import FittedParameters
from app.compute.arrays import Flags, Floats, Ints, Matrix, row_slices
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import listed

CHUNK_CELLS = 1 << 12
"""So few rows are compared with several classes at once, which saves NumPy calls."""
POOLINGS = (1.0, 0.9, 0.75, 0.5, 0.25, 0.1, 0.03)


class QdaParams(CovarianceParams, PriorParams):
    """Settings of `qda`."""

    pooling: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    """How far each class's covariance moves towards the shared one. 1 is LDA. `auto` is 0, unless
    a category's indicators make a class's covariance degenerate; then it is cross-validated."""


class QdaParameters(FittedParameters):
    """Outer lists are in the order of `classes`, and inner lists in the order of `terms`."""

    terms: list[str]
    priors: list[float]
    means: list[list[float]]
    covariances: list[list[list[float]]] | None
    """The covariances after pooling and shrinkage. Null when they are too large to send."""


@dataclass(frozen=True)
class Qda(Classifier):
    name = "qda"
    summary = "Quadratic discriminant analysis: Gaussian classes, each with its own covariance."
    Params = QdaParams
    Parameters = QdaParameters
    scatter = "each"
    probabilistic = True
    metric = "log_loss"
    auto_candidates = (AutoCandidate(4, {"pooling": 0.1}, suits_wide=False, interpretable=False),)

    params: QdaParams
    priors: Annotated[Floats, "classes"]
    means: Annotated[Floats, "classes", "terms"]
    covariances: Annotated[Floats, "reported", "terms", "terms"]
    reported: Annotated[Flags, "terms"]
    precisions: Precisions

    @classmethod
    def memory(cls, params: QdaParams, rows: int, terms: int, classes: int) -> int:
        return covariance_memory(rows, terms, classes)

    @classmethod
    def fit(cls, sample: Sample, params: QdaParams) -> tuple[Self, list[Notice]]:
        pooling, pooled = _resolve_pooling(sample, params)
        singletons = [sample.design.classes[k] for k in np.flatnonzero(sample.counts == 1).tolist()]
        if singletons and not pooling:
            raise Invalid(
                "class_too_small",
                f"Class {listed(singletons)} has one row, so its covariance cannot be estimated. "
                "Add rows, set `pooling` above 0, or use `lda`.",
            )
        priors, notices = params.shares(sample)
        within = estimate_covariance(sample, params, pooling)
        fitted = cls(
            params.replace(pooling=pooling, shrinkage=within.shrinkage),
            priors,
            within.moments.means,
            within.covariances,
            within.reported,
            within.precisions,
        )
        return fitted, notices + pooled + within.notices

    @cached_property
    def _offsets(self) -> Floats:
        return np.asarray(np.log(self.priors) - self.precisions.log_determinants / 2)

    def predict(self, x: Matrix) -> Predictions:
        lengths = np.empty((len(x), len(self.means)))
        for classes in row_slices(len(self.means), x.size, CHUNK_CELLS):
            centred = x - self.means[classes, None]
            lengths[:, classes] = self.precisions.squared_lengths(centred, classes).T
        return Predictions.of_log_odds(self._offsets - lengths / 2)

    def contributions(self, x: Matrix, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        """Return Shapley values of the score difference, relative to the mean row (which is 0).
        Each cross term is split equally between its two factors."""
        contributions = np.zeros_like(x)
        for k, mean in enumerate(self.means):
            sign = (chosen == k).astype(float) - (rival == k)
            rows = x[sign != 0]
            slopes = self.precisions.times(mean - rows / 2, k)
            contributions[sign != 0] += sign[sign != 0, None] * rows * slopes
        average = self.predict(np.zeros((1, x.shape[1]))).scores[0]
        return average[chosen] - average[rival], contributions

    def parameters(self, design: Design) -> QdaParameters:
        return QdaParameters(
            terms=design.terms.names_where(self.reported),
            priors=self.priors.tolist(),
            means=design.points(self.means)[:, self.reported].tolist(),
            covariances=in_user_units(self.covariances, self.reported, design) or None,
        )


def _resolve_pooling(sample: Sample, params: QdaParams) -> tuple[float, list[Notice]]:
    if params.pooling != "auto":
        return params.pooling, []
    if not (degenerate := degenerate_indicators(sample)).any():
        return 0.0, []

    def predict_each(train: Sample, x: Matrix) -> Iterator[Predictions]:
        train = replace(train, known_moments=cache(train.moments))
        # A fold may lack the inverse that a given `shrinkage` of 0 insists on.
        lenient = params.replace(shrinkage=params.shrinkage or "auto")
        return (Qda.fit(train, lenient.replace(pooling=each))[0].predict(x) for each in POOLINGS)

    pooling = sample.choose(ParamPath("pooling", POOLINGS, 0.5, predict_each))
    terms = sample.design.terms
    message = (
        f"The covariances were moved towards the shared one by a `pooling` of {pooling:g}. Without "
        "it a class would be overconfident, since within it these levels hardly vary or follow "
        f"from other terms: {listed(terms.names_where(degenerate))}."
    )
    features = terms.features_of(np.flatnonzero(degenerate))
    feature = features[0] if len(features) == 1 else None
    return pooling, [Notice(code="pooling_applied", message=message, feature=feature)]
