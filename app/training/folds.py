"""Assigning rows to folds, by class, group or time, and splitting folds into train and test.

Every labelled row has a fold id. A split is a set of fold ids to train on and a set to test on. The
training ids can be split again, which gives nested cross-validation. There may be more fold ids
than folds, so that an inner split has enough of them.

A row's fold id does not depend on how the table is partitioned.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from app.classifiers.sample import hash_uniform
from app.compute.arrays import Floats, Ints
from app.core.values import Label
from app.tables import casts
from app.tables.reader import Chunk
from app.tables.table import Column
from app.training.data.splitting import Groups, Splitting
from app.training.data.value_counts import ValueCounts
from app.training.request import Validation

FOLDS = 5
HOLDOUT = 0.2
MAX_FOLDED_ROWS = 1_000_000
MAX_FOLDED_CELLS = 50_000_000
MAX_FOLDED_CLASS_ROWS = 50_000
"""For `auto`, whose fits are slow. A holdout then tests on 10,000 rows of the rarest class."""
FOLDS_IN_A_PERIOD = 3

FoldIds = tuple[int, ...]

SHUFFLE_BLOCK = 4_096
"""Each class is shuffled in blocks of this many rows, so partitions can work independently."""

FoldAssigner = Callable[[Chunk, Ints], Ints]
"""Returns the fold ids of a partition's rows, given their classes."""


class Split(NamedTuple):
    train: FoldIds
    test: FoldIds


@dataclass(frozen=True)
class Splitter:
    """A splitting strategy. With `holdout`, the last of `folds` + 1 fold ids is the test set."""

    folds: int
    holdout: float | None
    ordered: bool

    @classmethod
    def of(cls, asked: Validation, counts: Counter[Label], features: int, *, auto: bool) -> Self:
        large = counts.total() > min(MAX_FOLDED_ROWS, MAX_FOLDED_CELLS / max(1, features))
        large |= auto and min(counts.values()) > MAX_FOLDED_CLASS_ROWS
        holdout = HOLDOUT if large and asked.folds is None else None
        return cls(asked.folds or FOLDS, asked.holdout or holdout, asked.order_by is not None)

    @property
    def fold_ids(self) -> FoldIds:
        if self.holdout:
            return tuple(range(self.folds + 1))
        if self.ordered:
            return tuple(range(FOLDS_IN_A_PERIOD * (self.folds + 1)))
        return tuple(range(self.folds * -(-FOLDS // self.folds)))

    def splits(self, fold_ids: FoldIds) -> list[Split]:
        """Split a set of fold ids: all of them for the outer splits, or a subset for inner ones."""
        is_outer = fold_ids == self.fold_ids
        if is_outer and self.holdout:
            return [Split(fold_ids[:-1], fold_ids[-1:])]
        folds = self.folds if is_outer else min(FOLDS, len(fold_ids) - self.ordered)
        if self.ordered:
            ends = [len(fold_ids) * (period + 1) // (folds + 1) for period in range(folds + 1)]
            return [Split(fold_ids[:a], fold_ids[a:b]) for a, b in pairwise(ends)]
        tests = [fold_ids[fold::folds] for fold in range(folds)]
        return [Split(tuple(s for s in fold_ids if s not in test), test) for test in tests]

    def assign_folds(self, ranks: Ints) -> Ints:
        """Map row ranks to fold ids, so that consecutive ranks are spread evenly over the folds."""
        if not self.holdout:
            return ranks % len(self.fold_ids)
        before, after = ((t * self.holdout + 0.5).astype(np.int64) for t in (ranks, ranks + 1))
        return np.where(after > before, self.folds, (ranks - before) % self.folds)

    def starts(self, times: Floats) -> Floats:
        """Return the start time of each fold id after the first. Equal times share a fold id."""
        shares = np.arange(1, len(self.fold_ids)) / len(self.fold_ids)
        if self.holdout:
            shares = shares / shares[-1] * (1 - self.holdout)
        ranks = np.rint(shares * len(times)).astype(int).clip(0, len(times) - 1)
        return np.sort(times).take(ranks)


def fold_assigners(
    splitter: Splitter,
    splitting: Splitting,
    value_counts: ValueCounts,
    classes: Sequence[Label],
    seed: int,
) -> list[FoldAssigner]:
    """Return one fold-assignment function for each partition."""
    roles = splitting.roles
    if roles.order is not None:
        starts = splitter.starts(splitting.times)
        return [partial(_assign_by_time, roles.order, starts)] * len(value_counts.labels)
    if roles.group is not None:
        group_ranks = None if splitting.groups is None else _rank_groups(splitting.groups, seed)
        assign = partial(_assign_by_group, splitter, roles.group, group_ranks, seed)
        return [assign] * len(value_counts.labels)
    counts = np.array(
        [[label_counts[label] for label in classes] for label_counts in value_counts.labels]
    )
    offsets = counts.cumsum(axis=0) - counts
    return [
        partial(_assign_stratified, splitter, counts.sum(axis=0), offset, seed)
        for offset in offsets
    ]


def _assign_stratified(
    splitter: Splitter, sizes: Ints, offsets: Ints, seed: int, _: Chunk, y: Ints
) -> Ints:
    """Give each row a shuffled rank within its class, and spread the ranks over the folds.

    `sizes` counts each class in the whole table, and `offsets` in the preceding partitions.
    """
    class_starts, counts, ranks = sizes.cumsum() - sizes, np.bincount(y), [np.zeros(0, np.int64)]
    for k in np.flatnonzero(counts).tolist():
        start, stop = offsets[k], offsets[k] + counts[k]
        for block in range(start - start % SHUFFLE_BLOCK, stop, SHUFFLE_BLOCK):
            order = np.random.default_rng([seed, k, block]).permutation(
                min(SHUFFLE_BLOCK, sizes[k] - block)
            )
            ranks.append(class_starts[k] + block + order[max(0, start - block) : stop - block])
    fold_ids = np.empty_like(y)
    # A stable sort of integers of up to 16 bits is a radix sort.
    by_class = np.argsort(y.astype(np.min_scalar_type(len(sizes))), kind="stable")
    fold_ids[by_class] = splitter.assign_folds(np.concatenate(ranks))
    return fold_ids


def _rank_groups(groups: Groups, seed: int) -> dict[str | None, int]:
    """Rank groups by majority label and then size, so that round-robin folds are balanced."""
    labels: dict[str | None, Counter[Label]] = defaultdict(Counter)
    for (group, label), rows in groups.items():
        labels[group][label] = rows

    def sort_key(group: str | None) -> tuple[Label, int]:
        return max(sorted(labels[group]), key=labels[group].__getitem__), -labels[group].total()

    names = sorted(labels, key=repr)
    shuffled = [names[i] for i in np.random.default_rng(seed).permutation(len(names))]
    return {group: rank for rank, group in enumerate(sorted(shuffled, key=sort_key))}


def _assign_by_group(
    splitter: Splitter,
    name: str,
    ranks: Mapping[str | None, int] | None,
    seed: int,
    chunk: Chunk,
    _: Ints,
) -> Ints:
    """Assign each group by its rank, or by a hash when there are too many groups to rank."""
    groups = casts.strings(chunk.columns[name])
    if ranks is not None:
        return splitter.assign_folds(np.array([ranks[group] for group in groups], np.int64))
    hashes = np.array([zlib.crc32(repr(group).encode(), seed) for group in groups], np.int64)
    return splitter.assign_folds((hash_uniform(hashes) * 2**40).astype(np.int64))


def _assign_by_time(order: Column, starts: Floats, chunk: Chunk, _: Ints) -> Ints:
    times = casts.numbers(chunk.columns[order.name], order.name, order.type)
    return np.searchsorted(starts, times, side="right")
