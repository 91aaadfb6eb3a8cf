"""Gradient boosting of oblivious trees under the log loss, on top of another model's scores.

The scores start at a share of the other model's, which leaves the trees some of its work to do
again: two models that err differently beat either. The share is learnt along with the trees.

Each tree sees some of the columns, cut at a few random places, and a sample of the rows that
favours those with large gradients. The randomness makes the sum of the trees smooth. A condition
whose gain is far beyond chance is then moved to its best place, since real rules are often sharp.

Arrays are weight vectors by rows, or columns by rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.compute.arrays import Bytes, Flags, Floats, Ints

BINS = 256
CUTS = 7
SHARP_GAIN = 30
"""A gain is about χ² with one degree of freedom for each leaf, where there is nothing to find."""
DEPTH = 6
RATE, RATE_RISE = 0.05, 0.0002
"""The rate rises with each tree: a weak signal needs small steps, and a strong one many."""
PENALTY = 6
"""The ridge penalty on a node's step from its parent, against the summed log loss."""
START_SHARE, SHARE_RATE = 0.5, 0.01
COLUMNS = 32
ROW_SHARE, MAX_ROWS = 0.7, 4_000
PATIENCE, PATIENCE_SHARE = 20, 0.25
"""Boosting stops after this many trees without a gain on held-out rows, plus this share of all."""
DECIMALS = 4
"""Leaves are rounded, which keeps an export short."""

_UP_TO = (
    np.hstack([each.reshape(-1, 1) <= np.arange(CUTS + 1) for each in np.indices([CUTS + 1] * 2)])
    * 1.0
)
"""For each cell of a pair of columns, whether it is below each cut of the first, and the second."""


class Tree(NamedTuple):
    columns: Ints
    bins: Ints
    """A condition holds where its column's bin is above this one."""

    def find_leaves(self, binned: Bytes) -> Ints:
        holds = binned[self.columns] > self.bins.astype(np.uint8)[:, None]
        bits = 1 << np.arange(DEPTH, dtype=np.uint8)
        return np.asarray(np.einsum("d,dr->r", bits, holds.view(np.uint8)), np.intp)


class Ensemble(NamedTuple):
    """Its scores are offsets + share · (the other model's scores) + the leaves."""

    trees: list[Tree]
    leaves: Floats
    """Trees by leaves by weight vectors. Each tree's have a mean of about 0."""
    leaf_shares: Floats
    share: float
    offsets: Floats


@dataclass(frozen=True)
class BoostedRows:
    binned: Bytes
    truth: Floats
    """Whether each row is of each weight vector's class."""
    weights: Floats
    base: Floats
    """The other model's scores, from fits that left the row out."""

    def __getitem__(self, rows: Flags) -> "BoostedRows":
        arrays = self.binned, self.truth, self.weights, self.base
        return BoostedRows(*(each.compress(rows, axis=-1) for each in arrays))

    def loss(self, scores: Floats) -> float:
        if len(scores) == 1:
            totals = np.logaddexp(0, scores[0])
        else:
            totals = np.log(np.exp(scores - scores.max(axis=0)).sum(axis=0)) + scores.max(axis=0)
        return float(self.weights @ (totals - (scores * self.truth).sum(axis=0)))

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the negative gradient of each row's loss, and its curvature."""
        if len(scores) == 1:
            p = 0.5 + np.tanh(scores / 2) / 2
        else:
            p = np.exp(scores - scores.max(axis=0))
            p /= p.sum(axis=0)
        return (self.truth - p) * self.weights, p * (1 - p) * self.weights


def boost(rows: BoostedRows, held_out: Flags, max_trees: int) -> Ensemble:
    """Grow trees for as long as they help on the held-out rows, and then fit their leaves to
    all."""
    means = np.average(rows.base, axis=1, weights=rows.weights, keepdims=True)
    rows, rng = replace(rows, base=rows.base - means), np.random.default_rng(0)
    train, test, trees = rows[~held_out], rows[held_out], list[Tree]()
    scores, test_scores = (means + START_SHARE * each.base for each in (train, test))
    highest, best, best_count = rows.binned.max(axis=1), np.inf, 0
    while len(trees) < min(max_trees, (1 + PATIENCE_SHARE) * best_count + PATIENCE):
        derivatives = train.derivatives(scores)
        trees.append(tree := _grow(train.binned, highest, *derivatives, rng))
        step, values = _fit_step(
            train, leaves := tree.find_leaves(train.binned), *derivatives, len(trees)
        )
        scores += step * train.base + values.take(leaves, 1)
        test_scores += step * test.base + values.take(tree.find_leaves(test.binned), 1)
        if (loss := test.loss(test_scores)) < best:
            best, best_count = loss, len(trees)
    return _fit_leaves(rows, trees[:best_count], means)


def _fit_leaves(rows: BoostedRows, trees: list[Tree], means: Floats) -> Ensemble:
    share, scores, tables, sizes = START_SHARE, means + START_SHARE * rows.base, [], []
    for count, tree in enumerate(trees, 1):
        leaves = tree.find_leaves(rows.binned)
        step, values = _fit_step(rows, leaves, *rows.derivatives(scores), count)
        step = max(step, -share)  # A negative share would turn a monotone effect round.
        share, scores = share + step, scores + step * rows.base + values.take(leaves, 1)
        tables.append(values.T)
        sizes.append(np.bincount(leaves, rows.weights, 1 << DEPTH) / rows.weights.sum())
    centres = np.einsum("tl,tlv->tv", sizes, tables)
    centred = np.round(np.array(tables) - centres[:, None], DECIMALS)
    offsets = (1 - share) * means[:, 0] + centres.sum(axis=0)
    return Ensemble(trees, centred, np.array(sizes), share, offsets)


def _fit_step(
    rows: BoostedRows, leaves: Ints, gradients: Floats, curvatures: Floats, count: int
) -> tuple[float, Floats]:
    """Return the change in the other model's share, and the values of one tree's leaves.

    Each node takes a penalised Newton step from its parent, so a small leaf stays near a large one.
    """
    step = np.vdot(gradients, rows.base) / (np.vdot(curvatures * rows.base, rows.base) + PENALTY)
    sums = [np.bincount(leaves, each, 1 << DEPTH) for each in (*gradients, *curvatures)]
    by_leaf, values = np.reshape(sums, (2, len(gradients), -1)), np.zeros((len(gradients), 1))
    for depth in range(1, DEPTH + 1):
        g, h = by_leaf.reshape(2, len(values), -1, 1 << depth).sum(axis=2)
        values = np.concatenate([values, values], axis=1)
        values += (g - h * values) / (h + PENALTY)
    return float(SHARE_RATE * step), (RATE + RATE_RISE * count) * values


def _grow(
    binned: Bytes, highest: Bytes, gradients: Floats, curvatures: Floats, rng: np.random.Generator
) -> Tree:
    """Choose one condition after another, each the best for all the leaves so far."""
    rows, scales = sample_rows(
        gradients, curvatures, min(ROW_SHARE * binned.shape[1], MAX_ROWS), rng
    )
    columns = rng.permutation(np.flatnonzero(highest))[:COLUMNS]
    fine = binned[columns].take(rows, 1)
    amounts = np.vstack([gradients.take(rows, 1), curvatures.take(rows, 1)]) * scales
    # Each column is cut at evenly spaced bins from a random start. One of few values gets all.
    tops = highest[columns, None].astype(float)
    steps = np.maximum(tops / CUTS, 1)
    cuts = ((np.arange(CUTS) + rng.random(tops.shape) * (steps > 1)) * steps).astype(np.intp)
    cells, leaves = _find_cells(fine, cuts), np.zeros(len(rows), np.intp)
    width = cells.shape[1] * len(_UP_TO)

    def sum_below(chosen: Ints, n_leaves: int) -> Floats:
        """Return the amounts up to each cut, as amounts by leaves by columns by cuts and all."""
        at = (cells.take(chosen, 0) + (leaves[chosen] * width)[:, None]).ravel()
        repeated = amounts.take(chosen, 1).repeat(cells.shape[1], axis=1)
        sums = np.array([np.bincount(at, each, n_leaves * width) for each in repeated])
        below = (sums.reshape(-1, len(_UP_TO)) @ _UP_TO).reshape(len(sums), n_leaves, -1, CUTS + 1)
        return np.asarray(below[:, :, : len(columns)])

    below, tree = sum_below(np.arange(len(rows)), 1), Tree(*np.zeros((2, DEPTH), np.int64))
    for depth in range(DEPTH):
        gains = _measure_gains(below, below[..., -1:])[:, :-1]
        column, at = divmod(int(gains.argmax()), CUTS)
        cut = cuts[column, at]
        if gains.max() > SHARP_GAIN and tops[column] > 1:
            cut = _find_best_cut(fine[column], leaves, amounts, 1 << depth)
        tree.columns[depth], tree.bins[depth], holds = columns[column], cut, fine[column] > cut
        if depth + 1 < DEPTH:
            # Only the smaller side is summed again. The other is what remains.
            is_rare = 2 * np.count_nonzero(holds) < len(rows)
            small = sum_below(np.flatnonzero(holds == is_rare), 1 << depth)
            below = np.concatenate([below - small, small][:: 1 if is_rare else -1], axis=1)
            leaves += holds.astype(np.intp) << depth
    return tree


def _find_cells(bins: Bytes, cuts: Ints) -> Ints:
    """Return rows by pairs of columns: the cell in the grid of both columns' cuts, among all grids.

    A histogram of cells takes half as long as one of each column, and its margins are the same.
    """
    above = bins > cuts.T.astype(np.uint8)[:, :, None]
    pieces = above.view(np.uint8).sum(axis=0, dtype=np.uint8)
    cells = pieces[::2] * np.uint8(CUTS + 1)
    cells[: len(pieces) // 2] += pieces[1::2]
    return np.asarray(cells.T.copy() + np.arange(len(cells)) * len(_UP_TO))


def _measure_gains(below: Floats, totals: Floats) -> Floats:
    """Return twice the fall in the loss for each cut. The amounts are by leaves and then cuts."""

    def measure(amounts: Floats) -> Floats:
        gradients, curvatures = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
        return np.asarray((gradients**2 / (curvatures + PENALTY)).sum(axis=(0, 1)))

    return measure(below) + measure(totals - below) - measure(totals)


def _find_best_cut(bins: Bytes, leaves: Ints, amounts: Floats, n_leaves: int) -> int:
    at = leaves * BINS + bins
    sums = [np.bincount(at, each, n_leaves * BINS) for each in amounts]
    below = np.reshape(sums, (len(amounts), n_leaves, BINS)).cumsum(axis=2)
    return int(_measure_gains(below, below[:, :, -1:]).argmax())


def sample_rows(
    gradients: Floats, curvatures: Floats, count: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Draw about `count` rows, those that matter most often. Return them with their weights."""
    sizes = np.sqrt((gradients**2 + curvatures).sum(axis=0)) + 1e-12
    chances = np.minimum(sizes * (count / sizes.sum()), 1)
    rows = np.flatnonzero(rng.random(len(sizes)) < chances)
    return rows, 1 / chances[rows]
