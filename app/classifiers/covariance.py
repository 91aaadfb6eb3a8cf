"""Covariance matrices, in full or low-rank form, and their shrunk inverses.

Shrinkage towards the diagonal turns the correlation matrix VΛVᵀ into γI + (1 − γ)VΛVᵀ. If V has
fewer columns than there are terms, the inverse is I/γ plus a low-rank correction (the Woodbury
identity), so wide data never needs a terms-by-terms matrix.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from app.classifiers.arrays import Flags, Floats

SINGULAR = 1e-12
"""Eigenvalues of a correlation matrix below this are treated as zero."""


@dataclass(frozen=True)
class Spectrum:
    """The eigendecomposition of the correlations of the `live` (non-constant) terms. Eigenvalues
    that are not listed are 0."""

    live: Flags
    values: Floats
    vectors: Floats

    @property
    def singular(self) -> bool:
        return int((self.values > SINGULAR).sum()) < int(self.live.sum())


@dataclass(frozen=True)
class Whole:
    """A covariance stored as a full matrix."""

    matrix: Floats

    @property
    def variances(self) -> Floats:
        return np.diag(self.matrix)

    def spectrum(self, live: Flags) -> Spectrum:
        deviations = np.sqrt(self.variances[live])
        correlation = self.matrix[np.ix_(live, live)] / np.outer(deviations, deviations)
        values, vectors = np.linalg.eigh(correlation)
        return Spectrum(live, np.maximum(values, 0), vectors)


@dataclass(frozen=True)
class Factored:
    """A covariance stored in low-rank form, as rowsᵀ · rows."""

    rows: Floats

    @property
    def variances(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->j", self.rows, self.rows))

    def spectrum(self, live: Flags) -> Spectrum:
        rows = self.rows[:, live] / np.sqrt(self.variances[live])
        values, vectors = np.linalg.eigh(rows @ rows.T)
        nonzero = values > SINGULAR * max(1, values[-1])
        return Spectrum(
            live, values[nonzero], rows.T @ (vectors[:, nonzero] / np.sqrt(values[nonzero]))
        )


@dataclass(frozen=True)
class Precisions:
    """Inverse covariances, each diag(diagonal) + basis · diag(gains) · basisᵀ."""

    diagonals: Annotated[Floats, "classes", "terms"]
    bases: Annotated[Floats, "classes", "terms", "rank"]
    gains: Annotated[Floats, "classes", "rank"]
    log_determinants: Annotated[Floats, "classes"]
    """The log determinants of the covariances, not of their inverses."""

    @classmethod
    def of(
        cls, spectra: list[Spectrum], variances: Floats, kept: Flags, shrinkage: float
    ) -> "Precisions":
        """Invert the shrunk covariances. A kept term that is constant within a class is treated
        as uncorrelated with all others."""
        rank = max(len(spectrum.values) for spectrum in spectra)
        diagonals = np.divide(1, variances, out=np.zeros_like(variances), where=kept)
        bases, gains = np.zeros((*variances.shape, rank)), np.zeros((len(spectra), rank))
        log_determinants = np.log(variances[:, kept]).sum(axis=1)
        for k, spectrum in enumerate(spectra):
            live, n_listed = spectrum.live, len(spectrum.values)
            shrunk = shrinkage + (1 - shrinkage) * spectrum.values
            null_rank = int(live.sum()) - n_listed
            null_precision = 1 / shrinkage if null_rank else 0
            bases[k, live, :n_listed] = spectrum.vectors * np.sqrt(diagonals[k, live, None])
            gains[k, :n_listed] = 1 / shrunk - null_precision
            diagonals[k, live] *= null_precision
            log_determinants[k] += np.log(shrunk).sum() - null_rank * np.log(null_precision or 1)
        return cls(diagonals, bases, gains, log_determinants)

    def times(self, rows: Floats, k: int = 0) -> Floats:
        """Multiply each row by the precision matrix of class `k`."""
        along = (rows @ self.bases[k]) * self.gains[k]
        return np.asarray(rows * self.diagonals[k] + along @ self.bases[k].T)

    def squared_lengths(self, rows: Floats, k: int) -> Floats:
        """Return each row's squared Mahalanobis length under the covariance of class `k`."""
        return np.asarray(rows**2 @ self.diagonals[k] + (rows @ self.bases[k]) ** 2 @ self.gains[k])
