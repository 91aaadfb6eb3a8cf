"""Dealing rows into slots: by class, by group or by time. Partitioning changes no row's slot."""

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
"""A class's rows are shuffled in runs of this many, so a partition needs to know only its own."""

Dealer = Callable[[Piece, Ints], Ints]
"""The slots of a partition's rows, given their classes."""


def dealers(
    scheme: Scheme, roles: Roles, census: Census, classes: Sequence[Label], seed: int
) -> list[Dealer]:
    """One for each partition."""
    if roles.order is not None:
        return [partial(_by_time, roles.order, scheme.starts(census.times))] * len(census.labels)
    if roles.group is not None:
        tickets = None if census.groups is None else _group_tickets(census.groups, seed)
        return [partial(_by_group, scheme, roles.group, tickets, seed)] * len(census.labels)
    counts = np.array([[found[label] for label in classes] for found in census.labels])
    earlier = counts.cumsum(axis=0) - counts
    return [partial(_by_class, scheme, counts.sum(axis=0), seen, seed) for seen in earlier]


def _by_class(scheme: Scheme, sizes: Ints, earlier: Ints, seed: int, _: Piece, y: Ints) -> Ints:
    firsts, here, tickets = sizes.cumsum() - sizes, np.bincount(y), [np.zeros(0, np.int64)]
    for k in np.flatnonzero(here).tolist():
        start, stop = earlier[k], earlier[k] + here[k]
        for deck in range(start - start % DECK, stop, DECK):
            order = np.random.default_rng([seed, k, deck]).permutation(min(DECK, sizes[k] - deck))
            tickets.append(firsts[k] + deck + order[max(0, start - deck) : stop - deck])
    slots = np.empty_like(y)
    slots[np.argsort(y.astype(np.int32), kind="stable")] = scheme.dealt(np.concatenate(tickets))
    return slots


def _group_tickets(groups: Groups, seed: int) -> dict[str | None, int]:
    """Groups alike in their commonest label and their size are dealt one after another."""
    labels: dict[str | None, Counter[Label]] = defaultdict(Counter)
    for (group, label), rows in groups.items():
        labels[group][label] = rows

    def likeness(group: str | None) -> tuple[Label, int]:
        return max(sorted(labels[group]), key=labels[group].__getitem__), -labels[group].total()

    names = sorted(labels, key=repr)
    shuffled = [names[i] for i in np.random.default_rng(seed).permutation(len(names))]
    return {group: ticket for ticket, group in enumerate(sorted(shuffled, key=likeness))}


def _by_group(
    scheme: Scheme,
    name: str,
    tickets: Mapping[str | None, int] | None,
    seed: int,
    piece: Piece,
    _: Ints,
) -> Ints:
    groups = cells.strings(piece.columns[name])
    if tickets is not None:
        return scheme.dealt(np.array([tickets[group] for group in groups], np.int64))
    hashes = np.array([zlib.crc32(repr(group).encode(), seed) for group in groups], np.int64)
    return scheme.dealt((lots(hashes) * 2**40).astype(np.int64))


def _by_time(order: Column, starts: Floats, piece: Piece, _: Ints) -> Ints:
    times = cells.numbers(piece.columns[order.name], order.name, order.type)
    return np.searchsorted(starts, times, side="right")
