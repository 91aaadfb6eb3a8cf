"""Detect separation, under which logistic regression has no finite maximum likelihood.

The data is separated exactly when some direction β, with one vector per class, makes every margin
(β_y − β_k)·xᵢ non-negative and at least one positive (Albert and Anderson, 1984).
"""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.classifiers.logistic.loss import LogisticLoss, with_ones
from app.classifiers.sample import Block, Sample
from app.compute.arrays import Flags, Floats, Ints

MAX_SECONDS = 20
MAX_WORKING_CELLS = 20_000_000
SLACK = 1e-6
"""Margins above −SLACK count as non-negative. The mean margin is normalised to 1."""


class SeparationUndecided(Exception):
    """The linear programme is too large or too slow to decide whether there is separation."""


def single_term_separators(sample: Sample) -> Ints:
    """Return the terms that, on their own, separate one class from all the others."""
    extremes = sample.blocks.map_reduce(
        partial(_compute_extremes, sample.n_classes), _merge_extremes
    )
    lows, highs = extremes[0], -extremes[1]
    varies = lows.min(axis=0) < highs.max(axis=0)
    return np.flatnonzero(
        varies & (_has_class_below_others(lows, highs) | _has_class_below_others(-highs, -lows))
    )


def _compute_extremes(n_classes: int, block: Block) -> Floats:
    """Return each class's minima and negated maxima."""
    extremes = np.full((2, n_classes, block.x.shape[1]), np.inf)
    for k in np.flatnonzero(np.bincount(block.y)):
        rows = block.x[block.y == k]
        is_dense = isinstance(rows, np.ndarray)
        lows, highs = (rows.min(axis=0), rows.max(axis=0)) if is_dense else rows.extremes()
        extremes[:, k] = lows, -highs
    return extremes


def _merge_extremes(first: Floats, second: Floats) -> Floats:
    return np.minimum(first, second)


def _has_class_below_others(lows: Floats, highs: Floats) -> Flags:
    lowest, second = np.sort(lows, axis=0)[:2]
    others = np.where(lows == lowest, second, lowest)
    return np.asarray((highs <= others).any(axis=0))


def separating_terms(loss: LogisticLoss) -> Ints | None:
    """Return the terms of the separating direction with least L1 norm, or None if there is none.

    The linear programme uses constraint generation: only margins violated so far are constraints,
    so it stays small for any number of rows. If it is infeasible with those, it is infeasible with
    all.
    """
    assert loss.columns is not None
    sample, deadline = loss.sample, time.monotonic() + MAX_SECONDS
    sums = with_ones(sample.moments("diagonal").means, loss.columns) * sample.totals[:, None]
    mean_margin = (sample.n_classes * sums - sums.sum(axis=0))[1:].ravel() / sample.total
    working, batch = np.zeros((0, loss.size)), max(200, 2 * loss.size)
    while (direction := _solve_min_l1_direction(working, mean_margin, deadline)) is not None:
        vectors = np.vstack([np.zeros(1 + loss.width), direction.reshape(loss.vectors, -1)])
        worst = sample.blocks.map_reduce(partial(_find_violations, vectors, loss.columns, batch))
        if not len(worst.margins):
            sizes = np.abs(vectors[:, 1:]).max(axis=0)
            return np.compress(sizes > 1e-6 * sizes.max(), loss.columns)
        working = np.vstack([working, worst.constraints])
    return None


def _solve_min_l1_direction(working: Floats, mean_margin: Floats, deadline: float) -> Floats | None:
    from scipy.optimize import linprog

    if working.size > MAX_WORKING_CELLS or time.monotonic() > deadline:
        raise SeparationUndecided
    result = linprog(
        np.ones(2 * len(mean_margin)),
        A_ub=np.hstack([-working, working]),
        b_ub=np.zeros(len(working)),
        A_eq=[np.concatenate([mean_margin, -mean_margin])],
        b_eq=[1],
        options={"time_limit": max(0.1, deadline - time.monotonic())},
    )
    if result.status == 2:
        return None
    if result.status != 0:
        raise SeparationUndecided
    return np.asarray(np.subtract(*np.split(result.x, 2)))


@dataclass(frozen=True)
class _Violations:
    margins: Floats
    constraints: Floats
    most: int

    def __add__(self, other: "_Violations") -> "_Violations":
        margins = np.concatenate([self.margins, other.margins])
        worst = np.argsort(margins)[: self.most]
        constraints = np.vstack([self.constraints, other.constraints])
        return _Violations(margins[worst], constraints[worst], self.most)


def _find_violations(vectors: Floats, columns: Ints, max_count: int, block: Block) -> _Violations:
    rows = with_ones(block.x, columns)
    scores = rows @ vectors.T
    margins = scores[range(len(rows)), block.y] - scores.max(axis=1)
    worst = np.argsort(margins)[: min(max_count, np.count_nonzero(margins < -SLACK))]
    constraints = np.zeros((len(worst), *vectors.shape))
    constraints[range(len(worst)), block.y[worst]] = rows[worst]
    constraints[range(len(worst)), scores[worst].argmax(axis=1)] = -rows[worst]
    return _Violations(margins[worst], constraints[:, 1:].reshape(-1, vectors[1:].size), max_count)
