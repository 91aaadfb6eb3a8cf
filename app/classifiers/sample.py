"""The encoded training data that is passed to a classifier's `fit`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from app.classifiers.constraints import Constraints
from app.classifiers.design import Design
from app.classifiers.moments import Moments, Scatter
from app.classifiers.predictions import Predictions
from app.classifiers.weights import sum_by
from app.compute.arrays import Floats, Ints, Matrix, stack_optional, stack_rows
from app.compute.partitions import Partitions


def hash_keys(keys: Ints) -> Ints:
    """Hash each key to 64 pseudo-random bits, with the SplitMix64 finaliser."""
    mixed = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed ^ (mixed >> np.uint64(31))).view(np.int64)


def hash_uniform(keys: Ints) -> Floats:
    """Hash each key to a pseudo-random number in [0, 1).

    Sampling rows by the hash of their position gives the same sample for any partitioning.
    """
    return np.asarray((hash_keys(keys).view(np.uint64) >> np.uint64(11)) / float(1 << 53))


@dataclass(frozen=True)
class Block:
    """A chunk of encoded rows. It may be empty, and any class may be absent."""

    x: Matrix
    y: Ints
    rows: Ints
    """Each row's position in the training table."""
    weights: Floats | None = None
    """Each row's weight, which is positive. None means that all are 1."""
    groups: Ints | None = None
    """A key that is equal for rows that are not independent of one another."""

    def moments(self, n_classes: int, kind: Scatter) -> Moments:
        return Moments.of(self.x, self.y, n_classes, kind, self.weights)


@dataclass(frozen=True)
class ParamPath:
    """The values to try for one hyperparameter, and an efficient way to fit them in sequence."""

    setting: str
    values: Sequence[float]
    """The candidate values. Ties go to the earliest."""
    fallback: float
    """The value for data that is too small to split."""
    predict_each: Callable[["Sample", Matrix], Iterator[Predictions]]
    """Fits on the training data, and yields predictions of the given rows for each value."""
    leave_one_out: Callable[["Sample", Block], Iterator[Predictions]] | None = None
    """Yields leave-one-out predictions of the given training rows for each value."""
    patience: int | None = None
    """Stop after this many consecutive values fail to improve the log loss."""


@dataclass(frozen=True)
class Sample:
    blocks: Partitions[Block]
    design: Design
    counts: Ints
    """The number of rows in each class, which is never 0."""
    subsample: Callable[[int], Block]
    """Returns a random sample of up to about this many rows, without a pass over the data."""
    choose: Callable[[ParamPath], float]
    """Returns a path's best value, using the validation scheme of this training job."""
    known_moments: Callable[[Scatter], Moments | None] | None = None
    """Returns cached moments, or None if they need a pass over the data."""
    weight_sums: Floats | None = None
    """The summed row weights of each class, if the rows are weighted."""
    clustered: bool = False
    """Whether the request named groups, which standard errors must then allow for."""
    is_fold: bool = False
    """Whether the fit will only be tested, and not stored."""
    unscaled: Partitions[Block] | None = None
    """The same rows before the design's centring and scaling, where that is all their encoding and
    loses little precision. A linear method can scale its weights instead, and spare each pass."""
    constraints: Constraints | None = None
    """Only a method that `can_be_monotone` is given any."""

    @property
    def totals(self) -> Floats:
        """The weight of each class. It takes the place of `counts` in every estimate."""
        return self.counts.astype(float) if self.weight_sums is None else self.weight_sums

    @property
    def total(self) -> float:
        return float(self.totals.sum())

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
        return known or self.blocks.map_reduce(
            partial(Block.moments, n_classes=self.n_classes, kind=kind)
        )

    def gather(self) -> Block:
        """Load all rows into one block in memory."""
        blocks = list(self.blocks)
        return Block(
            stack_rows([block.x for block in blocks]),
            np.concatenate([block.y for block in blocks]),
            np.concatenate([block.rows for block in blocks]),
            stack_optional(block.weights for block in blocks),
        )

    def of(self, block: Block) -> Self:
        """Return training data with the same design that holds only `block`."""
        counts = np.bincount(block.y, minlength=self.n_classes)
        sums = None if block.weights is None else sum_by(block.y, block.weights, len(counts))
        blocks = Partitions.of([block], self.blocks.tick)
        return replace(
            self, blocks=blocks, counts=counts, known_moments=None, weight_sums=sums, unscaled=None
        )
