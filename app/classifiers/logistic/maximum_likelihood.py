"""Logistic regression by maximum likelihood, plain or with Firth's correction."""

from dataclasses import dataclass, replace

import numpy as np

from app.classifiers.degeneracy import independent_terms
from app.classifiers.design import TermKind
from app.classifiers.logistic.loss import FirthLoss, LogisticLoss
from app.classifiers.logistic.separation import (
    SeparationUndecided,
    separating_terms,
    single_term_separators,
)
from app.classifiers.optimisers import Solution, compute_newton_step, lbfgs, newton
from app.classifiers.sample import Block, Sample
from app.compute.arrays import Flags, Floats, Ints
from app.core.errors import Invalid
from app.core.values import listed

MAX_NEWTON_SIZE = 2_500
TOLERANCE = 1e-7
LARGE_TOLERANCE = 1e-5
"""The tolerance on the last Newton step. Taking that step leaves an error of about its square."""
PILOT_ROWS = 30_000
"""A large table is first fitted on a pilot sample of up to this many rows, as a warm start."""
MAX_PILOT_STEP = 0.25
"""A longer step shows that the pilot sample is too unlike the table to lend its Hessian."""


@dataclass(frozen=True)
class Estimate:
    coefficients: Floats
    """One row for each class: the intercept, then one weight for each term."""
    kept: Flags
    iterations: int
    converged: bool
    loss: float
    """The minimised loss, including class weights and any smooth penalty."""
    covariance: Floats | None = None
    """The covariance of the intercepts and kept weights, without the first (reference) class."""

    @classmethod
    def of(
        cls, loss: LogisticLoss, solution: Solution, hessian: Floats | None = None
    ) -> "Estimate":
        sample = loss.sample
        kept = np.zeros(sample.n_terms, bool)
        kept[slice(None) if loss.columns is None else loss.columns] = True
        coefficients = np.zeros((sample.n_classes, 1 + sample.n_terms))
        coefficients[-loss.vectors :, np.append(True, kept)] = solution.theta.reshape(
            loss.vectors, -1
        )
        covariance = None
        if hessian is not None and solution.converged:
            information = hessian * sample.total
            covariance = np.linalg.pinv(information, 1e-15, hermitian=True).astype(float)
        value = solution.evaluation.value
        return cls(coefficients, kept, solution.iterations, solution.converged, value, covariance)


class NoMaximum(Exception):
    """No finite maximum of the likelihood exists or was found. The message gives the reason."""


def maximum_likelihood(
    sample: Sample, class_weights: Floats, *, allow_unconverged: bool
) -> Estimate:
    """Fit by maximum likelihood, and raise `NoMaximum` if there is no finite maximum.

    With `allow_unconverged`, an unconverged fit is returned unless separation is proven.
    """
    pilot = _draw_pilot(sample)
    # A term that separates all rows also separates the pilot sample, so check that first.
    if (pilot is None or len(single_term_separators(pilot))) and len(
        lone := single_term_separators(sample)
    ):
        raise _separation_error(sample, lone, "each")
    loss = _build_loss(sample, class_weights, pilot)
    # Below this loss every row's true class has probability above 0.5: complete separation.
    lightest = 1.0 if sample.weight_sums is None else sample.blocks.map_reduce(_least_weight, min)
    floor = float(np.log(2) * loss.shares.min() * lightest)
    if loss.size <= MAX_NEWTON_SIZE:
        tolerance = TOLERANCE if pilot is None else LARGE_TOLERANCE
        solution = newton(loss, _compute_warm_start(loss, pilot), tolerance=tolerance, floor=floor)
    else:
        solution = lbfgs(loss, loss.start(), loss.curvatures(), tolerance=TOLERANCE)
        # A small gradient does not prove that a finite maximum exists.
        solution = replace(solution, converged=False)
    if not solution.converged:
        solution = _diagnose_nonconvergence(
            loss, solution, solution.evaluation.value < floor, allow_unconverged
        )
    return Estimate.of(loss, solution, solution.evaluation.hessian)


def _least_weight(block: Block) -> float:
    return 1.0 if block.weights is None else float(block.weights.min(initial=np.inf))


def firth(sample: Sample, class_weights: Floats) -> Estimate:
    """Fit two classes by Firth's penalised likelihood, which has a maximum under separation."""
    if (terms := sample.n_terms) >= min(sample.n_rows, MAX_NEWTON_SIZE):
        raise Invalid.at(
            ["params", "penalty"],
            "invalid_params",
            f"`firth` needs fewer terms than rows, and under {MAX_NEWTON_SIZE:,}; there are "
            f"{terms:,} terms and {sample.n_rows:,} rows. Use `l2` or `l1`.",
        )
    loss = _build_loss(sample, class_weights)
    solution = newton(FirthLoss(loss), loss.start(), tolerance=1e-9, max_iterations=500)
    solution = replace(solution, converged=solution.converged or solution.flat)
    return Estimate.of(loss, solution, loss(solution.theta, True).hessian)


def _build_loss(sample: Sample, class_weights: Floats, pilot: Sample | None = None) -> LogisticLoss:
    """Build the loss over linearly independent terms.

    The pilot sample is checked first, because terms independent there are independent overall.
    """
    terms = sample.design.terms
    non_baseline = kept = ~terms.of_kind(TermKind.BASELINE)
    for rows in filter(None, (pilot, sample) if len(terms) <= MAX_NEWTON_SIZE else ()):
        kept = independent_terms(rows.moments("pooled").total_scatter, terms)
        if (kept == non_baseline).all():
            break
    loss = LogisticLoss(sample, sample.n_classes - 1, class_weights, len(terms))
    return loss.on(np.flatnonzero(kept))


def _draw_pilot(sample: Sample) -> Sample | None:
    """Return a small sample of a large table, or None if the table is small or the sample lacks
    a class."""
    rows = min(PILOT_ROWS, 4_000_000 // sample.n_terms)
    if sample.n_rows < 4 * rows:
        return None
    pilot = sample.of(sample.subsample(rows))
    return pilot if pilot.counts.all() else None


def _compute_warm_start(loss: LogisticLoss, pilot: Sample | None) -> Floats:
    """Start from a fit to the pilot sample, so that only a few steps need all the rows.

    The first of those steps takes the pilot's Hessian, which is the dearer half of a pass.
    """
    if pilot is None:
        return loss.start()
    rough = replace(loss, sample=pilot, l2=1 / pilot.n_rows)
    solution = newton(rough, rough.start(), tolerance=1e-3)
    borrowed = replace(loss(solution.theta, False), hessian=solution.evaluation.hessian)
    step = compute_newton_step(borrowed, solution.theta, np.zeros(loss.size))
    return solution.theta + step if np.abs(step).max() <= MAX_PILOT_STEP else solution.theta


def _diagnose_nonconvergence(
    loss: LogisticLoss, solution: Solution, complete: bool, allow_unconverged: bool
) -> Solution:
    """Test an unconverged fit for separation, and raise `NoMaximum` if it is separated."""
    try:
        if loss.size > MAX_NEWTON_SIZE or (complete and not allow_unconverged and loss.size > 100):
            raise SeparationUndecided
        terms = separating_terms(loss)
    except SeparationUndecided:
        if complete:
            raise NoMaximum("the features together separate the classes completely") from None
        if allow_unconverged:
            return solution
        raise NoMaximum("no finite maximum of the likelihood could be established") from None
    if terms is not None:
        raise _separation_error(loss.sample, terms, "together")
    return replace(solution, converged=solution.flat)


def _separation_error(sample: Sample, terms: Ints, how: str) -> NoMaximum:
    features = sample.design.terms.features_of(terms)
    verb = "separates" if len(features) == 1 else f"{how} separate"
    return NoMaximum(f"{listed(features)} {verb} some rows of a class from all other classes")
