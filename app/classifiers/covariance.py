"""One covariance matrix, held whole or as a few rows, and its shrunk inverse.

Shrinking towards the diagonal turns the correlation matrix VΛVᵀ into γI + (1 − γ)VΛVᵀ. Where V
has fewer columns than there are terms, the inverse is I/γ plus a correction on V alone (the
Woodbury identity), so wide data never needs a matrix of terms by terms.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from app.classifiers.arrays import Flags, Floats

SINGULAR = 1e-12
"""An eigenvalue of a correlation matrix that is zero but for rounding."""


@dataclass(frozen=True)
class Spectrum:
    """The correlation matrix of the `live` terms. Eigenvalues that are not listed are 0."""

    live: Flags
    values: Floats
    vectors: Floats

    @property
    def singular(self) -> bool:
        return int((self.values > SINGULAR).sum()) < int(self.live.sum())


@dataclass(frozen=True)
class Whole:
    matrix: Floats

    @property
    def variances(self) -> Floats:
        return np.diag(self.matrix)

    def spectrum(self, live: Flags) -> Spectrum:
        spread = np.sqrt(self.variances[live])
        correlation = self.matrix[np.ix_(live, live)] / np.outer(spread, spread)
        values, vectors = np.linalg.eigh(correlation)
        return Spectrum(live, np.maximum(values, 0), vectors)


@dataclass(frozen=True)
class Factored:
    """The matrix rowsᵀ · rows."""

    rows: Floats

    @property
    def variances(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->j", self.rows, self.rows))

    def spectrum(self, live: Flags) -> Spectrum:
        rows = self.rows[:, live] / np.sqrt(self.variances[live])
        values, vectors = np.linalg.eigh(rows @ rows.T)
        real = values > SINGULAR * max(1, values[-1])
        return Spectrum(live, values[real], rows.T @ (vectors[:, real] / np.sqrt(values[real])))


@dataclass(frozen=True)
class Precisions:
    """Inverse covariances, each diag(diagonal) + basis · diag(gains) · basisᵀ."""

    diagonals: Annotated[Floats, "classes", "terms"]
    bases: Annotated[Floats, "classes", "terms", "rank"]
    gains: Annotated[Floats, "classes", "rank"]
    log_determinants: Annotated[Floats, "classes"]
    """Of the covariances."""

    @classmethod
    def of(
        cls, spectra: list[Spectrum], variances: Floats, kept: Flags, shrinkage: float
    ) -> "Precisions":
        """A kept term that is not live counts as uncorrelated with all others."""
        rank = max(len(spectrum.values) for spectrum in spectra)
        diagonals = np.divide(1, variances, out=np.zeros_like(variances), where=kept)
        bases, gains = np.zeros((*variances.shape, rank)), np.zeros((len(spectra), rank))
        log_determinants = np.log(variances[:, kept]).sum(axis=1)
        for k, spectrum in enumerate(spectra):
            live, listed = spectrum.live, len(spectrum.values)
            shrunk = shrinkage + (1 - shrinkage) * spectrum.values
            unlisted = int(live.sum()) - listed
            rest = 1 / shrinkage if unlisted else 0
            bases[k, live, :listed] = spectrum.vectors * np.sqrt(diagonals[k, live, None])
            gains[k, :listed] = 1 / shrunk - rest
            diagonals[k, live] *= rest
            log_determinants[k] += np.log(shrunk).sum() - unlisted * np.log(rest or 1)
        return cls(diagonals, bases, gains, log_determinants)

    def times(self, rows: Floats, k: int = 0) -> Floats:
        along = (rows @ self.bases[k]) * self.gains[k]
        return np.asarray(rows * self.diagonals[k] + along @ self.bases[k].T)

    def squared_lengths(self, rows: Floats, k: int) -> Floats:
        return np.asarray(rows**2 @ self.diagonals[k] + (rows @ self.bases[k]) ** 2 @ self.gains[k])
