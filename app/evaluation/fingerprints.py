"""Row fingerprints, by which a version recognises the rows that it was fitted on.

A row is hashed as the version's `Batch` holds it, so the route by which it came does not matter.
Only the hashes below a cutoff are kept. That bounds the size, and still gives an exact answer for
every row, of any table, whose hash is below the cutoff.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from app.classifiers.sample import hash_uniform
from app.compute.arrays import Flags, Floats, Ints, row_slices
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.schema import Schema

CAPACITY = 1 << 17
HASHES = 1 << 46
CLASSES = 1 << 16

COMMON_ROWS = 20
"""Distinct rows that occur this often on average are cells of a table, and not copies."""
MIN_CHANCE_MATCHES = 0.002
MAX_DEPENDENCE = 20
"""How many times more often rows may repeat by chance than independent features would."""
RUN = 64
"""Rows that are too coarse to recognise one by one are recognised in runs of this length."""
MAX_REPEATED = 0.01


def hash_rows(schema: Schema, batch: Batch) -> Ints:
    """Hash each row's features. Numbers are rounded to float32, as some formats round them."""
    vectors = np.zeros((len(batch), 0)) if batch.vectors is None else batch.vectors
    width = batch.values.shape[1] + vectors.shape[1]
    pooled = [schema.names.index(name) for name in schema.pooled]
    other_codes = [len(schema.features[at].categories or ()) for at in pooled]
    unused = [at for at, feature in enumerate(schema.features) if not feature.used]
    sums, multipliers = np.empty(len(batch), np.uint64), _multipliers(0, width)
    for rows in row_slices(len(batch), width, 1 << 19):
        cells = np.empty((len(sums[rows]), width), np.float32, order="F")
        with np.errstate(over="ignore", under="ignore"):
            np.concatenate([batch.values[rows], vectors[rows]], axis=1, out=cells)
        cells += 0  # This turns −0 into 0.
        if np.isnan(cells.min(initial=0)):
            cells[np.isnan(cells)] = np.nan  # NaN has many bit patterns.
        cells[:, list(schema.vector_columns)] = 0  # A summary comes from unrounded components.
        cells[:, unused] = np.nan  # Training reads a constant column, and scoring does not.
        # Training pools a category that is too rare to name, and scoring finds it unseen.
        cells[:, pooled] = np.where(cells[:, pooled] == UNSEEN, other_codes, cells[:, pooled])
        sums[rows] = np.einsum("ij,j->i", cells.view(np.uint32), multipliers)
    if batch.words is not None:
        sums += batch.words.astype(np.uint64) @ _multipliers(width, batch.words.shape[1])
    return _spread(sums)


def have_pooled_levels(schema: Schema, batch: Batch) -> Flags:
    """Which rows have a level that `hash_rows` cannot tell from other rare ones."""
    pooled = [schema.names.index(name) for name in schema.pooled]
    other_codes = [len(schema.features[at].categories or ()) for at in pooled]
    cells = batch.values[:, pooled]
    return np.asarray(((cells == UNSEEN) | (cells == other_codes)).any(axis=1))


def hash_runs(hashes: Ints, y: Ints) -> Ints:
    """Hash each run of consecutive rows, with their classes."""
    if len(y) < RUN:
        return hashes[:0]
    rows = (hashes * CLASSES + y).view(np.uint64)
    return _spread(sliding_window_view(rows, RUN) @ _multipliers(0, RUN))


def _spread(sums: NDArray[np.uint64]) -> Ints:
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

    @classmethod
    def empty(cls) -> "Fingerprints":
        return cls.of(np.zeros(0, np.int64))

    def __add__(self, other: "Fingerprints") -> "Fingerprints":
        mine, theirs = self._below(int(other.cutoff)), other._below(int(self.cutoff))
        keys = np.append(mine.keys, theirs.keys)
        order = np.argsort(keys, kind="stable")  # This merges two sorted runs in linear time.
        keys, counts = keys[order], np.append(mine.counts, theirs.counts)[order]
        if len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
            counts[repeats + 1] += counts[repeats]
            keys, counts = np.delete(keys, repeats), np.delete(counts, repeats)
        return Fingerprints(keys, counts, mine.cutoff)._below(HASHES)

    def _below(self, cutoff: int) -> "Fingerprints":
        cutoff = min([cutoff, int(self.cutoff), *self.keys[CAPACITY:][:1] // CLASSES])
        end = np.searchsorted(self.keys, cutoff * CLASSES)
        keys, counts = self.keys[:end], self.counts[:end]
        if 2 * end < len(self.keys):  # A view would keep the longer arrays in memory.
            keys, counts = keys.copy(), counts.copy()
        return Fingerprints(keys, counts, np.array(cutoff))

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

    @property
    def are_distinct(self) -> bool:
        """False if over 1 in 100 repeat, as the runs of a sorted or nearly constant table do."""
        return bool(self.counts[self.counts > 1].sum() <= MAX_REPEATED * self.counts.sum())

    def covers(self, hashes: Ints) -> Flags:
        """Whether `contains` has an answer for each hash."""
        return hashes < self.cutoff

    def contains(self, hashes: Ints) -> Flags:
        """Ignores the class, since choosing rows by their label would bias a comparison."""
        return np.asarray(self._hashes[np.searchsorted(self._hashes, hashes)] == hashes)

    def contains_pairs(self, hashes: Ints, y: Ints) -> Flags:
        """Whether each hash occurs with that class."""
        wanted, keys = hashes * CLASSES + y % CLASSES, np.append(self.keys, -1)
        return np.asarray(keys[np.searchsorted(self.keys, wanted)] == wanted)

    def repeat_by_chance(self, sample: Batch, rows: int) -> bool:
        """Whether the features are so coarse that some new rows will equal training rows.

        Repeats alone do not show it, since they may be copies. Independent features with the
        values of this `sample` of the `rows` must repeat too, or else the distinct rows be few.
        """
        counts = np.bincount(np.unique(self._hashes[:-1], return_inverse=True)[1], self.counts)
        if len(sample) < 2 or not len(counts):
            return False
        if counts.mean() >= COMMON_ROWS:
            return True
        repeated = counts[counts > 1].sum() / counts.sum()
        matches, needed = float(rows), max(MIN_CHANCE_MATCHES, repeated / MAX_DEPENDENCE)
        for column in sample.values.T:
            ties = np.unique(column, return_counts=True)[1]
            matches *= int(ties @ (ties - 1)) / (len(column) * (len(column) - 1))
            if matches < needed:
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
        single, double = (np.count_nonzero(mine.counts == times) for times in (1, 2))
        novel = theirs.counts[~np.isin(theirs.keys, mine.keys)].sum()
        share = (single + novel) / (n + m)
        # Beside a much larger table the pooled share is near 0, and hides the estimate's own
        # variance, which is Esty's.
        own = (single * (1 - single / n) + 2 * double) / n**2
        error = np.sqrt(max(share * (1 - share) * (2 / n + 1 / m), own))
        # Where most rows are novel, a false alarm leaves out only a few, so less evidence will do.
        return bool(single / n - novel / m > (2 if share > 0.75 else 3.5) * error)


@dataclass(frozen=True)
class TrainingRows:
    """What a version remembers of the rows that it was fitted on."""

    rows: Fingerprints
    groups: Fingerprints
    """Of the values of `group_by`. Empty without it."""
    runs: Fingerprints
    """Of `hash_runs`. Empty unless the rows are coarse and their runs are distinct."""
    coarse: Annotated[Flags, ""]
    """Whether new rows may equal training rows by chance."""
    newest: Annotated[Floats, "times"]
    """The latest value of the time column, or else of `order_by`. Empty without either."""

    def find_runs(self, hashes: Ints, y: Ints) -> Flags:
        """Which of these consecutive rows are in a run that the training table had too."""
        if not len(self.runs.keys) or len(y) < RUN:
            return np.zeros(len(y), bool)
        starts = self.runs.contains(hash_runs(hashes, y))
        return np.convolve(starts, np.ones(RUN)) > 0
