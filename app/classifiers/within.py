"""Estimate the within-class covariance for LDA, QDA and Fisher's discriminant.

Σ_k = scatter_k/N_k and Σ = Σ_k scatter_k/N; the `unbiased` divisors are N_k − 1 and N − K. Pooling
moves Σ_k towards Σ. Shrinkage, applied last, moves either towards its diagonal.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from app.classifiers.arrays import Flags, Floats, dense
from app.classifiers.base import Params
from app.classifiers.covariance import Factored, Precisions, Spectrum, Whole
from app.classifiers.design import Design, Kind
from app.classifiers.moments import Moments, Scatter
from app.classifiers.redundancy import independent, redundancy_notices
from app.classifiers.sample import Block, Sample
from app.classifiers.spread import Divisor, flat_notices, floored, is_flat
from app.errors import Invalid
from app.notices import Notice
from app.values import listed, quoted

MIN_SHRINKAGE = 1e-3
"""Used when the matrix is singular but Ledoit-Wolf gives 0, as with two rows per class."""
MAX_REPORTED_CELLS = 250_000


class WithinParams(Params):
    divisor: Divisor = "mle"
    """`mle` divides the scatter by the row count; `unbiased` subtracts one per class, as R does."""
    shrinkage: Annotated[float, Field(ge=0, le=1)] | Literal["auto", "ledoit_wolf"] = "auto"
    """Shrinkage towards the diagonal. `auto` is 0 if the matrix is invertible, else Ledoit-Wolf."""


@dataclass(frozen=True)
class Within:
    moments: Moments
    precisions: Precisions
    shrinkage: float
    reported: Flags
    """A mask of the terms to report: all except the baseline levels that were dropped."""
    kept: Flags
    covariances: Floats
    """The covariances after pooling and shrinkage. Empty if they are too large to report."""
    notices: list[Notice]


def within_memory(rows: int, terms: int, groups: int) -> int:
    return 8 * (3 * groups + 5) * terms * min(rows, terms)


def estimate_within(sample: Sample, params: WithinParams, pooling: float | None = None) -> Within:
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
        needed = independent(scatters.moments.total_scatter, terms, first=flat.max(axis=0))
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
    variances = floored(variances, total)
    return Within(
        scatters.moments,
        Precisions.of(spectra, variances, kept, shrinkage),
        shrinkage,
        kept | ~terms.are(Kind.BASELINE),
        kept,
        _shrink_covariances(covariances, variances, shrinkage),
        notices,
    )


def in_user_units(covariances: Floats, reported: Flags, design: Design) -> list[list[list[float]]]:
    return [design.covariance(each)[np.ix_(reported, reported)].tolist() for each in covariances]


@dataclass(frozen=True)
class _Scatters:
    """Scatter matrices or, for wide data, the residual rows that represent them in low rank."""

    sample: Sample
    kind: Scatter

    @cached_property
    def wide(self) -> bool:
        return int((~self.sample.design.terms.are(Kind.BASELINE)).sum()) >= self.sample.n_rows

    @cached_property
    def moments(self) -> Moments:
        return self.sample.moments("diagonal" if self.wide else self.kind)

    def covariances(self, divisor: Divisor, pooling: float | None) -> list[Whole | Factored]:
        counts, ddof = self.sample.counts, int(divisor == "unbiased")
        mixes = np.full((1, len(counts)), 1 / max(1, (counts - ddof).sum()))
        if pooling is not None:
            mixes = pooling * mixes + np.diag((1 - pooling) / np.maximum(1, counts - ddof))
        if (scatter := self.moments.scatter) is not None:
            return [Whole(np.tensordot(mix[: len(scatter)], scatter, 1)) for mix in mixes]
        block = self.sample.gathered()
        residuals = dense(block.x) - self.moments.means[block.y]
        return [Factored(residuals[w > 0] * np.sqrt(w[w > 0, None])) for w in mixes[:, block.y]]

    def ledoit_wolf(self, pooling: float | None, spectra: list[Spectrum]) -> float:
        """Return the Ledoit-Wolf shrinkage, which minimises the correlations' expected error.

        It is the sampling variance of the correlations divided by their squared distance from the
        identity. With `pooling` 0, both are summed over the classes to give one common value.
        """
        covariances, total = self.covariances("mle", pooling), self.moments.variance
        variances = np.array([covariance.variances for covariance in covariances])
        live = (total > 0) & ~is_flat(variances, total)
        if len(spectra) != len(covariances):
            spectra = [covariances[0].spectrum(live[0])]
        inverse_variances = np.divide(1, variances, out=np.zeros_like(variances), where=live)
        fourth_powers = self.sample.blocks.fold(
            partial(_sum_fourth_powers, self.moments.means, inverse_variances)
        )
        counts = self.sample.counts if pooling == 0 else self.sample.n_rows
        norms = np.array([(spectrum.values**2).sum() for spectrum in spectra])
        noise = ((fourth_powers / counts - norms) / counts).sum()
        distance = norms.sum() - live.sum()
        return float(np.clip(noise / distance, 0, 1)) if distance > 1e-9 else 1.0


def _sum_fourth_powers(means: Floats, inverse_variances: Floats, block: Block) -> Floats:
    groups = block.y % len(inverse_variances)
    lengths = np.einsum(
        "ij,ij->i", (dense(block.x) - means[block.y]) ** 2, inverse_variances[groups]
    )
    return np.bincount(groups, lengths**2, len(inverse_variances)).astype(float)


def _shrink_covariances(
    covariances: list[Whole | Factored], variances: Floats, gamma: float
) -> Floats:
    groups, width = variances.shape
    if groups * width**2 > MAX_REPORTED_CELLS:
        return np.zeros((0, width, width))
    whole = [c.matrix if isinstance(c, Whole) else c.rows.T @ c.rows for c in covariances]
    shrunk = (1 - gamma) * np.array(whole)
    shrunk[:, range(width), range(width)] = variances
    return shrunk


def _describe_singularity(spectra: list[Spectrum], sample: Sample) -> str:
    k, spectrum = next(pair for pair in enumerate(spectra) if pair[1].singular)
    where = "the classes"
    if len(spectra) > 1:
        where = f"class {quoted(sample.design.classes[k])} ({sample.counts[k]:,} rows)"
    unspanned = 1 - (spectrum.vectors[:, spectrum.values > 1e-9] ** 2).sum(axis=1)
    involved = np.flatnonzero(spectrum.live)[unspanned > 1e-3 * unspanned.max()]
    features = sample.design.terms.features_of(involved)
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
