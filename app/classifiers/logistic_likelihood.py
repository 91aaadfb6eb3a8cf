"""Logistic regression by maximum likelihood, plain or with Firth's correction."""

from dataclasses import dataclass, replace

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints
from app.classifiers.design import Kind
from app.classifiers.logistic_loss import FirthLoss, LogisticLoss
from app.classifiers.optimisers import Solution, limited_memory, newton
from app.classifiers.redundancy import independent
from app.classifiers.sample import Sample
from app.classifiers.separation import Undecided, lone_separators, separating_terms
from app.errors import Invalid
from app.values import listed

MAX_NEWTON_SIZE = 2_500
TOLERANCE = 1e-7
LARGE_TOLERANCE = 1e-5
"""Of the last Newton step, which is then taken, and leaves an error of about its own square."""
PILOT_ROWS = 30_000


@dataclass(frozen=True)
class Estimate:
    coefficients: Floats
    """Classes by (intercept, terms)."""
    kept: Flags
    iterations: int
    converged: bool
    loss: float
    """As it was minimised: with any weights, and any smooth penalty."""
    covariance: Floats | None = None
    """Of the intercepts and kept weights of all classes but the first, which is the reference."""

    @classmethod
    def of(
        cls, loss: LogisticLoss, solution: Solution, hessian: Floats | None = None
    ) -> "Estimate":
        sample = loss.sample
        every = np.arange(sample.n_terms)
        kept = np.isin(every, every if loss.columns is None else loss.columns)
        coefficients = np.zeros((sample.n_classes, 1 + sample.n_terms))
        coefficients[-loss.vectors :, np.append(True, kept)] = solution.theta.reshape(
            loss.vectors, -1
        )
        covariance = None
        if hessian is not None and solution.converged:
            covariance = np.linalg.pinv(hessian * sample.n_rows, 1e-15, hermitian=True).astype(
                float
            )
        value = solution.local.value
        return cls(coefficients, kept, solution.iterations, solution.converged, value, covariance)


class NoMaximum(Exception):
    """The likelihood has no finite maximum, or none could be found. Says why, in a clause."""


def maximum_likelihood(sample: Sample, class_weights: Floats, *, insist: bool) -> Estimate:
    """With `insist`, a fit that is neither converged nor shown to be separated is returned."""
    pilot = _pilot(sample)
    # What separates all rows separates the pilot's, which is the cheaper to look at.
    if (pilot is None or len(lone_separators(pilot))) and len(lone := lone_separators(sample)):
        raise _separated(sample, lone, "each")
    loss = _loss(sample, class_weights, pilot)
    # Below this loss every row has a probability over a half: the fit itself separates them.
    floor = float(np.log(2) * loss.shares.min())
    if loss.size <= MAX_NEWTON_SIZE:
        tolerance = TOLERANCE if pilot is None else LARGE_TOLERANCE
        solution = newton(loss, _start(loss, pilot), tolerance=tolerance, floor=floor)
    else:
        solution = limited_memory(loss, loss.start(), loss.curvatures(), tolerance=TOLERANCE)
        solution = replace(solution, converged=False)  # a small slope proves no maximum
    if not solution.converged:
        solution = _settled(loss, solution, solution.local.value < floor, insist)
    return Estimate.of(loss, solution, solution.local.hessian)


def firth(sample: Sample, class_weights: Floats) -> Estimate:
    if (terms := sample.n_terms) >= min(sample.n_rows, MAX_NEWTON_SIZE):
        raise Invalid.at(
            ["params", "penalty"],
            "invalid_params",
            f"`firth` needs fewer terms than rows, and under {MAX_NEWTON_SIZE:,}; there are "
            f"{terms:,} terms and {sample.n_rows:,} rows. Use `l2` or `l1`.",
        )
    loss = _loss(sample, class_weights)
    solution = newton(FirthLoss(loss), loss.start(), tolerance=1e-9, max_iterations=500)
    solution = replace(solution, converged=solution.converged or solution.flat)
    return Estimate.of(loss, solution, loss(solution.theta, True).hessian)


def _loss(sample: Sample, class_weights: Floats, pilot: Sample | None = None) -> LogisticLoss:
    """Terms that are independent in the pilot's rows are so in all."""
    terms = sample.design.terms
    every = kept = ~terms.are(Kind.BASELINE)
    for rows in filter(None, (pilot, sample) if len(terms) <= MAX_NEWTON_SIZE else ()):
        kept = independent(rows.moments("pooled").total_scatter, terms)
        if (kept == every).all():
            break
    loss = LogisticLoss(sample, sample.n_classes - 1, class_weights, len(terms))
    return loss.on(np.flatnonzero(kept))


def _pilot(sample: Sample) -> Sample | None:
    """A small part of a large sample, if it holds every class."""
    rows = min(PILOT_ROWS, 4_000_000 // sample.n_terms)
    if sample.n_rows < 4 * rows:
        return None
    pilot = sample.of(sample.some(rows))
    return pilot if pilot.counts.all() else None


def _start(loss: LogisticLoss, pilot: Sample | None) -> Floats:
    """The pilot's own fit leaves only the last few steps to be taken on all rows."""
    if pilot is None:
        return loss.start()
    rough = replace(loss, sample=pilot, l2=1 / pilot.n_rows)
    return newton(rough, rough.start(), tolerance=1e-3).theta


def _settled(loss: LogisticLoss, solution: Solution, complete: bool, insist: bool) -> Solution:
    """Newton's method did not converge: find out why."""
    try:
        if loss.size > MAX_NEWTON_SIZE or (complete and not insist and loss.size > 100):
            raise Undecided
        terms = separating_terms(loss)
    except Undecided:
        if complete:
            raise NoMaximum("the features together separate the classes completely") from None
        if insist:
            return solution
        raise NoMaximum("no finite maximum of the likelihood could be established") from None
    if terms is not None:
        raise _separated(loss.sample, terms, "together")
    return replace(solution, converged=solution.flat)


def _separated(sample: Sample, terms: Ints, how: str) -> NoMaximum:
    features = sample.design.terms.features_of(terms)
    verb = "separates" if len(features) == 1 else f"{how} separate"
    return NoMaximum(f"{listed(features)} {verb} some rows of a class from all other classes")
