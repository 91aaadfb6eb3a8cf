"""Map a schema's features to the columns (terms) of the design matrix.

Numbers, categories and vectors come first, in feature order, and then derived terms and those of
special values. The sparse terms come last: the levels of very large categories, and then words.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from math import comb
from typing import NamedTuple

import numpy as np

from app.classifiers.design import Encoding
from app.compute.arrays import Floats, Ints
from app.core.values import Value
from app.pipeline.batch import UNSEEN
from app.pipeline.preprocess import Expand
from app.pipeline.schema import CalendarPart, Feature, Schema

MAX_DENSE_LEVELS = 200
MIN_SPLIT_LEVELS = 100
SPARSE_COST = 6
"""About how many dense values can be multiplied in the time of one sparse one."""
TYPICAL_PAIR_TERMS = 20

LOWEST_SLOT = UNSEEN - 1
"""A category's slots are a missing value, an unseen level, and then its levels."""


class EncodingRules(Value):
    """How a version treats values that it has not seen. Those of 0.1.0 and 0.2.0 do neither."""

    pools_unseen: bool = True
    """Whether an unseen level counts as one of the pooled ones, if its category has those."""
    averages_missing: bool = True
    """Whether a missing value that training never met gives polynomials and splines their means."""


class Category(NamedTuple):
    feature: int
    terms: slice
    levels: list[str]
    has_missing: bool
    """Whether the last level stands for a missing value."""
    slots: Ints
    """For each slot, the index of its level, or `UNSEEN` if it has none."""

    @property
    def first_codes(self) -> Floats:
        """For each level but the missing one, the code of a cell that has it."""
        codes = np.zeros(len(self.levels) - self.has_missing)
        codes[self.slots[:1:-1]] = np.arange(len(self.slots) - 2)[::-1]
        return codes


class Vector(NamedTuple):
    feature: int
    terms: slice
    columns: slice
    """In a batch's `vectors`."""


class _BaseTerms(NamedTuple):
    number_features: Ints
    number_terms: Ints
    categories: list[Category]
    vectors: list[Vector]
    size: int


@dataclass(frozen=True)
class TermLayout:
    schema: Schema
    encoding: Encoding
    expand: Expand | None
    selected: tuple[int, ...] | None = None
    """The positions of the numbers and categories that `select` kept. None keeps all."""
    rules: EncodingRules = field(default_factory=EncodingRules)
    n_derived: int | None = None
    """How many terms the expansion has, once it is fitted. Until then, `derived` is an estimate."""
    rare: Mapping[int, Ints] = field(default_factory=dict)
    """By feature, further levels to pool. A fold has fewer rows of each than the whole table."""
    groups: Mapping[int, list[int]] = field(default_factory=dict)
    """Under `bins`, by feature, the bin of each level."""
    worst: Mapping[int, float | None] = field(default_factory=dict)
    """By feature, the value that the policy `worst` stands for. None is a missing value."""

    @cached_property
    def _kept(self) -> list[tuple[int, Feature]]:
        """The features that have terms, with their positions."""
        selected = None if self.selected is None else set(self.selected)
        return [
            (position, feature)
            for position, feature in enumerate(self.schema.features)
            if feature.is_predictor
            and (selected is None or position in selected or feature.type in ("text", "vector"))
        ]

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for _, feature in self._kept]

    def _is_sparse(self, feature: Feature) -> bool:
        is_binned = bool((self.expand and self.expand.bins) or self.groups)
        return (
            not is_binned
            and self.encoding.sparse_levels
            and len(feature.categories or ()) > MAX_DENSE_LEVELS
        )

    @cached_property
    def _base_terms(self) -> _BaseTerms:
        numbers, categories, vectors, term = [], [], [], 0
        for position, feature in self._kept:
            if feature.type == "categorical" and not self._is_sparse(feature):
                categories.append(self._build_category(position, feature, term))
                term = categories[-1].terms.stop
            elif feature.length:
                terms = slice(term, term := term + feature.length)
                vectors.append(Vector(position, terms, self.schema.vector_columns[position]))
            elif feature.type in ("numeric", "date") and feature.trend:
                numbers.append((position, term))
                term += 1
        sources, targets = np.array(numbers, np.int64).reshape(-1, 2).T
        return _BaseTerms(sources, targets, categories, vectors, term)

    def _build_category(self, position: int, feature: Feature, first: int) -> Category:
        has_missing = feature.missing > 0 and not self.encoding.keeps_missing
        levels = self.schema.levels(feature)
        indices = np.array(self.groups.get(position, range(len(levels))))
        if position in self.groups:
            levels = [" | ".join(compress(levels, indices == k)) for k in range(indices.max() + 1)]
        levels = levels + ["(missing)"] * has_missing
        width = 1 if self.encoding.categories == "codes" else len(levels)
        slots = np.r_[len(levels) - 1 if has_missing else UNSEEN, UNSEEN, indices]
        if feature.name in self.schema.pooled and self.rules.pools_unseen:
            pooled = np.append(UNSEEN, self.rare.get(position, ())).astype(np.int64)
            slots[pooled - LOWEST_SLOT] = slots[-1]
        return Category(position, slice(first, first + width), levels, has_missing, slots)

    @property
    def number_features(self) -> Ints:
        return self._base_terms.number_features

    @property
    def number_terms(self) -> Ints:
        return self._base_terms.number_terms

    @property
    def categories(self) -> list[Category]:
        return self._base_terms.categories

    @property
    def vectors(self) -> list[Vector]:
        return self._base_terms.vectors

    @cached_property
    def sparse_categories(self) -> list[Category]:
        """The large ones, whose indicators are not scaled."""
        categories, term = [], self.special_terms.stop
        for position, feature in self._kept:
            if self._is_sparse(feature):
                categories.append(self._build_category(position, feature, term))
                term = categories[-1].terms.stop
        return categories

    @property
    def has_words(self) -> bool:
        return self.n_terms > self.first_word

    @property
    def first_word(self) -> int:
        last = self.sparse_categories[-1].terms if self.sparse_categories else self.special_terms
        return int(last.stop)

    @property
    def n_base_terms(self) -> int:
        return self._base_terms.size

    @cached_property
    def derived(self) -> slice:
        size = self._estimate_derived() if self.n_derived is None else self.n_derived
        return slice(self.n_base_terms, self.n_base_terms + size)

    @cached_property
    def special_values(self) -> list[tuple[int, float]]:
        return [each for each in self.schema.special_values if each[0] in self.number_features]

    @property
    def special_terms(self) -> slice:
        return slice(self.derived.stop, self.derived.stop + len(self.special_values))

    @cached_property
    def substitutes(self) -> bool:
        """Whether any value is scored as another."""
        return bool(self.worst or self.schema.special_values)

    def substitute(self, values: Floats) -> tuple[Floats, Floats]:
        """Return a batch's values under the policy `worst`, and then with medians for codes too."""
        cells, features = values.copy(), self.schema.features
        for at, worst in self.worst.items():
            column, options = values[:, at], features[at].options
            is_missing = np.isnan(column) & (options.missing == "worst")
            is_unseen = (column == UNSEEN) & (options.unseen == "worst")
            cells[is_missing | is_unseen, at] = np.nan if worst is None else worst
        typical = cells.copy()
        for at, code in self.schema.special_values:
            typical[cells[:, at] == code, at] = features[at].example
        return cells, typical

    def _estimate_derived(self) -> int:
        expand, numbers = self.expand, len(self.number_terms)
        if expand is None:
            return 0
        if expand.pieces:
            pairs, landmarks = expand.pairs or 0, expand.kernel or 0
            return (
                numbers * expand.pieces
                + (pairs + len(self.calendar)) * TYPICAL_PAIR_TERMS
                + landmarks
            )
        if expand.splines:
            return numbers * (expand.splines - 2)
        return comb(numbers + (expand.polynomial or 1), numbers) - 1 - numbers

    @cached_property
    def calendar(self) -> list[tuple[int, CalendarPart]]:
        """The position of each date that has such parts, once for each."""
        return [(position, part) for position, each in self._kept for part in each.calendar]

    @cached_property
    def flagged(self) -> Ints:
        """The numbers that had missing values in training, as indices into `number_terms`."""
        return np.flatnonzero([self.schema.features[at].missing for at in self.number_features])

    @property
    def imputes_inputs(self) -> bool:
        """Whether an export can impute as it reads a cell. An expansion must see what is
        missing."""
        return self.expand is None and not self.encoding.keeps_missing

    @cached_property
    def splits_indicators(self) -> bool:
        """Whether the small categories' indicators are so many that a fit gains by their zeros."""
        levels = sum(len(each.levels) for each in self.categories)
        least = max(MIN_SPLIT_LEVELS, SPARSE_COST * len(self.categories))
        return self.encoding.sparse_levels and levels > least

    @cached_property
    def row_width(self) -> int:
        """About how many values an encoded row stores, besides its words."""
        if not self.encoding.sparse:
            return self.n_terms
        width = self.special_terms.stop + 2 * len(self.sparse_categories)
        if self.splits_indicators:
            width -= sum(len(each.levels) - 2 for each in self.categories)
        return int(width)

    @cached_property
    def n_terms(self) -> int:
        """The number of terms, computed without listing them."""
        return self.first_word + sum(map(len, self.schema.vocabularies.values()))

    @cached_property
    def base_owners(self) -> Ints:
        owners = np.empty(self.n_base_terms, np.int64)
        owners[self.number_terms] = self.number_features
        for category in self.categories:
            owners[category.terms] = category.feature
        for vector in self.vectors:
            owners[vector.terms] = vector.feature
        return owners
