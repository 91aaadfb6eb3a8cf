"""Penalised logistic regression, for a series of strengths s that each start from the last fit.

    mean negative log likelihood + s · (r‖w‖₁ + (1 − r)‖w‖²/2)

Two classes penalise the one log-odds vector; more penalise one vector for each class.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from app.classifiers.arrays import Floats, dense
from app.classifiers.logistic_likelihood import Estimate
from app.classifiers.logistic_loss import LogisticLoss
from app.classifiers.optimisers import Solution, limited_memory, newton
from app.classifiers.sample import Sample

MAX_NEWTON_SIZE = 300
MAX_SPANNED_ROWS = 1_000


@dataclass(frozen=True)
class PenalisedFit:
    sample: Sample
    class_weights: Floats
    l1_ratio: float
    tolerance: float = 1e-8

    def strengths(self) -> list[float]:
        """From one that leaves next to nothing of the weights, down in even ratios."""
        if not self.l1_ratio:
            top = np.ceil(np.log10(10 * max(1, self.sample.n_terms / self.sample.n_rows)))
            exponents = np.arange(top, -7.1, -0.5)
        else:
            loss = self._loss(self.sample, self.sample.n_terms)
            steepest = np.abs(loss(loss.start(), False).gradient).max()
            top = np.log10(max(steepest, 1e-9) / max(self.l1_ratio, 0.01))
            exponents = top - np.arange(0, 4.1, 0.25)
        return [float(f"{10**exponent:.3g}") for exponent in exponents]

    def along(self, strengths: Iterable[float]) -> Iterator[Estimate]:
        sample = self.sample
        if not self.l1_ratio and sample.n_rows < min(sample.n_terms, MAX_SPANNED_ROWS):
            yield from self._in_row_span(strengths)
            return
        loss = self._loss(sample, sample.n_terms)
        for solution in self._solutions(loss, strengths):
            yield Estimate.of(loss, solution)

    def _loss(self, sample: Sample, width: int) -> LogisticLoss:
        vectors = 1 if sample.n_classes == 2 else sample.n_classes
        return LogisticLoss(sample, vectors, self.class_weights, width)

    def _solutions(self, loss: LogisticLoss, strengths: Iterable[float]) -> Iterator[Solution]:
        theta = loss.start()
        for strength in strengths:
            smooth = replace(loss, l2=strength * (1 - self.l1_ratio))
            solve = self._on_working_set if self.l1_ratio else self._minimise
            solution = solve(smooth, theta, strength * self.l1_ratio)
            theta = solution.theta
            yield solution

    def _in_row_span(self, strengths: Iterable[float]) -> Iterator[Estimate]:
        """Under L2 alone the weights lie in the span of the rows, so fit in its coordinates."""
        block = self.sample.gathered()
        values, vectors = np.linalg.eigh(dense(block.x @ block.x.T))
        real = values > 1e-13 * values[-1]
        vectors, roots = vectors[:, real], np.sqrt(values[real])
        loss = self._loss(self.sample.of(replace(block, x=vectors * roots)), len(roots))
        for solution in self._solutions(loss, strengths):
            theta = solution.theta.reshape(loss.vectors, -1)
            theta = np.column_stack([theta[:, 0], (theta[:, 1:] / roots) @ vectors.T @ block.x])
            yield Estimate.of(loss, replace(solution, theta=theta))

    def _minimise(self, loss: LogisticLoss, start: Floats, l1: float) -> Solution:
        if loss.size > MAX_NEWTON_SIZE:
            return limited_memory(
                loss, start, loss.curvatures(), tolerance=self.tolerance, l1=l1 * loss.penalised
            )
        # A Newton step leaves an error of about its own square.
        found = newton(loss, start, tolerance=self.tolerance**0.6, l1=l1 * loss.penalised)
        return replace(found, converged=found.converged or found.flat)

    def _on_working_set(self, loss: LogisticLoss, start: Floats, l1: float) -> Solution:
        """Fit the terms in use and the likeliest to join them, until no other wants to join."""
        theta, iterations = start.reshape(loss.vectors, -1).copy(), 0
        working, solution = (theta[:, 1:] != 0).max(axis=0), None
        while True:
            slopes = np.abs(loss(theta.ravel(), False).gradient.reshape(theta.shape)[:, 1:])
            excess = np.where(working, 0, slopes.max(axis=0) - l1 * (1 + 1e-9))
            joining = np.argsort(-excess)[: min(np.count_nonzero(excess > 0), 20 + working.sum())]
            if solution is not None and not len(joining):
                return replace(solution, theta=theta.ravel(), iterations=iterations)
            working[joining] = True
            cells = np.append(True, working)
            solution = self._minimise(loss.on(np.flatnonzero(working)), theta[:, cells].ravel(), l1)
            theta[:, cells] = solution.theta.reshape(loss.vectors, -1)
            iterations += solution.iterations
