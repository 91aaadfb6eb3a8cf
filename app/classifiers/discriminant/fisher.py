"""Fisher's discriminant: the directions that maximise J(w) = wᵀS_B w / wᵀS_W w.

With two classes there is one direction, w ∝ S_W⁻¹(μ₂ − μ₁), and the second class is predicted when
wᵀx + w₀ ≥ 0. With more, the prediction is the class whose mean is nearest on the leading axes.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from app.classifiers.base import Linear
from app.classifiers.design import Design
from app.classifiers.discriminant.axes import Axes
from app.classifiers.discriminant.covariance import (
    CovarianceParams,
    covariance_memory,
    estimate_covariance,
)
from app.classifiers.effects import LinearParameters
from app.classifiers.predictions import Predictions
from app.classifiers.ranking import Ranking
from app.classifiers.sample import Block, Sample
from app.classifiers.weights import degrees_of_freedom
from app.compute.arrays import Flags, Floats, Matrix
from app.core.errors import Invalid
from app.core.notices import Notice

ROUNDING = 1e-9
"""Projections closer than this, in within-class standard deviations, are treated as equal."""


class FisherParams(CovarianceParams):
    """Settings of `fisher`."""

    threshold: Literal["min_error", "midpoint"] = "min_error"
    """For two classes: the cut with the fewest training errors, or halfway between the means."""
    dimensions: Annotated[int, Field(ge=1)] | None = None
    """How many axes to keep. Default: all, which is at most one fewer than the classes."""


class FisherParameters(LinearParameters):
    terms: list[str]
    directions: list[list[float]]
    """One list over `terms` for each axis, scaled to unit variance within the classes."""
    explained: list[float]
    projected_means: list[list[float]]
    """Each class's mean on the axes."""
    criterion: float | None
    """Fisher's criterion J. Only for two classes."""
    intercept: float | None
    """The intercept w₀. Only for two classes."""
    cut: float | None
    """The projection at or above which the second class is predicted. Only for two classes."""


@dataclass(frozen=True)
class Fisher(Linear):
    name = "fisher"
    summary = "Fisher's discriminant: the axes that separate the classes best. No probabilities."
    Params = FisherParams
    Parameters = FisherParameters
    scatter = "pooled"

    params: FisherParams
    axes: Axes
    centres: Annotated[Floats, "classes", "axes"]
    reported: Annotated[Flags, "terms"]
    degrees_of_freedom: Annotated[Floats, ""]

    @classmethod
    def memory(cls, params: FisherParams, rows: int, terms: int, classes: int) -> int:
        return covariance_memory(rows, terms, 1)

    @classmethod
    def fit(cls, sample: Sample, params: FisherParams) -> tuple[Self, list[Notice]]:
        within = estimate_covariance(sample, params)
        axes, notices = _select_axes(Axes.of(within), params.dimensions), within.notices
        centres = axes.project(within.moments.means)
        if sample.n_classes == 2:
            cut = float(centres.mean())
            if params.threshold == "min_error":
                cut, threshold_notices = _find_min_error_threshold(
                    sample.blocks.map_reduce(partial(_rank_projections, axes)), cut
                )
                notices = notices + threshold_notices
            slopes, offsets = np.array([[-0.5, 0.5]]), np.array([cut, -cut]) / 2
        else:
            slopes, offsets = centres.T, -(centres**2).sum(axis=1) / 2
        weights = axes.directions @ slopes
        n_means = sample.n_classes if params.divisor == "unbiased" else 0
        fitted = cls(
            params.replace(shrinkage=within.shrinkage, dimensions=len(axes.explained)),
            weights,
            offsets - axes.origin @ weights,
            axes,
            centres,
            within.reported,
            degrees_of_freedom(sample.totals.sum(), n_means),
        )
        return fitted, notices

    def classify(self, scores: Floats) -> Predictions:
        predictions = super().classify(scores)
        if len(self.intercepts) > 2:
            return predictions
        # The tolerance gives a row exactly on the threshold to the second class, despite rounding.
        second = predictions.scores[:, 1] >= -1e-12
        return Predictions(predictions.scores, second.astype(np.int64))

    def project(self, x: Matrix) -> Floats:
        return self.axes.project(x)

    def parameters(self, design: Design) -> FisherParameters:
        directions, _ = design.weights(self.axes.directions, np.zeros(1))
        criterion = intercept = cut = None
        if len(self.intercepts) == 2:
            criterion = float(np.ptp(self.centres) ** 2 / self.degrees_of_freedom)
            intercept = 2 * float(design.weights(self.weights, self.intercepts)[1][1])
            cut = -2 * float(self.axes.origin @ self.weights[:, 1] + self.intercepts[1])
        return FisherParameters(
            terms=design.terms.names_where(self.reported),
            directions=directions[self.reported].T.tolist(),
            explained=self.axes.explained.tolist(),
            projected_means=self.centres.tolist(),
            criterion=criterion,
            intercept=intercept,
            cut=cut,
        )


def _select_axes(axes: Axes, wanted: int | None) -> Axes:
    if wanted is not None and wanted > len(axes.explained):
        raise Invalid.at(
            ["params", "dimensions"],
            "invalid_params",
            f"`dimensions` is {wanted}, but these classes and features have only "
            f"{len(axes.explained)} discriminant axes.",
        )
    return axes.leading(wanted or len(axes.explained))


def _rank_projections(axes: Axes, block: Block) -> Ranking:
    return Ranking.of(axes.project(block.x)[:, 0], block.y == 1, weights=block.weights)


def _find_min_error_threshold(ranking: Ranking, midpoint: float) -> tuple[float, list[Notice]]:
    """Return the threshold with the fewest training errors. Ties go to the widest gap between
    projections, and then to the threshold nearest the midpoint."""
    tp, fp = ranking.cumulative_counts()
    errors = tp[0] - tp + fp
    gaps = ranking.lows[1:] - ranking.highs[:-1]
    open_gaps = gaps > ROUNDING
    if not open_gaps.any():
        return midpoint, []
    fewest = errors[1:-1][open_gaps].min()
    best = open_gaps & (errors[1:-1] <= fewest + 1e-12 * (tp[0] + fp[0]))
    best &= gaps >= gaps[best].max() - ROUNDING
    cuts = (ranking.highs[:-1] + gaps / 2)[best]
    cut = float(cuts[np.abs(cuts - midpoint).argmin()])
    lower_bound = (errors[:-1] - ranking.negatives)[ranking.has_mixed_scores].min(initial=fewest)
    message = (
        "The threshold was chosen among binned projections. It makes at most "
        f"{fewest - lower_bound:,.0f} more training errors than the best cut, out of {fewest:,.0f}."
    )
    if lower_bound >= fewest:
        return cut, []
    return cut, [Notice(code="threshold_approximate", message=message)]
