"""The labelled rows of one training run, and the subsets of them that folds select.

If nothing is imputed or expanded, a fold's encoding differs from the whole table's only by a shift
and a scale of each term. The moments are therefore computed once for each fold id, and then merged
and rescaled for each training subset.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add, or_
from typing import Any, TypeVar

import numpy as np

from app.classifiers.moments import Moments, Scatter
from app.classifiers.sample import hash_uniform
from app.classifiers.weights import sampling_shares, sum_by, weighted
from app.compute.arrays import (
    Flags,
    Floats,
    Ints,
    row_slices,
    stack_optional,
    take_optional,
)
from app.compute.partitions import Partitions, Tick
from app.core.values import Label
from app.evaluation.fingerprints import Fingerprints, hash_rows
from app.evaluation.segments import Segmentation
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder
from app.pipeline.layout import TermLayout
from app.pipeline.preprocess import Preprocess
from app.pipeline.schema import Schema
from app.training.data.encoding import fit_scaling
from app.training.data.feature_selection import ClassStats, selectable
from app.training.data.summaries import RowSummary, Summariser
from app.training.folds import FoldIds, Splitter
from app.training.request import Validation

FEW_ROWS = 20
MIN_TRAINING_SHARE = 0.05
"""A first period with fewer of the rows would give a model unlike the one that is stored."""
RUN_CELLS = 1 << 18
MAX_RUN_CELLS = 1 << 22

MAX_MOMENT_CELLS = 250_000

Stats = TypeVar("Stats", Moments, ClassStats, RowSummary)


@dataclass(frozen=True)
class Examples:
    batch: Batch
    y: Ints
    rows: Ints
    """Each row's position in the table."""
    fold_ids: Ints
    """Each row's fold id."""
    groups: Ints | None = None
    """A key that is equal for rows that are not independent: a group's, or a row's copies."""
    segments: Ints | None = None
    """Rows by segment columns: the key of each row's segment."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, chosen: Flags | Ints | slice) -> "Examples":
        return Examples(
            self.batch[chosen],
            self.y[chosen],
            self.rows[chosen],
            self.fold_ids[chosen],
            take_optional(self.groups, chosen),
            take_optional(self.segments, chosen),
        )

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(
            Batch.concatenate([self.batch, other.batch]),
            np.append(self.y, other.y),
            np.append(self.rows, other.rows),
            np.append(self.fold_ids, other.fold_ids),
            stack_optional([self.groups, other.groups]),
            stack_optional([self.segments, other.segments]),
        )

    def within(self, fold_ids: FoldIds) -> "Examples":
        """Select the rows that have one of these fold ids."""
        chosen = reduce(or_, (self.fold_ids == fold_id for fold_id in fold_ids))
        return self if chosen.all() else self[np.flatnonzero(chosen)]

    def draw(self, share: float) -> "Examples":
        """Sample about `share` of the rows. The sample does not depend on partitioning."""
        return self if share >= 1 else self[np.flatnonzero(hash_uniform(self.rows) < share)]

    def draw_by_class(self, shares: Floats) -> "Examples":
        return self[np.flatnonzero(hash_uniform(self.rows) < shares[self.y])]

    def summarise(self, summariser: Summariser) -> list[RowSummary]:
        return summariser.summarise(self.batch, self.y, self.fold_ids)

    def fingerprints(self, schema: Schema) -> Fingerprints:
        return Fingerprints.of(hash_rows(schema, self.batch), self.y)

    def chunks(self, max_rows: int) -> Iterator["Examples"]:
        """Split the rows into chunks of at most the given size."""
        return (self[rows] for rows in row_slices(len(self), 1, max_rows))


@dataclass(frozen=True)
class FoldStats:
    """Class counts, feature summaries and a random sample, all gathered in one pass."""

    counts: Ints
    """Row counts, fold ids by classes."""
    totals: Floats
    """Summed row weights, in the same shape."""
    summaries: list[RowSummary]
    """One summary for each fold id, or a single one of all rows until a fold's is needed."""
    sampled: Examples
    """A random sample of each class's rows."""
    shares: Floats
    """The share of each class that it holds."""

    @classmethod
    def of(
        cls, summariser: Summariser, n_folds: int, shares: Floats, rows: Examples
    ) -> "FoldStats":
        shape = n_folds, summariser.n_classes
        cells, size = rows.fold_ids * shape[1] + rows.y, shape[0] * shape[1]
        counts = np.bincount(cells, minlength=size)
        totals = sum_by(cells, rows.batch.weights, size)
        summaries = rows.summarise(summariser)
        sampled = rows if shares.min() >= 1 else rows.draw_by_class(shares)
        return cls(counts.reshape(shape), totals.reshape(shape), summaries, sampled, shares)

    @np.errstate(all="ignore")
    def __add__(self, other: "FoldStats") -> "FoldStats":
        return FoldStats(
            self.counts + other.counts,
            self.totals + other.totals,
            _merge_by_fold(self.summaries, other.summaries),
            self.sampled + other.sampled,
            self.shares,
        )

    @cached_property
    def subsample(self) -> Examples:
        """A random sample in which each row is as likely as any other."""
        return self.sampled.draw(self.shares.min()) if np.ptp(self.shares) else self.sampled

    @cached_property
    def overall(self) -> RowSummary:
        """The summary of all rows."""
        return reduce(add, self.summaries)


@dataclass(frozen=True)
class TrainingData:
    classes: Sequence[Label]
    schema: Schema
    preprocess: Preprocess
    validation: Validation
    """As asked, with the `group_by` or `order_by` that applies."""
    splitter: Splitter
    independent: bool
    """True if rows are neither grouped nor ordered, so that leave-one-out is valid."""
    examples: Partitions[Examples]
    stats: FoldStats
    fingerprints: Fingerprints
    pooled_rows: dict[int, float]
    """By a feature's position, the rows of the commonest level that was pooled."""
    memory: int
    """The bytes that the job may use."""
    fold_moments: dict[Hashable, tuple[Encoder, list[Moments]]] = field(default_factory=dict)
    positive: int | None = None
    """The index of the positive class, if there is one."""
    fits: dict[Hashable, Any] = field(default_factory=dict)
    """Costly fits that are needed again, by subset and settings: pilots, and models with rules."""
    class_stats: list[ClassStats] = field(default_factory=list)
    """One for each fold id. Filled when features are first selected."""
    clustered: bool = False
    """Whether the rows' `groups` come from `group_by`."""
    segmentation: Segmentation = field(default_factory=Segmentation)

    @property
    def whole(self) -> "Subset":
        return Subset(self, self.splitter.fold_ids)

    @property
    def is_weighted(self) -> bool:
        return self.stats.subsample.batch.weights is not None

    @property
    def fold_summariser(self) -> Summariser:
        return Summariser(self.schema, len(self.classes), len(self.splitter.fold_ids))

    def on_subsample(self, max_rows: int) -> "TrainingData":
        """Return the same training data, reduced to a sample in memory. If that holds every row,
        the two share their fits."""
        subsample, fits = self.whole.balanced_sample(max_rows), self.fits
        if (share := len(subsample) / self.whole.n_rows) < 1:
            # New positions let a sample be drawn from this one, by the same hash.
            subsample, fits = replace(subsample, rows=np.arange(len(subsample))), {}
        n_folds, shares = len(self.splitter.fold_ids), np.ones(len(self.classes))
        stats = FoldStats.of(self.fold_summariser, n_folds, shares, subsample)
        return replace(
            self,
            examples=Partitions.of([subsample]),
            stats=stats,
            pooled_rows={at: share * rows for at, rows in self.pooled_rows.items()},
            fold_moments={},
            class_stats=[],
            fits=fits,
        )

    def with_rows(self, examples: Partitions[Examples], splitter: Splitter) -> "TrainingData":
        """Return the same rows under other fold ids."""
        n_folds = len(splitter.fold_ids)
        summariser = Summariser(self.schema, len(self.classes), n_folds)
        stats = examples.map_reduce(partial(FoldStats.of, summariser, n_folds, self.stats.shares))
        fresh: dict[str, Any] = {"fold_moments": {}, "class_stats": [], "fits": {}}
        return replace(self, examples=examples, splitter=splitter, stats=stats, **fresh)

    def with_tick(self, tick: Tick) -> "TrainingData":
        """Return a copy that calls `tick` after each partition."""
        return replace(self, examples=replace(self.examples, tick=tick))


@dataclass(frozen=True)
class Subset:
    """The subset of the training rows that have one of the given fold ids."""

    data: TrainingData
    fold_ids: FoldIds

    @cached_property
    def counts(self) -> Ints:
        return np.asarray(self.data.stats.counts[list(self.fold_ids)].sum(axis=0))

    @cached_property
    def totals(self) -> Floats:
        """The summed row weights of each class."""
        return np.asarray(self.data.stats.totals[list(self.fold_ids)].sum(axis=0))

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def is_whole(self) -> bool:
        return self.fold_ids == self.data.splitter.fold_ids

    @cached_property
    def summary(self) -> RowSummary:
        data, n_folds = self.data, len(self.data.splitter.fold_ids)
        if self.is_whole:
            return data.stats.overall
        if len(summaries := data.stats.summaries) < n_folds:
            summarise = partial(Examples.summarise, summariser=data.fold_summariser)
            by_fold = data.examples.map_reduce(summarise, _merge_by_fold)
            summaries[:] = by_fold
        return reduce(add, (summaries[fold_id] for fold_id in self.fold_ids))

    def layout(self, layout: TermLayout) -> TermLayout:
        """Select the features and pool the levels by this subset only."""
        if layout.selected is not None:
            layout = replace(layout, selected=self.select(len(layout.selected)))
        return replace(layout, rare=self._find_rare_levels())

    def encoder(self, layout: TermLayout) -> Encoder:
        """Fit the preprocessing on this subset only."""
        layout, summary = self.layout(layout), self.summary.features
        return fit_scaling(layout, self.data.preprocess, summary, lambda: self.subsample().batch)

    def _find_rare_levels(self) -> dict[int, Ints]:
        """Pool levels again, by this subset's rows alone.

        The whole table's list also counted the test rows. If those of one class repeat, as after
        oversampling, a level's being listed would tell a test row's class.
        """
        if self.is_whole:
            return {}
        share, counts = self.n_rows / self.data.whole.n_rows, self.summary.features.counts
        return {
            at: np.flatnonzero(counts[at][:-2] <= share * most)
            for at, most in self.data.pooled_rows.items()
        }

    def select(self, top: int) -> tuple[int, ...] | None:
        """Return the positions of this subset's `top` features, or None if there are no more."""
        data = self.data
        if top >= len(selectable(data.schema)):
            return None
        if not data.class_stats:
            compute = partial(_compute_class_stats, data.schema, data.stats.counts.shape)
            by_fold = data.examples.map_reduce(compute, _merge_by_fold)
            data.class_stats[:] = by_fold
        stats = reduce(add, (data.class_stats[fold_id] for fold_id in self.fold_ids))
        return stats.best(data.schema, top, min(1, self.totals.sum() / self.n_rows))

    @property
    def examples(self) -> Partitions[Examples]:
        if self.is_whole:
            return self.data.examples
        return self.data.examples.map(partial(Examples.within, fold_ids=self.fold_ids))

    def chunks(self, width: int) -> Partitions[Examples]:
        """Split the rows into chunks that fit the CPU cache at `width` values per row. With many
        classes the chunks are larger, so that each class has enough rows in a chunk."""
        min_rows = min(max(2_048, 64 * len(self.counts)), MAX_RUN_CELLS // width)
        return self.examples.flat_map(
            partial(Examples.chunks, max_rows=max(RUN_CELLS // width, min_rows))
        )

    def subsample(self, max_rows: int | None = None) -> Examples:
        """Return all rows of a small subset, or a random sample of a large one."""
        sample = self.data.stats.subsample.within(self.fold_ids)
        return (
            sample
            if max_rows is None or len(sample) <= max_rows
            else sample.draw(max_rows / self.n_rows)
        )

    def balanced_sample(self, max_rows: int) -> Examples:
        """Return a sample that keeps the rows of a rare class, with weights that undo that.

        The weights are scaled so that their sum says how much the sample knows of the rare
        class, and so a penalty means what it would on that many rows.
        """
        shares = np.minimum(sampling_shares(self.counts, max_rows), self.data.stats.shares)
        sample = self.data.stats.sampled.within(self.fold_ids)
        sample = sample if shares.min() >= 1 else sample.draw_by_class(shares)
        if not np.ptp(shares):
            return sample
        variances = self.counts * (1 - self.counts / self.n_rows) ** 2 + 1e-9
        factors = 1 / shares / np.average(1 / shares, weights=variances)
        weights = weighted(factors[sample.y], sample.batch.weights)
        return replace(sample, batch=replace(sample.batch, weights=weights))

    def splits(self) -> list[tuple["Subset", "Subset"]]:
        """Return the (train, test) pairs. The list is empty if there are too few rows."""
        splits = self.data.splitter.splits(self.fold_ids)
        if self.n_rows < FEW_ROWS and self.counts.max() < min(len(splits), FEW_ROWS // 4):
            return []
        pairs = [(Subset(self.data, train), Subset(self.data, test)) for train, test in splits]
        least = MIN_TRAINING_SHARE * self.n_rows
        return [
            (train, test)
            for train, test in pairs
            if np.count_nonzero(train.counts) > 1 and train.n_rows >= least and test.n_rows
        ]


def reusable_moments(subset: Subset, encoder: Encoder, kind: Scatter) -> Moments | None:
    """Return the subset's moments under `encoder`, or None if they need a separate pass."""
    data, layout = subset.data, encoder.layout
    imputes = any(f.used and f.missing and f.type != "categorical" for f in data.schema.features)
    cells = data.stats.counts.size * layout.n_terms * (1 if kind == "diagonal" else layout.n_terms)
    if imputes or layout.expand or layout.selected or layout.rare or not subset.counts.all():
        return None
    if known := subset.summary.encoded_moments(encoder, kind):
        return known
    if subset.is_whole or cells > MAX_MOMENT_CELLS:
        return None
    if (key := (layout.encoding, kind)) not in data.fold_moments:
        data.fold_moments[key] = _compute_fold_moments(data, data.whole.encoder(layout), kind)
    overall, per_fold = data.fold_moments[key]
    ratios = encoder.gains / (overall.gains + (overall.gains == 0))
    shifts = (overall.centres - encoder.centres) * encoder.gains
    return reduce(add, (per_fold[fold_id] for fold_id in subset.fold_ids)).transform(ratios, shifts)


def _compute_fold_moments(
    data: TrainingData, encoder: Encoder, kind: Scatter
) -> tuple[Encoder, list[Moments]]:
    chunks = data.whole.chunks(encoder.layout.n_terms // 4 + 1)
    compute = partial(_compute_chunk_moments, encoder, data.stats.counts.shape, kind)
    return encoder, chunks.map_reduce(compute, _merge_by_fold)


def _compute_chunk_moments(
    encoder: Encoder, shape: tuple[int, int], kind: Scatter, chunk: Examples
) -> list[Moments]:
    folds = (chunk.within((fold_id,)) for fold_id in range(shape[0]))
    return [
        Moments.of(encoder.encode(rows.batch), rows.y, shape[1], kind, rows.batch.weights)
        for rows in folds
    ]


def _compute_class_stats(
    schema: Schema, shape: tuple[int, int], chunk: Examples
) -> list[ClassStats]:
    folds = (chunk.within((fold_id,)) for fold_id in range(shape[0]))
    return [ClassStats.of(schema, shape[1], rows.batch, rows.y) for rows in folds]


def _merge_by_fold(first: list[Stats], second: list[Stats]) -> list[Stats]:
    return list(map(add, first, second))
