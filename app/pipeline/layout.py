"""Map a schema's features to the columns (terms) of the design matrix.

Numbers, categories and vectors come first, in feature order, and then derived terms. The sparse
terms come last: the levels of very large categories, and then words.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.classifiers.arrays import Floats, Ints
from app.classifiers.design import Encoding, TermKind, Terms
from app.pipeline import expansion
from app.pipeline.preprocess import Expand
from app.pipeline.schema import Feature, Schema

MAX_DENSE_LEVELS = 200


class Category(NamedTuple):
    feature: int
    terms: slice
    levels: list[str]
    has_missing: bool
    """Whether the last level stands for a missing value."""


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

    @cached_property
    def _kept(self) -> list[tuple[int, Feature]]:
        """The features that have terms, with their positions."""
        selected = None if self.selected is None else set(self.selected)
        return [
            (position, feature)
            for position, feature in enumerate(self.schema.features)
            if feature.used
            and (selected is None or position in selected or feature.type in ("text", "vector"))
        ]

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for _, feature in self._kept]

    def _is_sparse(self, feature: Feature) -> bool:
        return self.encoding.sparse_levels and len(feature.categories or ()) > MAX_DENSE_LEVELS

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
            elif feature.type in ("numeric", "date"):
                numbers.append((position, term))
                term += 1
        sources, targets = np.array(numbers, np.int64).reshape(-1, 2).T
        return _BaseTerms(sources, targets, categories, vectors, term)

    def _build_category(self, position: int, feature: Feature, first: int) -> Category:
        has_missing = feature.missing > 0 and not self.encoding.keeps_missing
        levels = self.schema.levels(feature) + ["(missing)"] * has_missing
        width = 1 if self.encoding.categories == "codes" else len(levels)
        return Category(position, slice(first, first + width), levels, has_missing)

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
        """Those whose indicators are 0 or 1 as they are. An unseen level sets none of them."""
        categories, term = [], self.derived.stop
        for position, feature in self._kept:
            if self._is_sparse(feature):
                categories.append(self._build_category(position, feature, term))
                term = categories[-1].terms.stop
        return categories

    @property
    def first_word(self) -> int:
        last = self.sparse_categories[-1].terms if self.sparse_categories else self.derived
        return int(last.stop)

    @property
    def n_base_terms(self) -> int:
        return self._base_terms.size

    @cached_property
    def derived(self) -> slice:
        first = self.n_base_terms
        return slice(first, first + expansion.derived_count(self.expand, len(self.number_terms)))

    @cached_property
    def factors(self) -> list[tuple[int, ...]]:
        return expansion.factors(self.expand, len(self.number_terms))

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

    def _derived_owners(self) -> Ints:
        return self.number_features[[made_of[0] for made_of in self.factors]]

    def _derived_names(self, base_names: list[str]) -> list[str]:
        numbers = [base_names[term] for term in self.number_terms]
        return expansion.derived_names(self.expand, numbers)

    @cached_property
    def owners(self) -> Ints:
        """The index of each term's feature. A product term belongs to its first factor."""
        levels = [np.full(len(each.levels), each.feature) for each in self.sparse_categories]
        owners = np.concatenate([self.base_owners, self._derived_owners(), *levels])
        texts = [self.schema.names.index(name) for name in self.schema.vocabularies]
        sizes = [len(vocabulary) for vocabulary in self.schema.vocabularies.values()]
        return np.append(owners, np.repeat(np.array(texts, np.int64), sizes))

    @cached_property
    def terms(self) -> Terms:
        return self._list_terms()

    def _list_terms(self) -> Terms:
        features = [self.schema.names[owner] for owner in self.owners]
        names, kinds, levels = features.copy(), np.full(self.n_terms, TermKind.NUMBER), {}
        for position, terms, level_names, _ in self.categories + self.sparse_categories:
            if self.encoding.categories == "codes":
                kinds[terms], levels[terms.start] = TermKind.CODE, level_names
            else:
                kinds[terms], kinds[terms.start] = TermKind.LEVEL, TermKind.BASELINE
                names[terms] = [f"{self.schema.names[position]}={level}" for level in level_names]
        for position, terms, _ in self.vectors:
            length = terms.stop - terms.start
            names[terms] = [f"{self.schema.names[position]}[{i}]" for i in range(length)]
        names[self.derived] = self._derived_names(names[: self.n_base_terms])
        names[self.first_word :] = [
            f"{name}:{word}" for name, words in self.schema.vocabularies.items() for word in words
        ]
        kinds[self.derived], kinds[self.first_word :] = TermKind.DERIVED, TermKind.WORD
        kinds[self.derived.stop : self.first_word] = TermKind.SPARSE_LEVEL
        products = {
            term: tuple(self.number_terms[list(made_of)].tolist())
            for term, made_of in enumerate(self.factors, self.derived.start)
            if len(made_of) > 1
        }
        return Terms(names, features, kinds, levels, products)

    def by_feature(self, parts: Floats) -> Floats:
        """Sum per-term values by feature. A product term is split equally among its factors."""
        sums, by_term = np.zeros((len(self.schema.features), len(parts))), parts.T.copy()
        for term, factors in self.terms.products.items():
            for factor in factors:
                by_term[factor] += by_term[term] / len(factors)
            by_term[term] = 0
        np.add.at(sums, self.owners, by_term)
        return sums.T
