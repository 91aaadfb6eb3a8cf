"""Discriminant axes: the directions w that maximise wᵀS_B w / wᵀΣw.

With S_B = BᵀB, the eigenvectors u of the small matrix BΣ⁻¹Bᵀ give them all: w = Σ⁻¹Bᵀu/√λ has
unit within-class variance.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from app.classifiers.discriminant.covariance import CovarianceEstimate
from app.compute.arrays import Floats, Matrix

ROUNDING = 1e-14
"""An eigenvalue below this share of the largest is rounding error."""


@dataclass(frozen=True)
class Axes:
    directions: Annotated[Floats, "terms", "axes"]
    origin: Annotated[Floats, "terms"]
    explained: Annotated[Floats, "axes"]
    """Each axis's share of the between-class variance."""

    @classmethod
    def of(cls, within: CovarianceEstimate) -> "Axes":
        """Compute the axes from the class means and the within-class covariance.

        Signs are fixed: with two classes the second class projects higher, and with more, each
        axis's largest standardised loading is positive. Only axes along which the class means
        differ are kept; if the means are all equal, there is one axis of zeros.
        """
        between = within.moments.between
        solved = within.precisions.times(between)
        values, vectors = np.linalg.eigh(between @ solved.T)
        values = np.where(values > max(1e-20, ROUNDING * values[-1]), values, 0)
        rank = min(len(between) - 1, int(within.kept.sum()), int(np.count_nonzero(values)))
        count = max(1, rank)
        values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
        directions = solved.T @ (vectors / np.sqrt(np.where(values > 0, values, np.inf)))
        if len(between) == 2:
            signs = between[1] @ directions
        else:
            signs = directions[np.abs(directions).argmax(axis=0), range(count)]
        directions *= np.where(signs < 0, -1, 1)
        return cls(directions, within.moments.mean, values / (values.sum() or 1))

    def leading(self, count: int) -> "Axes":
        return Axes(self.directions[:, :count], self.origin, self.explained[:count])

    def project(self, x: Matrix) -> Floats:
        return np.asarray((x - self.origin) @ self.directions)
