"""Categories, as one indicator for each level, or as one code.

Any function of a category's terms is a table with a row for each slot: a missing value, an unseen
level, and then the levels. So a model scores a category by one lookup, and exports that table.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Floats, Ints, Matrix, any_true
from app.pipeline.batch import UNSEEN
from app.pipeline.layout import LOWEST_SLOT, Category, TermLayout
from app.pipeline.steps import Names, StepBuilder, input_name
from app.pipeline.terms.base import Rows, ScorePart, Shares, Term, TermGroup, add_to_columns

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder

AVERAGE = -2
"""In place of a level: the slot's indicators are the training frequencies. For `UNSEEN` they are
all 0."""


class Slots:
    """Finds each row's slot of several categories, in their tables laid end to end."""

    def __init__(self, features: Sequence[int], tables: Sequence[Floats | Ints]) -> None:
        self.features = np.array(features, np.int64)
        self._starts = np.cumsum([[0.0, *map(len, tables[:-1])]], axis=1) - LOWEST_SLOT

    def __call__(self, rows: Rows) -> Ints:
        """Return rows by categories. `fmax` sends a missing value to the lowest slot."""
        slots = np.fmax(rows.values.take(self.features, 1), float(LOWEST_SLOT)) + self._starts
        found: Ints = slots.astype(np.intp)
        return found


def describe_lookup(
    build: StepBuilder, name: str, feature: int, table: Floats, code: str | None = None
) -> Names:
    """An export numbers the levels first, then a missing value, and then an unseen level."""
    return build.lookup(name, code or input_name(feature), np.roll(table, LOWEST_SLOT, axis=0))


class Lookups(ScorePart):
    """For each of some categories, a table of slots by classes."""

    def __init__(self, features: Sequence[int], tables: Sequence[Floats]) -> None:
        self._slots, self._entries = Slots(features, tables), np.concatenate(tables)
        ends = np.cumsum(list(map(len, tables)))
        self.tables = dict(zip(features, np.split(self._entries, ends[:-1]), strict=True))
        self._ones = np.ones(len(tables))

    def _look_up(self, rows: Rows) -> Floats:
        return self._entries.take(self._slots(rows), 0)

    def scores(self, rows: Rows) -> Floats:
        return self._ones @ rows.shared(self._look_up)

    def explain(self, rows: Rows, contrast: Floats, by_feature: Floats) -> None:
        effects = rows.shared(self._look_up) @ contrast[:, :, None]
        add_to_columns(by_feature, self._slots.features, effects[:, :, 0])

    def describe(self, build: StepBuilder) -> Iterator[Names]:
        return (describe_lookup(build, "points", *entry) for entry in self.tables.items())

    def describe_shares(self, build: StepBuilder) -> Shares:
        return zip(self.tables, self.describe(build), strict=True)


class Indicators(TermGroup):
    """A level that none of the fitted rows had counts as unseen.

    An unseen level of a small category is the average of the others. One of a large category sets
    no indicator, which is where the ridge penalty puts a level without rows.
    """

    def __init__(self, layout: TermLayout, means: Floats, categories: Sequence[Category]) -> None:
        self.categories, self._n_base_terms = categories, layout.n_base_terms
        self._positions: Ints = np.r_[tuple(each.terms for each in categories)]
        self._shares = means[self._positions]
        self._levels = [self._assign_levels(each, means[each.terms]) for each in categories]
        self._slots = Slots([each.feature for each in categories], self._levels)
        sizes = [len(each.levels) for each in categories]
        self._starts = np.cumsum([0, *sizes])
        self._owners = np.arange(len(categories)).repeat(sizes)

    def _is_large(self, category: Category) -> bool:
        return bool(category.terms.start >= self._n_base_terms)

    def _assign_levels(self, category: Category, shares: Floats) -> Ints:
        levels = category.slots
        if self._is_large(category):
            return np.append(AVERAGE if levels[0] == UNSEEN else levels[0], levels[1:])
        return np.where((levels == UNSEEN) | (shares[levels] == 0), AVERAGE, levels)

    @cached_property
    def _columns(self) -> Ints:
        """For the slots of all categories, the indicator that is set, or `UNSEEN` or `AVERAGE`."""
        pairs = zip(self._levels, self._starts, strict=False)
        return np.concatenate([np.where(at < 0, at, at + start) for at, start in pairs])

    def positions(self, encoder: "Encoder") -> Ints:
        return self._positions

    def terms(self, encoder: "Encoder") -> list[Term]:
        terms = []
        for category in self.categories:
            name, features = encoder.layout.schema.names[category.feature], (category.feature,)
            kind = TermKind.SPARSE_LEVEL if self._is_large(category) else TermKind.LEVEL
            own = [Term(f"{name}={level}", features, kind) for level in category.levels]
            terms += (
                [own[0]._replace(kind=TermKind.BASELINE)] if kind == TermKind.LEVEL else own[:1]
            )
            terms += own[1:]
        return terms

    def encode(self, rows: Rows) -> Floats:
        columns = self._columns.take(self._slots(rows))
        # The two spare columns at the end take the negative entries.
        x = np.zeros((len(columns), len(self._shares) + 2), order="F")
        x[np.arange(len(columns))[:, None], columns] = 1
        if any_true(averaged := columns == AVERAGE):
            return np.asarray(x[:, :-2] + averaged.take(self._owners, 1) * self._shares)
        return x[:, :-2]

    def encode_sparse(self, rows: Rows) -> Matrix:
        """Return what `encode` does, as a CSR array."""
        from scipy import sparse

        columns = self._columns.take(self._slots(rows)).astype(np.int32)
        starts = np.append(0, (columns >= 0).sum(axis=1).cumsum()).astype(np.int32)
        shape = len(columns), len(self._shares)
        x = sparse.csr_array((np.ones(starts[-1]), columns[columns >= 0], starts), shape)
        if (averaged := columns == AVERAGE).any():
            shares = sparse.csr_array((self._shares, np.arange(shape[1]), self._starts))
            return x + sparse.csr_array(averaged) @ shares
        return x

    def by_slot(self, index: int, unknown: float | None = None) -> Floats:
        """Return one small category's indicators for each slot. Where the level is not known they
        are `unknown`, or else the training frequencies."""
        levels, shares = self._levels[index][:, None], self._shares[self._owners == index]
        return np.where(levels < 0, unknown or shares, levels == np.arange(len(shares)))

    def weigh(self, encoder: "Encoder", slopes: Floats, centres: Floats) -> Lookups:
        tables = []
        for levels, (start, stop) in zip(self._levels, pairwise(self._starts), strict=True):
            own = slopes[start:stop]
            entries = np.vstack([own, self._shares[start:stop] @ own, np.zeros(own.shape[1])])
            tables.append(entries[levels] - centres[start:stop] @ own)
        return Lookups([each.feature for each in self.categories], tables)


class Codes(TermGroup):
    """One term for each category: the index of its level, or `UNSEEN`."""

    def __init__(self, layout: TermLayout) -> None:
        self.categories = layout.categories
        self.tables = [each.slots.astype(float) for each in self.categories]
        for table in self.tables if layout.encoding.keeps_missing else ():
            table[0] = np.nan
        self._slots = Slots([each.feature for each in self.categories], self.tables)
        self._codes = np.concatenate(self.tables)

    def positions(self, encoder: "Encoder") -> Ints:
        return np.array([each.terms.start for each in self.categories])

    def terms(self, encoder: "Encoder") -> list[Term]:
        names = encoder.layout.schema.names
        return [Term(names[c.feature], (c.feature,), TermKind.CODE) for c in self.categories]

    def encode(self, rows: Rows) -> Floats:
        return self._codes.take(self._slots(rows))
