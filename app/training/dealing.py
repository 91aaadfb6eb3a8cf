"""Assign a fold id to each row: stratified by class, by group or by time.

A row's fold id does not depend on how the table is partitioned.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from app.classifiers.arrays import Floats, Ints
from app.classifiers.sample import lots
from app.tables import cells
from app.tables.table import Column
from app.training.census import Census, Groups
from app.training.pieces import Piece
from app.training.roles import Roles
from app.training.splits import Scheme
from app.values import Label

DECK = 4_096
"""Each class is shuffled in blocks of this many rows, so partitions can work independently."""

Dealer = Callable[[Piece, Ints], Ints]
"""Returns the fold ids of a partition's rows, given their classes."""


def dealers(
    scheme: Scheme, roles: Roles, census: Census, classes: Sequence[Label], seed: int
) -> list[Dealer]:
    """Return one fold-assignment function for each partition."""
    if roles.order is not None:
        starts = scheme.starts(census.times)
        return [partial(_assign_by_time, roles.order, starts)] * len(census.labels)
    if roles.group is not None:
        group_ranks = None if census.groups is None else _rank_groups(census.groups, seed)
        assign = partial(_assign_by_group, scheme, roles.group, group_ranks, seed)
        return [assign] * len(census.labels)
    counts = np.array(
        [[label_counts[label] for label in classes] for label_counts in census.labels]
    )
    offsets = counts.cumsum(axis=0) - counts
    return [
        partial(_assign_stratified, scheme, counts.sum(axis=0), offset, seed) for offset in offsets
    ]


def _assign_stratified(
    scheme: Scheme, sizes: Ints, offsets: Ints, seed: int, _: Piece, y: Ints
) -> Ints:
    """Give each row a shuffled rank within its class, and spread the ranks over the folds.

    `sizes` counts each class in the whole table, and `offsets` in the preceding partitions.
    """
    class_starts, counts, ranks = sizes.cumsum() - sizes, np.bincount(y), [np.zeros(0, np.int64)]
    for k in np.flatnonzero(counts).tolist():
        start, stop = offsets[k], offsets[k] + counts[k]
        for block in range(start - start % DECK, stop, DECK):
            order = np.random.default_rng([seed, k, block]).permutation(min(DECK, sizes[k] - block))
            ranks.append(class_starts[k] + block + order[max(0, start - block) : stop - block])
    fold_ids = np.empty_like(y)
    fold_ids[np.argsort(y.astype(np.int32), kind="stable")] = scheme.dealt(np.concatenate(ranks))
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
    scheme: Scheme,
    name: str,
    ranks: Mapping[str | None, int] | None,
    seed: int,
    piece: Piece,
    _: Ints,
) -> Ints:
    """Assign each group by its rank, or by a hash when there are too many groups to rank."""
    groups = cells.strings(piece.columns[name])
    if ranks is not None:
        return scheme.dealt(np.array([ranks[group] for group in groups], np.int64))
    hashes = np.array([zlib.crc32(repr(group).encode(), seed) for group in groups], np.int64)
    return scheme.dealt((lots(hashes) * 2**40).astype(np.int64))


def _assign_by_time(order: Column, starts: Floats, piece: Piece, _: Ints) -> Ints:
    times = cells.numbers(piece.columns[order.name], order.name, order.type)
    return np.searchsorted(starts, times, side="right")
