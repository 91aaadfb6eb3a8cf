"""Row fingerprints, by which a version recognises the rows that it was fitted on.

A row is hashed as the version's `Batch` holds it, so the route by which it came does not matter.
Only the hashes below a cutoff are kept. That bounds the size, and still gives an exact answer for
every row, of any table, whose hash is below the cutoff.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from app.classifiers.arrays import Flags, Ints, row_slices
from app.classifiers.sample import hash_uniform
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.schema import Schema

CAPACITY = 1 << 17
HASHES = 1 << 46
CLASSES = 1 << 16

MIN_REPEATED_SHARE = 0.25
MIN_CHANCE_MATCHES = 0.05
COMMON_ROWS = 20
OVERLAP_ERRORS = 3


def hash_rows(schema: Schema, batch: Batch) -> Ints:
    """Hash each row's features. Numbers are rounded to float32, as some formats round them."""
    width = batch.values.shape[1]
    pooled = [schema.names.index(name) for name in schema.pooled]
    other_codes = [len(schema.features[at].categories or ()) for at in pooled]
    sums = np.empty(len(batch), np.uint64)
    for rows in row_slices(len(batch), width, 1 << 18):
        with np.errstate(over="ignore", under="ignore"):
            # Adding zero turns −0 into 0.
            cells = batch.values[rows].astype(np.float32) + np.float32(0)
        # Training pools a category that is too rare to name, and scoring finds it unseen.
        cells[:, pooled] = np.where(cells[:, pooled] == UNSEEN, other_codes, cells[:, pooled])
        cells[np.isnan(cells)] = np.nan  # NaN has many bit patterns.
        sums[rows] = cells.view(np.uint32) @ _multipliers(0, width)
    if batch.words is not None:
        sums += batch.words.astype(np.uint64) @ _multipliers(width, batch.words.shape[1])
    return (hash_uniform(sums.view(np.int64)) * HASHES).astype(np.int64)


def _multipliers(start: int, count: int) -> NDArray[np.uint64]:
    return (hash_uniform(np.arange(start, start + count)) * 2**53).astype(np.uint64) | np.uint64(1)


@dataclass(frozen=True)
class Fingerprints:
    """The distinct pairs of a hash and a class, for hashes below `cutoff`, and their counts."""

    keys: Annotated[Ints, "keys"]
    """Each is `hash * CLASSES + class`. They ascend."""
    counts: Annotated[Ints, "keys"]
    cutoff: Annotated[Ints, ""]

    @classmethod
    def of(cls, hashes: Ints, y: Ints | int = 0) -> "Fingerprints":
        keys, counts = np.unique(hashes * CLASSES + y % CLASSES, return_counts=True)
        return cls(keys, counts, np.array(HASHES))._below(HASHES)

    def __add__(self, other: "Fingerprints") -> "Fingerprints":
        keys, inverse = np.unique(np.append(self.keys, other.keys), return_inverse=True)
        counts = np.bincount(inverse, np.append(self.counts, other.counts)).astype(np.int64)
        return Fingerprints(keys, counts, self.cutoff)._below(int(other.cutoff))

    def _below(self, cutoff: int) -> "Fingerprints":
        cutoff = min([cutoff, int(self.cutoff), *self.keys[CAPACITY:][:1] // CLASSES])
        end = np.searchsorted(self.keys, cutoff * CLASSES)
        return Fingerprints(self.keys[:end].copy(), self.counts[:end].copy(), np.array(cutoff))

    def check(self) -> None:
        ends = np.concatenate([[-1], self.keys, [self.cutoff * CLASSES]])
        if not (
            0 <= self.cutoff <= HASHES and (np.diff(ends) > 0).all() and (self.counts > 0).all()
        ):
            raise ValueError("its row fingerprints are out of order")

    @cached_property
    def _hashes(self) -> Ints:
        """With a last entry that matches nothing, so that every search finds an entry."""
        return np.append(self.keys // CLASSES, HASHES)

    def covers(self, hashes: Ints) -> Flags:
        """Whether `contains` has an answer for each hash."""
        return hashes < self.cutoff

    def contains(self, hashes: Ints) -> Flags:
        """Ignores the class, since choosing rows by their label would bias a comparison."""
        return np.asarray(self._hashes[np.searchsorted(self._hashes, hashes)] == hashes)

    def repeat_by_chance(self, sample: Batch, rows: int) -> bool:
        """Whether the features are so coarse that new rows will often equal training rows.

        Many of the `rows` must repeat, and not merely because they were copied: either independent
        features with the values of this `sample` would repeat too, or there are few distinct rows.
        """
        counts = np.bincount(np.unique(self._hashes[:-1], return_inverse=True)[1], self.counts)
        if not len(counts) or counts[counts > 1].sum() < MIN_REPEATED_SHARE * counts.sum():
            return False
        if counts.mean() >= COMMON_ROWS:
            return True
        matches = float(rows)
        for column in sample.values.T:
            matches *= np.square(np.unique(column, return_counts=True)[1] / len(column)).sum()
            if matches < MIN_CHANCE_MATCHES:
                return False
        return sample.words is None

    def overlap(self, other: "Fingerprints") -> bool:
        """Whether `other` holds these very rows, and not only rows that are equal by chance.

        A new row is unlike all of these about as often as one of these is unlike the rest (the
        Good–Turing estimate). A table that holds training rows has too few such rows.
        """
        mine, theirs = self._below(int(other.cutoff)), other._below(int(self.cutoff))
        n, m = mine.counts.sum(), theirs.counts.sum()
        if not (n and m):
            return False
        if np.array_equal(mine.keys, theirs.keys) and np.array_equal(mine.counts, theirs.counts):
            return True
        single = np.count_nonzero(mine.counts == 1)
        novel = theirs.counts[~np.isin(theirs.keys, mine.keys)].sum()
        share = (single + novel) / (n + m)
        error = np.sqrt(share * (1 - share) * (2 / n + 1 / m))
        return bool(single / n - novel / m > OVERLAP_ERRORS * error)


@dataclass(frozen=True)
class TrainingRows:
    """What a version remembers of the rows that it was fitted on."""

    rows: Fingerprints
    groups: Fingerprints
    """Of the values of `group_by`. Empty without it."""
    coarse: Annotated[Flags, ""]
    """Whether new rows often equal training rows by chance."""
