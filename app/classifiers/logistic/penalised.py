"""Penalised logistic regression along a path of strengths s, with warm starts.

    mean negative log likelihood + s · (r‖w‖₁ + (1 − r)‖w‖²/2)

Here r is `l1_ratio`. Two classes have one weight vector, and more have one for each class.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from app.classifiers.design import TermKind
from app.classifiers.logistic.constrained import solve_path_within
from app.classifiers.logistic.loss import LogisticLoss
from app.classifiers.logistic.maximum_likelihood import Estimate
from app.classifiers.logistic.ridge import RidgeSolver
from app.classifiers.optimisers import Solution, lbfgs, newton
from app.classifiers.sample import Sample
from app.compute.arrays import Floats

MAX_NEWTON_SIZE = 300
MAX_RIDGE_NEWTON_SIZE = 100
ROUGH_DECREASE = 1e-5
WORDS_FOLD_DECREASE = 1e-9
"""Enough for about five digits of the fold's log loss."""
MIN_QUICK_STRENGTH = 3e-5
"""Under a weaker penalty the minor axes matter, and a quick fit would stop too soon."""
MAX_SPANNED_ROWS = 1_000


@dataclass(frozen=True)
class PenalisedFit:
    sample: Sample
    class_weights: Floats
    l1_ratio: float
    rough: bool = False
    """Whether to stop early, once the fit is good enough to compare with others."""

    @cached_property
    def _has_basis(self) -> bool:
        return bool(self.sample.design.terms.of_kind(TermKind.BASIS).any())

    def strengths(self) -> list[float]:
        """Return a decreasing geometric grid that starts where the weights are almost zero."""
        if not self.l1_ratio:
            top = np.ceil(np.log10(10 * max(1, self.sample.n_terms / self.sample.n_rows)))
            if self._has_basis:
                top = max(-5, np.ceil(np.log10(30 / self.sample.n_rows) * 2) / 2)
            exponents = np.arange(top, -7.1, -0.5)
        else:
            loss = self._build_loss(self.sample, self.sample.n_terms)
            max_gradient = np.abs(loss(loss.start(), False).gradient).max()
            top = np.log10(max(max_gradient, 1e-9) / max(self.l1_ratio, 0.01))
            exponents = top - np.arange(0, 4.1, 0.25)
        return [float(f"{10**exponent:.3g}") for exponent in exponents]

    def fit_path(self, strengths: Iterable[float]) -> Iterator[Estimate]:
        """Yield the fit at each strength, starting each from the previous solution."""
        sample = self.sample
        if not (self.l1_ratio or sample.constraints) and sample.n_rows < min(
            sample.n_terms, MAX_SPANNED_ROWS
        ):
            yield from self._solve_in_row_span(strengths)
            return
        loss = self._build_loss(sample, sample.n_terms)
        solve = self._solve_path
        if sample.constraints:
            rough = self.rough or sample.is_fold
            solve = partial(solve_path_within, sample.constraints, rough=rough)
        for solution in solve(loss, strengths):
            yield Estimate.of(loss, solution)

    def fit_each(self, weights: Iterable[Floats], strength: float) -> Iterator[Estimate]:
        """Yield a rough ridge fit for each set of row weights, in which 0 leaves a row out.

        The rows must be one block. One preconditioner serves all the fits.
        """
        [block], whole = self.sample.blocks, self._build_loss(self.sample, self.sample.n_terms)
        solver = RidgeSolver.of(whole, quick=strength >= MIN_QUICK_STRENGTH)
        for each in weights:
            loss = replace(whole, sample=self.sample.of(replace(block, weights=each)), l2=strength)
            if solver is None:
                yield Estimate.of(loss, self._minimise(loss, loss.start(), 0))
            else:
                yield Estimate.of(loss, solver.minimise(loss, loss.start(), ROUGH_DECREASE))

    def _build_loss(self, sample: Sample, width: int) -> LogisticLoss:
        vectors = 1 if sample.n_classes == 2 else sample.n_classes
        return LogisticLoss(sample, vectors, self.class_weights, width)

    def _solve_path(self, loss: LogisticLoss, strengths: Iterable[float]) -> Iterator[Solution]:
        theta, is_large = loss.start(), loss.size > MAX_RIDGE_NEWTON_SIZE
        # The last digits of a fit on a basis take most of its time, and change no metric.
        is_tested = self.sample.is_fold and self._has_basis
        tolerance = ROUGH_DECREASE if self.rough or is_tested else 1e-16
        if self.sample.is_fold and self.sample.design.terms.of_kind(TermKind.WORD).any():
            tolerance = max(tolerance, WORDS_FOLD_DECREASE)
        build_ridge = lru_cache(1)(partial(RidgeSolver.of, loss))
        solve = self._minimise_on_working_set if self.l1_ratio else self._minimise
        for strength in strengths:
            smooth = replace(loss, l2=strength * (1 - self.l1_ratio))
            quick = is_tested and strength >= MIN_QUICK_STRENGTH
            ridge = build_ridge(quick=quick) if is_large and not self.l1_ratio else None
            if ridge is None:
                solution = solve(smooth, theta, strength * self.l1_ratio)
            else:
                solution = ridge.minimise(smooth, theta, tolerance)
            theta = solution.theta
            yield solution

    def _solve_in_row_span(self, strengths: Iterable[float]) -> Iterator[Estimate]:
        """Fit wide data in the span of its rows, where the L2-penalised weights always lie."""
        block = self.sample.gather()
        gram = (
            block.x.astype(float) @ block.x.T if isinstance(block.x, np.ndarray) else block.x.gram()
        )
        values, vectors = np.linalg.eigh(gram)
        nonzero = values > 1e-13 * values[-1]
        vectors, roots = vectors[:, nonzero], np.sqrt(values[nonzero])
        loss = self._build_loss(self.sample.of(replace(block, x=vectors * roots)), len(roots))
        for solution in self._solve_path(loss, strengths):
            theta = solution.theta.reshape(loss.vectors, -1)
            theta = np.column_stack([theta[:, 0], (theta[:, 1:] / roots) @ vectors.T @ block.x])
            yield Estimate.of(loss, replace(solution, theta=theta))

    def _minimise(self, loss: LogisticLoss, start: Floats, l1: float) -> Solution:
        if loss.size > MAX_NEWTON_SIZE:
            tolerance = 1e-5 if self.rough else 1e-8
            return lbfgs(
                loss, start, loss.curvatures(), tolerance=tolerance, l1=l1 * loss.penalised
            )
        # A Newton step leaves an error of about its own square.
        tolerance = 0.03 if self.rough else 1.5e-5
        solution = newton(loss, start, tolerance=tolerance, l1=l1 * loss.penalised)
        return replace(solution, converged=solution.converged or solution.flat)

    def _minimise_on_working_set(self, loss: LogisticLoss, start: Floats, l1: float) -> Solution:
        """Fit a working set of terms, adding the worst violators of the optimality (KKT)
        conditions until none remain."""
        theta, iterations = start.reshape(loss.vectors, -1).copy(), 0
        working, solution = (theta[:, 1:] != 0).max(axis=0), None
        while True:
            gradients = np.abs(loss(theta.ravel(), False).gradient.reshape(theta.shape)[:, 1:])
            violations = np.where(working, 0, gradients.max(axis=0) - l1 * (1 + 1e-9))
            added = np.argsort(-violations)[
                : min(np.count_nonzero(violations > 0), 20 + working.sum())
            ]
            if solution is not None and not len(added):
                return replace(solution, theta=theta.ravel(), iterations=iterations)
            working[added] = True
            mask = np.append(True, working)
            solution = self._minimise(loss.on(np.flatnonzero(working)), theta[:, mask].ravel(), l1)
            theta[:, mask] = solution.theta.reshape(loss.vectors, -1)
            iterations += solution.iterations
