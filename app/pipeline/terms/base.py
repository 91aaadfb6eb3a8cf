"""The interface of a kind of term, and what a linear model does with it by default.

A `TermGroup` computes some columns of the design matrix. Given a linear model's weights for those
columns it becomes a `ScorePart`: a summand of the scores, which can also be split among the
features and written as the steps of an export.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Floats, Ints, Matrix
from app.pipeline.batch import Batch
from app.pipeline.layout import TermLayout
from app.pipeline.steps import Names, StepBuilder

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder

T = TypeVar("T")
Shares = Iterator[tuple[int, Names]]
"""Features' positions, each with a summand of its contribution that has a name for each class."""


class Term(NamedTuple):
    name: str
    features: tuple[int, ...]
    """The positions of the features that it is made of. They share its contribution equally."""
    kind: TermKind


class Rows:
    """A batch that is being encoded or scored. Terms read its `values`, in which a special value
    has become the median. Its `cells` still have the code."""

    __slots__ = "_shared", "batch", "cells", "encoder", "values"

    def __init__(self, encoder: "Encoder", batch: Batch) -> None:
        self.encoder, self.batch = encoder, batch
        self.cells = self.values = batch.values
        if encoder.layout.substitutes:
            self.cells, self.values = encoder.layout.substitute(batch.values)
        self._shared: dict[Callable[[Rows], Any], Any] = {} if batch.memo is None else batch.memo

    @classmethod
    def as_given(cls, encoder: "Encoder", values: Floats, vectors: Floats | None = None) -> "Rows":
        """Return rows in which no value is substituted, for making a table of effects."""
        rows = cls(encoder, Batch(values, vectors=vectors))
        rows.cells = rows.values = values
        return rows

    def shared(self, compute: Callable[["Rows"], T]) -> T:
        """Return `compute(self)`, which runs once however many kinds of term need it. The
        caller must not change the result."""
        if (found := self._shared.get(compute)) is None:
            found = self._shared[compute] = compute(self)
        return found


class ScorePart(ABC):
    """What one group of terms adds to each class's score."""

    base: Floats | float = 0
    """The share of each class's score that `explain` gives to no feature."""

    @abstractmethod
    def scores(self, rows: Rows) -> Floats:
        """Return the part as rows by classes."""

    @abstractmethod
    def explain(self, rows: Rows, contrast: Floats, by_feature: Floats) -> None:
        """Add each feature's share of (scores − base) · contrast to `by_feature`.

        `contrast` is rows by classes: 1 for the class that is explained, and −1 for its rival.
        """

    @abstractmethod
    def describe(self, build: StepBuilder) -> Iterator[Names]:
        """Yield values that add up to the part. Each has one name for each class."""

    def describe_shares(self, build: StepBuilder) -> Shares:
        """Yield what `explain` adds. A part that no SQL can read does not need this."""
        raise NotImplementedError


class TermGroup(ABC):
    """All of a model's terms of one kind."""

    @abstractmethod
    def positions(self, encoder: "Encoder") -> Ints | slice:
        """Return the columns of the design matrix that the terms take."""

    @abstractmethod
    def terms(self, encoder: "Encoder") -> list[Term]:
        """Name the terms."""

    @abstractmethod
    def encode(self, rows: Rows) -> Matrix:
        """Return rows by terms, neither centred nor scaled. The caller must not change it."""

    def describe(self, encoder: "Encoder", build: StepBuilder) -> Names:
        """Add the steps that compute what `encode` returns, and return the names of the terms.

        A kind whose own `ScorePart` describes it does not need this.
        """
        raise NotImplementedError

    def weigh(self, encoder: "Encoder", slopes: Floats, centres: Floats) -> ScorePart:
        """Return the part (terms − centres) @ slopes. A kind may have a quicker way to it."""
        return WeightedTerms(self, encoder, slopes, centres)


class Expansion(TermGroup):
    """Terms that are derived from the features. They follow the features' own in the matrix.

    One that is fitted is a frozen dataclass of arrays, and is listed in `catalogue.py`.
    """

    name: ClassVar[str]

    @abstractmethod
    def size(self, layout: TermLayout) -> int:
        """Return how many terms it adds."""

    def work(self, layout: TermLayout) -> int:
        """Return about how many values scoring one row computes."""
        return self.size(layout)

    def positions(self, encoder: "Encoder") -> Ints | slice:
        return encoder.blocks[self.name]

    def check(self, encoder: "Encoder") -> None:
        """Raise ValueError if imported arrays have valid shapes but make no sense."""


def add_to_columns(matrix: Floats, columns: Ints, values: Floats) -> None:
    """As `matrix[:, columns] += values`, which for a single row takes several times longer."""
    if len(matrix) == 1:
        matrix[0][columns] += values[0]
    else:
        matrix[:, columns] += values


class FeatureSums:
    """Sums values of terms by feature."""

    def __init__(self, terms: Sequence[Term]) -> None:
        sizes = np.array([len(term.features) for term in terms], np.int64)
        features = np.array([feature for term in terms for feature in term.features], np.int64)
        order = np.argsort(features, kind="stable")
        self._terms = np.arange(len(terms)).repeat(sizes)[order]
        self._shares = 1 / sizes[self._terms]
        self._features, self._starts = np.unique(features[order], return_index=True)
        self._is_one_each = np.array_equal(self._features, features) and len(sizes) == len(features)

    def add(self, by_term: Floats, by_feature: Floats) -> None:
        if not self._is_one_each:
            shares = by_term.take(self._terms, 1) * self._shares
            by_term = np.add.reduceat(shares, self._starts, axis=1)
        add_to_columns(by_feature, self._features, by_term)

    def __iter__(self) -> Iterator[tuple[int, Ints, Floats]]:
        """Yield each feature with its terms, and its share of each."""
        cuts = self._starts[1:]
        terms, shares = np.split(self._terms, cuts), np.split(self._shares, cuts)
        return zip(self._features.tolist(), terms, shares, strict=True)

    def describe(self, build: StepBuilder, by_class: Sequence[Names]) -> Shares:
        """Sum the values that are named by class and then by term."""
        for feature, terms, shares in self:
            of = [[names[at] for at in terms] for names in by_class]
            yield feature, [build.linear("share", each, shares[:, None])[0] for each in of]


class WeightedTerms(ScorePart):
    def __init__(
        self, group: TermGroup, encoder: "Encoder", slopes: Floats, centres: Floats
    ) -> None:
        self._group, self._encoder = group, encoder
        self._slopes, self._centres = slopes, centres[None]

    def _centred(self, rows: Rows) -> Floats:
        terms: Floats = self._group.encode(rows) - self._centres
        return terms

    def scores(self, rows: Rows) -> Floats:
        scores: Floats = rows.shared(self._centred).dot(self._slopes)
        return scores

    @cached_property
    def _sums(self) -> FeatureSums:
        return FeatureSums(self._group.terms(self._encoder))

    def explain(self, rows: Rows, contrast: Floats, by_feature: Floats) -> None:
        self._sums.add(rows.shared(self._centred) * contrast.dot(self._slopes.T), by_feature)

    def describe(self, build: StepBuilder) -> Iterator[Names]:
        names = build.shared(self._group.describe, self._encoder)
        yield build.linear("points", names, self._slopes, centres=self._centres[0])

    def describe_shares(self, build: StepBuilder) -> Shares:
        names = build.shared(self._group.describe, self._encoder)
        for feature, terms, shares in self._sums:
            of, slopes = [names[at] for at in terms], self._slopes[terms] * shares[:, None]
            yield feature, build.linear("share", of, slopes, centres=self._centres[0, terms])


def number_repeats(names: Sequence[str]) -> list[str]:
    """Append 1, 2, 3 and so on to the repeats of each name."""
    counts: dict[str, int] = {}
    numbered = []
    for name in names:
        counts[name] = counts.get(name, 0) + 1
        numbered.append(f"{name}{counts[name]}")
    return numbered
