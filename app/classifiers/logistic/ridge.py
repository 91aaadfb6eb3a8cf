"""Minimise a ridge-penalised logistic loss of many terms, by preconditioned L-BFGS.

Newton's method needs the Hessian of all classes together in every step, and plain L-BFGS needs
hundreds of steps where terms are correlated, as neighbouring ramps are. Here L-BFGS starts from an
approximate inverse of each class's own block of the Hessian. In the principal axes of the rows,
that block is kept whole for the leading axes, and as a diagonal for the others. It is computed
seldom, in float32 and on a sample. It only steers the steps, so the minimum is that of all rows.
Sparse terms get the diagonal alone, from all rows, since a sample would miss the rare ones. They
are centred for it, or else every common word would move with the intercept.

A quick fit, which is only tested and never stored, takes too few steps to repay finding every axis.
It finds the leading ones on a smaller sample, and gives the others one curvature.
"""

from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from app.classifiers.logistic.loss import LogisticLoss, class_scores
from app.classifiers.optimisers import Solution
from app.classifiers.sample import Block, Sample
from app.classifiers.weights import weighted
from app.compute.arrays import Floats, Ints, Matrix
from app.compute.threads import one_blas_thread

MAX_WIDTH = 2_500
LEADING_AXES = 180
SAMPLE, QUICK_SAMPLE = (3_000, 6), (2_000, 2)
"""The least rows of the sample: in all, and for each dense term."""
MEMORY = 20
"""How many steps are remembered. After as many, the blocks are computed again."""
STALE_RATIO = 1.5
"""They are also computed again when the loss has fallen by this factor."""
MAX_ITERATIONS = 1_000
SUBSPACE_ITERATIONS = 2
REST_FACTOR = 4
"""The axes that are left out get this multiple of their mean curvature, since a step that is too
long on the steepest of them costs more than one that is too short on the others."""

Singles = NDArray[np.float32]


@dataclass(frozen=True)
class RidgeSolver:
    axes: Singles
    """Principal axes of the terms and the intercept, as columns. The leading ones are first."""
    leading: Singles
    """The sampled rows, on the leading axes."""
    squares: Singles
    """Their squares on each of the `axes`. If some axes were left out, a last column stands for
    all of those."""
    shares: Floats
    """Each sampled row's weight. They sum to 1."""
    terms: Matrix
    """The sampled rows, as they were encoded."""
    columns: Ints
    """Where the intercept and the dense terms are in a weight vector."""

    @classmethod
    def of(cls, loss: LogisticLoss, *, quick: bool) -> Self | None:
        """Return None for too many dense terms."""
        sample = loss.sample
        min_rows, rows_per_term = QUICK_SAMPLE if quick else SAMPLE
        block = _draw_rows(sample, min_rows)
        is_split = not isinstance(block.x, np.ndarray)
        dense_columns = block.x.dense_columns if is_split else np.arange(loss.width)
        if (width := len(dense_columns)) > MAX_WIDTH or not len(block.y):
            return None
        if min(sample.n_rows, rows_per_term * width) > min_rows:
            block = _draw_rows(sample, rows_per_term * width)
        x = np.ones((len(block.y), 1 + width), np.float32, order="F")
        with np.errstate(over="ignore", invalid="ignore"):
            x[:, 1:] = block.x.dense if is_split else block.x
            if not np.isfinite(scatter := x.T @ x).all():
                return None
        is_partial = quick and width > 1.5 * LEADING_AXES
        axes = _find_leading_axes(scatter) if is_partial else _find_all_axes(scatter)
        rows = x @ axes
        squares = rows**2
        if is_partial:
            rest = (np.einsum("ij,ij->i", x, x) - squares.sum(axis=1)).clip(0)
            squares = np.column_stack([squares, rest * REST_FACTOR / (len(axes) - LEADING_AXES)])
        shares = weighted(loss.shares[block.y], block.weights)
        terms = replace(block.x, dense=x[:, 1:]) if is_split else x[:, 1:]
        leading, columns = (
            np.ascontiguousarray(rows[:, :LEADING_AXES]),
            np.append(0, dense_columns + 1),
        )
        return cls(axes, leading, squares, shares / shares.sum(), terms, columns)

    def minimise(self, loss: LogisticLoss, start: Floats, tolerance: float) -> Solution:
        """Stop when the next step is expected to lower the loss by less than `tolerance`."""
        # With sparse terms BLAS gets only vectors, over which its threads wait for one another.
        with nullcontext() if isinstance(self.terms, np.ndarray) else one_blas_thread():
            return self._descend(loss, start, tolerance)

    def _descend(self, loss: LogisticLoss, start: Floats, tolerance: float) -> Solution:
        theta, current = start, loss(start, False)
        history: deque[tuple[Floats, Floats, float]] = deque(maxlen=MEMORY)
        precondition, loss_then, age = self._invert_blocks(loss, theta), current.value, 0
        for iteration in range(MAX_ITERATIONS):
            if (age := age + 1) == MEMORY or current.value < loss_then / STALE_RATIO:
                precondition, loss_then, age = self._invert_blocks(loss, theta), current.value, 0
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
            if (curvature := float(moved @ turned)) > 0:
                history.append((moved, turned, curvature))
            theta, current = theta + moved, trial
        return Solution(theta, current, MAX_ITERATIONS, converged=False)

    def _invert_blocks(self, loss: LogisticLoss, theta: Floats) -> Callable[[Floats], Floats]:
        """Return a function that multiplies by the inverse of the Hessian's diagonal blocks."""
        from scipy.linalg.blas import strsv
        from scipy.linalg.lapack import spotrf

        theta, n_classes = theta.reshape(loss.vectors, -1), loss.sample.n_classes
        curvatures = (self.shares * _compute_variances(theta, self.terms, n_classes)).astype(
            np.float32
        )
        of_sparse, means = np.ones(theta.shape), np.zeros(theta.shape)
        if not isinstance(self.terms, np.ndarray):
            measure = partial(_sum_sparse_curvatures, theta, loss.shares)
            totals, sums, squares = loss.sample.blocks.map_reduce(measure)
            at = 1 + self.terms.sparse_columns
            means[:, at] = centres = sums / totals.clip(1e-300)
            of_sparse[:, at] = (squares - centres * sums).clip(0) + loss.l2
        diagonals, factors = curvatures @ self.squares + np.float32(loss.l2), []
        for by_row, diagonal in zip(curvatures, diagonals[:, :LEADING_AXES], strict=True):
            uncertain = by_row > 0.05 * by_row.mean()
            scaled = self.leading[uncertain] * np.sqrt(by_row[uncertain, None])
            block = scaled.T @ scaled
            # The margin keeps the block positive definite in spite of rounding.
            np.fill_diagonal(block, 1.0001 * diagonal)
            factor, failed = spotrf(block.T, lower=True, clean=False)
            factors.append(np.diag(np.sqrt(diagonal)) if failed else factor)

        def precondition(gradient: Floats) -> Floats:
            gradient = gradient.reshape(theta.shape)
            step = (gradient - means * gradient[:, :1]) / of_sparse
            vectors = step[:, self.columns].astype(np.float32)
            parts = vectors @ self.axes
            rotated = parts / diagonals[:, : parts.shape[1]]
            for k, factor in enumerate(factors):
                half = strsv(factor, parts[k, :LEADING_AXES], lower=True)
                rotated[k, :LEADING_AXES] = strsv(factor, half, lower=True, trans=True)
            if parts.shape == vectors.shape:
                step[:, self.columns] = rotated @ self.axes.T
            else:
                rest = diagonals[:, -1:]
                step[:, self.columns] = (rotated - parts / rest) @ self.axes.T + vectors / rest
            step[:, 0] -= np.vecdot(means, step)
            # With a vector for each class, the vectors sum to zero at the minimum.
            return np.ravel(step - step.mean(axis=0) * (loss.vectors == n_classes))

        return precondition


def _draw_rows(sample: Sample, max_rows: int) -> Block:
    return sample.gather() if sample.n_rows <= max_rows else sample.subsample(max_rows)


def _compute_variances(theta: Floats, x: Matrix, n_classes: int) -> Floats:
    """Return p(1 − p), as weight vectors by rows."""
    scores = class_scores(theta, x, n_classes)
    odds = np.exp(scores - scores.max(axis=0))
    p = (odds / odds.sum(axis=0))[-len(theta) :]
    return np.asarray(p * (1 - p))


def _sum_sparse_curvatures(theta: Floats, shares: Floats, block: Block) -> Floats:
    """Return the curvature-weighted sums of each sparse term's powers 0, 1 and 2."""
    variances = _compute_variances(theta, block.x, len(shares))
    return np.asarray(block.x.sum_powers(variances * weighted(shares[block.y], block.weights)))


def _find_all_axes(scatter: Singles) -> Singles:
    from scipy.linalg import eigh

    return np.ascontiguousarray(eigh(scatter, driver="evd")[1][:, ::-1])


def _find_leading_axes(scatter: Singles) -> Singles:
    """Approximate the span of the leading axes, by subspace iteration from a fixed random start."""
    axes = np.random.default_rng(0).standard_normal((len(scatter), LEADING_AXES), np.float32)
    for _ in range(SUBSPACE_ITERATIONS):
        axes = np.linalg.qr(scatter @ axes)[0]
    return axes


def _apply_inverse_hessian(
    gradient: Floats,
    history: deque[tuple[Floats, Floats, float]],
    precondition: Callable[[Floats], Floats],
) -> Floats:
    """The two-loop recursion of L-BFGS, over past changes of position and of gradient."""
    direction, amounts = gradient.copy(), []
    for moved, turned, curvature in reversed(history):
        amounts.append(moved @ direction / curvature)
        direction -= amounts[-1] * turned
    direction = precondition(direction)
    if history:
        _, turned, curvature = history[-1]
        direction *= curvature / (turned @ precondition(turned))
    for moved, turned, curvature in history:
        direction += (amounts.pop() - turned @ direction / curvature) * moved
    return direction
