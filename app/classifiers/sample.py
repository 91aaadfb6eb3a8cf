"""Training data as a classifier sees it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from app.classifiers.arrays import Floats, Ints, Matrix, stacked
from app.classifiers.design import Design
from app.classifiers.moments import Moments, Scatter
from app.classifiers.verdict import Verdict
from app.partitions import Partitions


def lots(keys: Ints) -> Floats:
    """A fixed pseudo-random number in [0, 1) for each key, by the SplitMix64 finaliser.

    Drawing rows by the lots of their positions gives the same sample for any partitioning.
    """
    mixed = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / float(1 << 53))


@dataclass(frozen=True)
class Block:
    """Some rows. There may be none, and any class may be absent."""

    x: Matrix
    y: Ints
    rows: Ints
    """Each row's position in the training table."""

    def moments(self, n_classes: int, kind: Scatter) -> Moments:
        return Moments.of(self.x, self.y, n_classes, kind)


@dataclass(frozen=True)
class Path:
    """The values that a setting may take, and a cheap way to try them all in turn."""

    setting: str
    values: Sequence[float]
    """The first of equally good values is chosen."""
    fallback: float
    """The value for data that is too small to split."""
    walk: Callable[["Sample", Matrix], Iterator[Verdict]]
    """Fits on the sample and judges the rows, once for each value."""
    leave_one_out: Callable[["Sample", Block], Iterator[Verdict]] | None = None
    """Judges some of the sample's own rows, each without itself, once for each value."""
    patience: int | None = None
    """How many values in a row may fail to improve the log loss before the walk ends."""


@dataclass(frozen=True)
class Sample:
    blocks: Partitions[Block]
    design: Design
    counts: Ints
    """Rows in each class. None is empty."""
    some: Callable[[int], Block]
    """Random rows, at most about so many, without a pass over all."""
    choose: Callable[[Path], float]
    """Picks a path's best value, by whatever splits govern this training."""
    known_moments: Callable[[Scatter], Moments | None] | None = None
    """Gives them if they can be had without reading the rows."""

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def n_terms(self) -> int:
        return len(self.design.terms)

    @property
    def n_classes(self) -> int:
        return len(self.counts)

    def moments(self, kind: Scatter) -> Moments:
        known = self.known_moments(kind) if self.known_moments else None
        return known or self.blocks.fold(
            partial(Block.moments, n_classes=self.n_classes, kind=kind)
        )

    def gathered(self) -> Block:
        """All rows, in memory."""
        blocks = list(self.blocks)
        return Block(
            stacked([block.x for block in blocks]),
            np.concatenate([block.y for block in blocks]),
            np.concatenate([block.rows for block in blocks]),
        )

    def of(self, block: Block) -> Self:
        counts = np.bincount(block.y, minlength=self.n_classes)
        return replace(
            self, blocks=Partitions.of([block], self.blocks.tick), counts=counts, known_moments=None
        )
