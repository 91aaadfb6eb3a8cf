"""Map a schema's features to the columns (terms) of the design matrix.

Numbers and categories come first, in feature order, then derived terms, then words.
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


class Category(NamedTuple):
    feature: int
    terms: slice
    levels: list[str]
    has_missing: bool
    """Whether the last level stands for a missing value."""


@dataclass(frozen=True)
class TermLayout:
    schema: Schema
    encoding: Encoding
    expand: Expand | None

    @cached_property
    def _base_terms(self) -> tuple[Ints, Ints, list[Category], int]:
        """The numeric features' indices, their terms' indices, the categories, and the term
        count."""
        numbers, categories, term = [], [], 0
        for position, feature in enumerate(self.schema.features):
            if feature.used and feature.type == "categorical":
                categories.append(self._build_category(position, feature, term))
                term = categories[-1].terms.stop
            elif feature.used and feature.type != "text":
                numbers.append((position, term))
                term += 1
        sources, targets = np.array(numbers, np.int64).reshape(-1, 2).T
        return sources, targets, categories, term

    def _build_category(self, position: int, feature: Feature, first: int) -> Category:
        has_missing = feature.missing > 0 and not self.encoding.keeps_missing
        levels = self.schema.levels(feature) + ["(missing)"] * has_missing
        width = 1 if self.encoding.categories == "codes" else len(levels)
        return Category(position, slice(first, first + width), levels, has_missing)

    @property
    def number_features(self) -> Ints:
        return self._base_terms[0]

    @property
    def number_terms(self) -> Ints:
        return self._base_terms[1]

    @property
    def categories(self) -> list[Category]:
        return self._base_terms[2]

    @cached_property
    def derived(self) -> slice:
        first = self._base_terms[3]
        return slice(first, first + expansion.derived_count(self.expand, len(self.number_terms)))

    @cached_property
    def factors(self) -> list[tuple[int, ...]]:
        return expansion.factors(self.expand, len(self.number_terms))

    @cached_property
    def n_terms(self) -> int:
        """The number of terms, computed without listing them."""
        return int(self.derived.stop + sum(map(len, self.schema.vocabularies.values())))

    @cached_property
    def owners(self) -> Ints:
        """The index of each term's feature. A product term belongs to its first factor."""
        owners = np.empty(self.derived.stop, np.int64)
        owners[self.number_terms] = self.number_features
        for category in self.categories:
            owners[category.terms] = category.feature
        owners[self.derived] = self.number_features[[made_of[0] for made_of in self.factors]]
        texts = [self.schema.names.index(name) for name in self.schema.vocabularies]
        sizes = [len(vocabulary) for vocabulary in self.schema.vocabularies.values()]
        return np.append(owners, np.repeat(np.array(texts, np.int64), sizes))

    @cached_property
    def terms(self) -> Terms:
        features = [self.schema.names[owner] for owner in self.owners]
        names, kinds, levels = features.copy(), np.full(self.n_terms, TermKind.NUMBER), {}
        for position, terms, level_names, _ in self.categories:
            if self.encoding.categories == "codes":
                kinds[terms], levels[terms.start] = TermKind.CODE, level_names
            else:
                kinds[terms], kinds[terms.start] = TermKind.LEVEL, TermKind.BASELINE
                names[terms] = [f"{self.schema.names[position]}={level}" for level in level_names]
        numbers = [names[term] for term in self.number_terms]
        names[self.derived] = expansion.derived_names(self.expand, numbers)
        names[self.derived.stop :] = [
            f"{name}:{word}" for name, words in self.schema.vocabularies.items() for word in words
        ]
        kinds[self.derived], kinds[self.derived.stop :] = TermKind.DERIVED, TermKind.WORD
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
