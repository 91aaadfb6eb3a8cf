"""The within-class covariance of LDA, QDA and Fisher's discriminant, and its shrunk inverse.

Shrinkage towards the diagonal turns the correlation matrix VΛVᵀ into γI + (1 − γ)VΛVᵀ. If V has
fewer columns than there are terms, the inverse is I/γ plus a low-rank correction (the Woodbury
identity), so wide data never needs a terms-by-terms matrix.

Σ_k = scatter_k/N_k and Σ = Σ_k scatter_k/N; the `unbiased` divisors are N_k − 1 and N − K. Pooling
moves Σ_k towards Σ. Shrinkage, applied last, moves either towards its diagonal.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from app.classifiers.base import Params
from app.classifiers.degeneracy import (
    Divisor,
    flat_notices,
    floor_variances,
    independent_terms,
    is_flat,
    redundancy_notices,
)
from app.classifiers.design import Design, TermKind
from app.classifiers.moments import Moments, Scatter
from app.classifiers.sample import Block, Sample
from app.classifiers.weights import degrees_of_freedom, weighted
from app.compute.arrays import Flags, Floats, Ints, dense
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import listed, quoted

SINGULAR = 1e-12
"""Eigenvalues of a correlation matrix below this are treated as zero."""

MIN_SHRINKAGE = 1e-3
"""Used when the matrix is singular but Ledoit-Wolf gives 0, as with two rows per class."""
MAX_REPORTED_CELLS = 250_000
FEW_ROWS = 5


@dataclass(frozen=True)
class Spectrum:
    """The eigendecomposition of the correlations of the `varying` (non-constant) terms. Eigenvalues
    that are not listed are 0."""

    varying: Flags
    values: Floats
    vectors: Floats

    @property
    def singular(self) -> bool:
        return int((self.values > SINGULAR).sum()) < int(self.varying.sum())

    @property
    def dependent_terms(self) -> Ints:
        """The terms that take part in the linear dependencies of a singular matrix."""
        unspanned = 1 - (self.vectors[:, self.values > 1e-9] ** 2).sum(axis=1)
        return np.compress(unspanned > 1e-3 * unspanned.max(), np.flatnonzero(self.varying))


@dataclass(frozen=True)
class FullCovariance:
    """A covariance stored as a full matrix."""

    matrix: Floats

    @property
    def variances(self) -> Floats:
        return np.diag(self.matrix)

    def spectrum(self, varying: Flags) -> Spectrum:
        deviations = np.sqrt(self.variances[varying])
        correlation = self.matrix[np.ix_(varying, varying)] / np.outer(deviations, deviations)
        values, vectors = np.linalg.eigh(correlation)
        return Spectrum(varying, np.maximum(values, 0), vectors)


@dataclass(frozen=True)
class FactoredCovariance:
    """A covariance stored in low-rank form, as rowsᵀ · rows."""

    rows: Floats

    @property
    def variances(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->j", self.rows, self.rows))

    def spectrum(self, varying: Flags) -> Spectrum:
        rows = self.rows[:, varying] / np.sqrt(self.variances[varying])
        values, vectors = np.linalg.eigh(rows @ rows.T)
        nonzero = values > SINGULAR * max(1, values[-1])
        return Spectrum(
            varying, values[nonzero], rows.T @ (vectors[:, nonzero] / np.sqrt(values[nonzero]))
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
            varying, n_listed = spectrum.varying, len(spectrum.values)
            shrunk = shrinkage + (1 - shrinkage) * spectrum.values
            null_rank = int(varying.sum()) - n_listed
            null_precision = 1 / shrinkage if null_rank else 0
            bases[k, varying, :n_listed] = spectrum.vectors * np.sqrt(diagonals[k, varying, None])
            gains[k, :n_listed] = 1 / shrunk - null_precision
            diagonals[k, varying] *= null_precision
            log_determinants[k] += np.log(shrunk).sum() - null_rank * np.log(null_precision or 1)
        return cls(diagonals, bases, gains, log_determinants)

    def times(self, rows: Floats, k: int = 0) -> Floats:
        """Multiply each row by the precision matrix of class `k`."""
        along = (rows @ self.bases[k]) * self.gains[k]
        return np.asarray(rows * self.diagonals[k] + along @ self.bases[k].T)

    def squared_lengths(self, rows: Floats, classes: slice) -> Floats:
        """Given these classes by rows by terms, return each row's squared Mahalanobis length under
        its class's covariance, as classes by rows."""
        along = rows @ self.bases[classes]
        along *= along
        lengths = along @ self.gains[classes, :, None]
        lengths += (rows * rows) @ self.diagonals[classes, :, None]
        return np.asarray(lengths[:, :, 0])


class CovarianceParams(Params):
    divisor: Divisor = "mle"
    """`mle` divides the scatter by the row count; `unbiased` subtracts one per class, as R does."""
    shrinkage: Annotated[float, Field(ge=0, le=1)] | Literal["auto", "ledoit_wolf"] = "auto"
    """Shrinkage towards the diagonal. `auto` is 0 if the matrix is invertible, else Ledoit-Wolf."""


@dataclass(frozen=True)
class CovarianceEstimate:
    moments: Moments
    precisions: Precisions
    shrinkage: float
    reported: Flags
    """A mask of the terms to report: all except the baseline levels that were dropped."""
    kept: Flags
    covariances: Floats
    """The covariances after pooling and shrinkage. Empty if they are too large to report."""
    notices: list[Notice]


def covariance_memory(rows: int, terms: int, groups: int) -> int:
    return 8 * (3 * groups + 5) * terms * min(rows, terms)


def estimate_covariance(
    sample: Sample, params: CovarianceParams, pooling: float | None = None
) -> CovarianceEstimate:
    """Estimate one covariance for each class if `pooling` is given, or else the pooled one."""
    scatters = _Scatters(sample, "pooled" if pooling is None else "each")
    covariances = scatters.covariances(params.divisor, pooling)
    total, terms = scatters.moments.variance, sample.design.terms
    variances = np.array([covariance.variances for covariance in covariances])
    flat = is_flat(variances, total)
    notices = flat_notices(flat, sample.design)

    def decompose(kept: Flags) -> list[Spectrum]:
        return [each.spectrum(kept & ~f) for each, f in zip(covariances, flat, strict=True)]

    shrinkage, kept = params.shrinkage, total > 0
    if shrinkage in (0, "auto") and not scatters.wide:
        needed = independent_terms(scatters.moments.total_scatter, terms, first=flat.max(axis=0))
        spectra = decompose(needed)
        if not any(spectrum.singular for spectrum in spectra):
            shrinkage, kept = 0.0, needed
            notices += redundancy_notices(kept, terms)
        elif shrinkage == 0:
            raise _singular_error(_describe_singularity(spectra, sample))
    elif shrinkage == 0:
        raise _singular_error(f"there are {len(terms):,} terms but only {sample.n_rows:,} rows")
    if shrinkage != 0:
        spectra = decompose(kept)
        singular = any(spectrum.singular for spectrum in spectra)
        if isinstance(shrinkage, str):
            groups = None if pooling != 0 else 0.0
            shrinkage = max(scatters.ledoit_wolf(groups, spectra), MIN_SHRINKAGE * singular)
        if singular and shrinkage < 1e-9:
            raise _singular_error(_describe_singularity(spectra, sample))
        if params.shrinkage == "auto":
            notices.append(_warn_of_shrinkage(shrinkage))
    assert not isinstance(shrinkage, str)
    variances = floor_variances(variances, total)
    return CovarianceEstimate(
        scatters.moments,
        Precisions.of(spectra, variances, kept, shrinkage),
        shrinkage,
        kept | ~terms.of_kind(TermKind.BASELINE),
        kept,
        _shrink_covariances(covariances, variances, shrinkage),
        notices,
    )


def degenerate_indicators(sample: Sample) -> Flags:
    """Return a mask of the indicators that leave some class's own covariance degenerate.

    Within the class, they vary in too few rows to give a variance, or follow from other terms.
    """
    terms, scatters = sample.design.terms, _Scatters(sample, "each")
    indicators = terms.of_kind(TermKind.BASELINE) | terms.of_kind(TermKind.LEVEL)
    if not indicators.any() or scatters.wide:
        return indicators
    covariances, moments = scatters.covariances("mle", 0), scatters.moments
    flat = is_flat(np.array([each.variances for each in covariances]), moments.variance)
    # An indicator's summed squares are n·p·(1 − p): about the rows that have its rarer value.
    unit = min(1, sample.total / sample.n_rows)
    rare = moments.squares * sample.design.scale**2 < FEW_ROWS * unit
    degenerate = np.asarray(rare.any(axis=0) & (moments.variance > 0))
    if not (degenerate & indicators).any():
        kept = independent_terms(moments.total_scatter, terms)
        for covariance, constant in zip(covariances, flat, strict=True):
            if (spectrum := covariance.spectrum(kept & ~constant)).singular:
                degenerate[spectrum.dependent_terms] = True
    return np.asarray(degenerate & indicators)


def in_user_units(covariances: Floats, reported: Flags, design: Design) -> list[list[list[float]]]:
    return [design.covariance(each)[np.ix_(reported, reported)].tolist() for each in covariances]


@dataclass(frozen=True)
class _Scatters:
    """Scatter matrices or, for wide data, the residual rows that represent them in low rank."""

    sample: Sample
    kind: Scatter

    @cached_property
    def wide(self) -> bool:
        return (
            int((~self.sample.design.terms.of_kind(TermKind.BASELINE)).sum()) >= self.sample.n_rows
        )

    @cached_property
    def moments(self) -> Moments:
        return self.sample.moments("diagonal" if self.wide else self.kind)

    def covariances(
        self, divisor: Divisor, pooling: float | None
    ) -> list[FullCovariance | FactoredCovariance]:
        totals, ddof = self.sample.totals, int(divisor == "unbiased")
        pooled = degrees_of_freedom(totals.sum(), ddof * len(totals))
        mixes = np.full((1, len(totals)), 1 / pooled)
        if pooling is not None:
            mixes = pooling * mixes + np.diag((1 - pooling) / degrees_of_freedom(totals, ddof))
        if (scatter := self.moments.scatter) is not None:
            return [FullCovariance(np.tensordot(mix[: len(scatter)], scatter, 1)) for mix in mixes]
        block = self.sample.gather()
        residuals = dense(block.x) - self.moments.means[block.y]
        return [
            FactoredCovariance(residuals[w > 0] * np.sqrt(w[w > 0, None]))
            for w in weighted(mixes[:, block.y], block.weights)
        ]

    def ledoit_wolf(self, pooling: float | None, spectra: list[Spectrum]) -> float:
        """Return the Ledoit-Wolf shrinkage, which minimises the correlations' expected error.

        It is the sampling variance of the correlations divided by their squared distance from the
        identity. With `pooling` 0, both are summed over the classes to give one common value.
        """
        covariances, total = self.covariances("mle", pooling), self.moments.variance
        variances = np.array([covariance.variances for covariance in covariances])
        varying = (total > 0) & ~is_flat(variances, total)
        if len(spectra) != len(covariances):
            spectra = [covariances[0].spectrum(varying[0])]
        inverse_variances = np.divide(1, variances, out=np.zeros_like(variances), where=varying)
        fourth_powers = self.sample.blocks.map_reduce(
            partial(_sum_fourth_powers, self.moments.means, inverse_variances)
        )
        sample = self.sample
        totals = sample.totals if pooling == 0 else sample.total
        counts = np.maximum(totals, sample.counts if pooling == 0 else sample.n_rows)
        norms = np.array([(spectrum.values**2).sum() for spectrum in spectra])
        noise = ((fourth_powers / totals - norms) / counts).sum()
        distance = norms.sum() - varying.sum()
        return float(np.clip(noise / distance, 0, 1)) if distance > 1e-9 else 1.0


def _sum_fourth_powers(means: Floats, inverse_variances: Floats, block: Block) -> Floats:
    groups = block.y % len(inverse_variances)
    lengths = np.einsum(
        "ij,ij->i", (dense(block.x) - means[block.y]) ** 2, inverse_variances[groups]
    )
    return np.bincount(groups, weighted(lengths**2, block.weights), len(inverse_variances)).astype(
        float
    )


def _shrink_covariances(
    covariances: list[FullCovariance | FactoredCovariance], variances: Floats, gamma: float
) -> Floats:
    groups, width = variances.shape
    if groups * width**2 > MAX_REPORTED_CELLS:
        return np.zeros((0, width, width))
    whole = [c.matrix if isinstance(c, FullCovariance) else c.rows.T @ c.rows for c in covariances]
    shrunk = (1 - gamma) * np.array(whole)
    shrunk[:, range(width), range(width)] = variances
    return shrunk


def _describe_singularity(spectra: list[Spectrum], sample: Sample) -> str:
    k, spectrum = next(pair for pair in enumerate(spectra) if pair[1].singular)
    where = "the classes"
    if len(spectra) > 1:
        where = f"class {quoted(sample.design.classes[k])} ({sample.counts[k]:,} rows)"
    features = sample.design.terms.features_of(spectrum.dependent_terms)
    return f"within {where}, {listed(features)} are linear combinations of one another"


def _singular_error(cause: str) -> Invalid:
    return Invalid.at(
        ["params", "shrinkage"],
        "singular_covariance",
        f"The covariance has no inverse: {cause}. Leave `shrinkage` at auto, or increase it.",
    )


def _warn_of_shrinkage(shrinkage: float) -> Notice:
    message = (
        "The covariance has no inverse (too few rows for so many terms, or terms that determine "
        f"one another within a class), so a Ledoit-Wolf shrinkage of {shrinkage:.3g} was applied."
    )
    return Notice(code="shrinkage_applied", message=message)
