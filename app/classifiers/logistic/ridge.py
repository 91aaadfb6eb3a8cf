"""Minimise a ridge-penalised logistic loss of many dense terms, by preconditioned L-BFGS.

Newton's method needs the Hessian of all classes together in every step, and plain L-BFGS needs
hundreds of steps where terms are correlated, as neighbouring ramps are. Here L-BFGS starts from the
inverse of each class's own block of the Hessian. The blocks are computed seldom, in float32 and on
a sample of the rows. They only steer the steps, so the minimum is still that of all rows.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from app.classifiers.arrays import Floats
from app.classifiers.logistic.loss import LogisticLoss, class_scores
from app.classifiers.optimisers import Solution
from app.classifiers.weights import weighted

MAX_BLOCK_CELLS = 30_000_000
MAX_WIDTH = 2_500
ROWS_PER_TERM = 6
MIN_ROWS = 3_000
MEMORY = 20
"""How many steps are remembered. After as many, the blocks are computed again."""
MAX_ITERATIONS = 1_000


@dataclass(frozen=True)
class RidgeSolver:
    x: Any
    """The sampled rows in float32, after a column of ones."""
    shares: Floats
    """Each sampled row's weight. They sum to 1."""

    @classmethod
    def of(cls, loss: LogisticLoss) -> Self | None:
        """Return None if the blocks would be too large."""
        sample, max_rows = loss.sample, max(MIN_ROWS, ROWS_PER_TERM * loss.width)
        if loss.width > MAX_WIDTH or loss.vectors * loss.width**2 > MAX_BLOCK_CELLS:
            return None
        block = sample.gather() if sample.n_rows <= max_rows else sample.subsample(max_rows)
        if not isinstance(block.x, np.ndarray) or not len(block.y):
            return None
        x = np.ones((len(block.y), 1 + loss.width), np.float32)
        x[:, 1:] = block.x
        shares = weighted(loss.shares[block.y], block.weights)
        return cls(x, shares / shares.sum())

    def minimise(self, loss: LogisticLoss, start: Floats, tolerance: float) -> Solution:
        """Stop when the next step is expected to lower the loss by less than `tolerance`."""
        theta, current = start, loss(start, False)
        history: deque[tuple[Floats, Floats]] = deque()
        precondition, loss_then = self._invert_blocks(loss, theta), current.value
        for iteration in range(MAX_ITERATIONS):
            if len(history) == MEMORY or current.value < loss_then / 2:
                precondition, loss_then = self._invert_blocks(loss, theta), current.value
                history.clear()
            step = -_apply_inverse_hessian(current.gradient, history, precondition)
            if (decrease := -current.gradient @ step) <= 2 * tolerance:
                return Solution(theta, current, iteration, converged=True)
            for step_size in 0.5 ** np.arange(30):
                trial = loss(theta + step_size * step, False)
                if trial.value <= current.value - 1e-4 * step_size * decrease + 1e-14:
                    break
            else:
                return Solution(theta, current, iteration, converged=False)
            moved, turned = step_size * step, trial.gradient - current.gradient
            if moved @ turned > 0:
                history.append((moved, turned))
            theta, current = theta + moved, trial
        return Solution(theta, current, MAX_ITERATIONS, converged=False)

    def _invert_blocks(self, loss: LogisticLoss, theta: Floats) -> Callable[[Floats], Floats]:
        """Return a function that multiplies by the inverse of the Hessian's diagonal blocks."""
        from scipy.linalg.lapack import spotrf, spotrs

        rows, n_classes = theta.reshape(loss.vectors, -1), loss.sample.n_classes
        scores = class_scores(rows.astype(np.float32), self.x[:, 1:], n_classes)
        odds = np.exp(scores - scores.max(axis=0))
        factors = []
        for p in (odds / odds.sum(axis=0))[-loss.vectors :]:
            curvatures = self.shares * p * (1 - p)
            uncertain = curvatures > 0.05 * curvatures.mean()
            scaled = self.x[uncertain]
            scaled *= np.sqrt(curvatures[uncertain, None]).astype(np.float32)
            block = scaled.T @ scaled
            # The margin keeps the block positive definite in spite of rounding.
            block.flat[:: len(block) + 1] += loss.l2 + 1e-4 * block.diagonal() + 1e-10
            factor, failed = spotrf(block.T, lower=True, clean=False)
            factors.append(np.diag(np.sqrt(block.diagonal())) if failed else factor)

        def precondition(gradient: Floats) -> Floats:
            parts = zip(factors, gradient.reshape(rows.shape), strict=True)
            step = np.array([spotrs(f, part, lower=True)[0] for f, part in parts], np.float64)
            # With a vector for each class, the vectors sum to zero at the minimum.
            return np.ravel(step - step.mean(axis=0) * (loss.vectors == n_classes))

        return precondition


def _apply_inverse_hessian(
    gradient: Floats,
    history: deque[tuple[Floats, Floats]],
    precondition: Callable[[Floats], Floats],
) -> Floats:
    """The two-loop recursion of L-BFGS, over past changes of position and of gradient."""
    direction, amounts = gradient.copy(), []
    for moved, turned in reversed(history):
        amounts.append(moved @ direction / (moved @ turned))
        direction -= amounts[-1] * turned
    direction = precondition(direction)
    for moved, turned in history:
        direction += (amounts.pop() - turned @ direction / (moved @ turned)) * moved
    return direction
