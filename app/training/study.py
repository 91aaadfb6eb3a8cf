"""The training data of one job, and the subsets that it is split into."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from app.classifiers.arrays import Ints, picked
from app.classifiers.moments import Moments
from app.partitions import Partitions, Tick
from app.pipeline.encoder import Encoder
from app.pipeline.layout import Layout
from app.pipeline.preprocess import Preprocess
from app.pipeline.schema import Schema
from app.pipeline.summary import Summary
from app.training.examples import Examples
from app.training.splits import Scheme, Slots
from app.values import Label

FEW_ROWS = 20
RUN_CELLS = 1 << 18
MAX_RUN_CELLS = 1 << 22


@dataclass(frozen=True)
class Survey:
    """Class counts, feature summaries and a random sample, all gathered in one pass."""

    counts: Ints
    """Row counts, fold ids by classes."""
    summaries: Sequence[Summary]
    """One summary for each fold id."""
    some: Examples
    """A random sample of the rows."""

    @classmethod
    @np.errstate(all="ignore")  # a later check names any feature that overflows
    def of(cls, schema: Schema, shape: tuple[int, int], share: float, rows: Examples) -> "Survey":
        levels = {
            position: len(schema.levels(feature))
            for position, feature in enumerate(schema.features)
            if feature.used and feature.type == "categorical"
        }
        counts = np.bincount(rows.slots * shape[1] + rows.y, minlength=shape[0] * shape[1])
        folds = (picked(rows.batch.values, rows.slots == fold_id) for fold_id in range(shape[0]))
        summaries = [Summary.of(values, levels) for values in folds]
        return cls(counts.reshape(shape), summaries, rows.drawn(share))

    @np.errstate(all="ignore")
    def __add__(self, other: "Survey") -> "Survey":
        summaries = list(map(add, self.summaries, other.summaries))
        return Survey(self.counts + other.counts, summaries, self.some + other.some)

    @np.errstate(all="ignore")
    def summary(self, slots: Slots) -> Summary:
        return reduce(add, (self.summaries[slot] for slot in slots))


@dataclass(frozen=True)
class Study:
    classes: Sequence[Label]
    schema: Schema
    preprocess: Preprocess
    scheme: Scheme
    independent: bool
    """True if rows are neither grouped nor ordered, so that leave-one-out is valid."""
    examples: Partitions[Examples]
    survey: Survey
    slot_moments: dict[Hashable, tuple[Encoder, list[Moments]]] = field(default_factory=dict)

    @property
    def whole(self) -> "Part":
        return Part(self, self.scheme.slots)

    def sampled(self) -> "Study":
        """Return the same training data, reduced to its in-memory sample."""
        some = self.survey.some
        survey = Survey.of(self.schema, self.survey.counts.shape, 1, some)
        return replace(self, examples=Partitions.of([some]), survey=survey, slot_moments={})

    def watched(self, tick: Tick) -> "Study":
        """Return a copy that calls `tick` after each partition."""
        return replace(self, examples=replace(self.examples, tick=tick))


@dataclass(frozen=True)
class Part:
    """The subset of the training rows that have one of the given fold ids."""

    study: Study
    slots: Slots

    @cached_property
    def counts(self) -> Ints:
        return np.asarray(self.study.survey.counts[list(self.slots)].sum(axis=0))

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def is_whole(self) -> bool:
        return self.slots == self.study.scheme.slots

    def encoder(self, layout: Layout) -> Encoder:
        """Fit the preprocessing on this subset only."""
        summary = self.study.survey.summary(self.slots)
        return Encoder.fit(layout, self.study.preprocess, summary, lambda: self.some().batch)

    @property
    def examples(self) -> Partitions[Examples]:
        if self.is_whole:
            return self.study.examples
        return self.study.examples.map(partial(Examples.within, slots=self.slots))

    def runs(self, width: int) -> Partitions[Examples]:
        """Split the rows into chunks that fit the CPU cache at `width` values per row. With many
        classes the chunks are larger, so that each class has enough rows in a chunk."""
        min_rows = min(max(2_048, 64 * len(self.counts)), MAX_RUN_CELLS // width)
        return self.examples.flat_map(
            partial(Examples.runs, most=max(RUN_CELLS // width, min_rows))
        )

    def some(self, most: int | None = None) -> Examples:
        """Return all rows of a small subset, or a random sample of a large one."""
        sample = self.study.survey.some.within(self.slots)
        return sample if most is None or len(sample) <= most else sample.drawn(most / self.n_rows)

    def splits(self) -> list[tuple["Part", "Part"]]:
        """Return the (train, test) pairs. The list is empty if there are too few rows."""
        splits = self.study.scheme.splits(self.slots)
        if self.n_rows < FEW_ROWS and self.counts.max() < min(len(splits), FEW_ROWS // 4):
            return []
        pairs = [(Part(self.study, train), Part(self.study, test)) for train, test in splits]
        return [(a, b) for a, b in pairs if np.count_nonzero(a.counts) > 1 and b.n_rows]
