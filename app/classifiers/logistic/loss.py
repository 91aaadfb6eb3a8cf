"""The loss, gradient and Hessian of logistic regression.

θ is `vectors` rows of (intercept, weights), flattened. With K vectors each class has one; with
K − 1 the first class is the reference and scores 0. Where cᵢ is a row's weight times its
class's weight, the loss is

    Σᵢ cᵢ · −log p(yᵢ | xᵢ) / Σᵢ cᵢ  +  l2 · ‖weights‖²/2
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from app.classifiers.optimisers import LossEvaluation
from app.classifiers.sample import Block, Sample
from app.classifiers.weights import weighted
from app.compute.arrays import Floats, Ints, Matrix, dense, row_slices
from app.compute.partitions import Partitions

CACHED_CELLS = 1 << 19


@dataclass(frozen=True)
class LogisticLoss:
    sample: Sample
    vectors: int
    class_weights: Floats
    width: int
    """The number of terms: all columns of the data, or those that `columns` selects."""
    columns: Ints | None = None
    l2: float = 0

    def on(self, columns: Ints) -> "LogisticLoss":
        """Return the same loss restricted to these columns."""
        return replace(self, width=len(columns), columns=columns)

    @property
    def size(self) -> int:
        return self.vectors * (1 + self.width)

    @cached_property
    def penalised(self) -> Floats:
        """1 for each weight and 0 for each intercept."""
        return (np.arange(self.size) % (1 + self.width) > 0).astype(float)

    @cached_property
    def shares(self) -> Floats:
        """The normalised weight of a row of weight 1, for each class."""
        return np.asarray(self.class_weights / (self.class_weights @ self.sample.totals))

    def start(self) -> Floats:
        """Return the intercept-only fit, as a starting point."""
        logs = np.log(self.shares * self.sample.totals)
        theta = np.zeros((self.vectors, 1 + self.width))
        theta[:, 0] = logs - logs.mean() if self.vectors == len(logs) else logs[1:] - logs[0]
        return theta.ravel()

    def curvatures(self) -> Floats:
        """Approximate the Hessian's diagonal, for preconditioning. It varies a thousandfold
        between rare and common words."""
        squares = self.sample.blocks.map_reduce(_sum_squares) / self.sample.n_rows
        squares = squares if self.columns is None else squares[self.columns]
        spreads: Floats = np.tile(np.append(1, squares + 1e-6), self.vectors)
        return spreads / 10 + self.l2 * self.penalised

    def __call__(self, theta: Floats, with_hessian: bool) -> LossEvaluation:
        data_loss = self._evaluate_data(theta.reshape(self.vectors, -1), with_hessian)
        slopes, offset = self._ridge * theta, float(self._sum_to_zero @ theta)
        return LossEvaluation(
            data_loss.value + (float(slopes @ theta) + offset**2) / 2,
            data_loss.gradient + (slopes + self._sum_to_zero * offset),
            None if data_loss.hessian is None else data_loss.hessian + self._penalty_hessian,
        )

    def _evaluate_data(self, theta: Floats, with_hessian: bool) -> LossEvaluation:
        """Unscaled rows take the weights in their own units, and the chain rule converts back."""

        def evaluate(blocks: Partitions[Block], at: Floats) -> LossEvaluation:
            return blocks.map_reduce(
                partial(_evaluate_block, at, self.shares, self.columns, with_hessian)
            )

        if self.sample.unscaled is None:
            return evaluate(self.sample.blocks, theta)
        terms = slice(None) if self.columns is None else self.columns
        centre, scale = self.sample.design.centre[terms], self.sample.design.scale[terms]

        def convert(derivatives: Floats) -> Floats:
            parts = derivatives.reshape(-1, 1 + self.width)
            slopes = (parts[:, 1:] - parts[:, :1] * centre) / scale
            return np.column_stack([parts[:, 0], slopes]).reshape(derivatives.shape)

        weights = theta[:, 1:] / scale
        raw = evaluate(
            self.sample.unscaled, np.column_stack([theta[:, 0] - weights @ centre, weights])
        )
        hessian = None if raw.hessian is None else convert(convert(raw.hessian).T)
        return LossEvaluation(raw.value, convert(raw.gradient), hessian)

    @cached_property
    def _ridge(self) -> Floats:
        return self.l2 * self.penalised

    @cached_property
    def _sum_to_zero(self) -> Floats:
        """K intercepts are identified only up to a constant, so their sum is penalised to 0."""
        return (1 - self.penalised) * (self.vectors == self.sample.n_classes)

    @cached_property
    def _penalty_hessian(self) -> Floats:
        return np.diag(self._ridge) + np.outer(self._sum_to_zero, self._sum_to_zero)


def _sum_squares(block: Block) -> Floats:
    return np.asarray(sum_squares(block.x, np.ones((1, len(block.y))))[0])


def sum_squares(x: Matrix, weights: Floats) -> Floats:
    """Return `weights @ x**2`, where `weights` is any number by rows."""
    if isinstance(x, np.ndarray):
        return np.asarray(weights @ x**2)
    return np.hstack([weights @ x.dense**2, x.sum_powers(weights)[2]])[:, np.argsort(x.order)]


def with_ones(x: Matrix, columns: Ints | None = None) -> Floats:
    x = dense(x if columns is None else x[:, columns])
    return np.concatenate([np.ones((len(x), 1)), x], axis=1)


def class_scores(theta: Floats, x: Matrix, n_classes: int) -> Floats:
    """Return the scores as classes by rows, which keeps each class's scores contiguous."""
    scores = np.zeros((n_classes, x.shape[0]))
    if isinstance(x, np.ndarray):
        products = theta[:, 1:].astype(x.dtype, copy=False) @ x.T
    else:
        products = (x @ theta[:, 1:].T).T
    scores[-len(theta) :] = products + theta[:, :1]
    return scores


def _evaluate_block(
    theta: Floats, shares: Floats, columns: Ints | None, with_hessian: bool, block: Block
) -> LossEvaluation:
    x = block.x if columns is None or len(columns) == block.x.shape[1] else block.x[:, columns]
    y, weights = block.y, weighted(shares[block.y], block.weights)
    evaluate = partial(_evaluate_rows, theta, len(shares), with_hessian)
    if not with_hessian or len(y) * theta.size <= CACHED_CELLS:
        return evaluate(x, y, weights)
    chunks = row_slices(len(y), theta.size, max(CACHED_CELLS, 4 * theta.size**2))
    return reduce(add, (evaluate(x[r], y[r], weights[r]) for r in chunks))


def _evaluate_rows(
    theta: Floats, n_classes: int, with_hessian: bool, x: Matrix, y: Ints, weights: Floats
) -> LossEvaluation:
    scores = class_scores(theta, x, n_classes)
    # Multiplying by these selects several times faster than `np.where` does by a random mask.
    hits = (y == np.arange(n_classes)[:, None]).astype(float)
    scores -= scores.max(axis=0)
    p = np.exp(scores)
    total = p.sum(axis=0)
    p /= total
    # Near separation 1 − p rounds to 0, which looks like convergence. Summing the other classes'
    # probabilities keeps the precision.
    misses = p * (1 - hits)
    others = misses.sum(axis=0)
    value = float(weights @ (np.log(total) - (scores * hits).sum(axis=0)))
    hits, misses, p = hits[-len(theta) :], misses[-len(theta) :], p[-len(theta) :]
    residuals = (misses - hits * others) * weights
    slopes = (residuals.astype(x.dtype, copy=False) if isinstance(x, np.ndarray) else residuals) @ x
    gradient = np.concatenate([residuals.sum(axis=1, keepdims=True), slopes], axis=1).ravel()
    if not with_hessian:
        return LossEvaluation(value, gradient)
    complements = hits * others + (1 - hits - misses)
    return LossEvaluation(value, gradient, _compute_hessian(x, p, complements, weights))


def _compute_hessian(x: Matrix, p: Floats, complements: Floats, weights: Floats) -> Floats:
    """The block for vectors a and b is Σᵢ wᵢ p_a(δ_ab − p_b) xᵢxᵢᵀ."""
    x, width = dense(x), 1 + x.shape[1]
    size = len(p) * width
    hessian = np.empty((size, size))
    if len(p) > 1:
        products = (p * np.sqrt(weights)).T[:, :, None] * with_ones(x)[:, None, :]
        weighted = products.reshape(-1, size)
        np.negative(weighted.T @ weighted, out=hessian)
    scaled = np.empty((len(x), width), order="F")
    for a, roots in enumerate(np.sqrt(weights * p * complements)):
        scaled[:, 0], block = roots, slice(a * width, (a + 1) * width)
        np.multiply(x, roots[:, None], out=scaled[:, 1:])
        hessian[block, block] = scaled.T @ scaled
    return hessian


@dataclass(frozen=True)
class FirthLoss:
    """The two-class loss minus log|I|/2N, where I is the Fisher information.

    With leverages h, this adds h/2 of a success and h/2 of a failure to each row. The Hessian
    returned is that of the augmented data, which is close enough for the line search.
    """

    plain: LogisticLoss

    def __call__(self, theta: Floats, with_hessian: bool) -> LossEvaluation:
        data_loss, n_rows = self.plain(theta, True), self.plain.sample.total
        assert data_loss.hessian is not None
        values, vectors = np.linalg.eigh(data_loss.hessian * n_rows)
        if values[0] <= 0:
            return replace(data_loss, value=np.inf)
        whitener, plain = vectors / np.sqrt(values), self.plain
        adjustment = plain.sample.blocks.map_reduce(
            partial(
                _compute_firth_adjustment, theta, whitener, plain.shares * n_rows, plain.columns
            )
        )
        assert adjustment.hessian is not None
        penalty = -float(np.log(values).sum()) / 2
        return data_loss + LossEvaluation(
            penalty / n_rows, adjustment.gradient / n_rows, adjustment.hessian / n_rows
        )


def _compute_firth_adjustment(
    theta: Floats, whitener: Floats, class_weights: Floats, columns: Ints | None, block: Block
) -> LossEvaluation:
    rows = with_ones(block.x, columns)
    excess = np.tanh(rows @ theta / 2) / 2  # p − 1/2
    variances = 0.25 - excess**2
    weights = weighted(class_weights[block.y], block.weights)
    leverages = weights * variances * ((rows @ whitener) ** 2).sum(axis=1)
    return LossEvaluation(0, (leverages * excess) @ rows, (rows.T * (leverages * variances)) @ rows)
