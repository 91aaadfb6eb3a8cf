"""The count of each word of each text, as sparse terms that are neither centred nor scaled."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Floats, Matrix
from app.pipeline.layout import TermLayout
from app.pipeline.steps import Names, StepBuilder, component_names
from app.pipeline.terms.base import Rows, ScorePart, Term, TermGroup

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder


class Words(TermGroup):
    def __init__(self, layout: TermLayout) -> None:
        schema = layout.schema
        self.vocabularies = {schema.names.index(name): v for name, v in schema.vocabularies.items()}

    def positions(self, encoder: "Encoder") -> slice:
        return slice(encoder.layout.first_word, encoder.layout.n_terms)

    def terms(self, encoder: "Encoder") -> list[Term]:
        names = encoder.layout.schema.names
        texts = self.vocabularies.items()
        return list(_name_words(*((at, names[at], tuple(words)) for at, words in texts)))

    def encode(self, rows: Rows) -> Matrix:
        return rows.batch.words

    def describe(self, encoder: "Encoder", build: StepBuilder) -> Names:
        texts = self.vocabularies.items()
        return [name for at, words in texts for name in component_names(at, len(words))]

    def weigh(self, encoder: "Encoder", slopes: Floats, centres: Floats) -> ScorePart:
        return _WeightedWords(self, encoder, np.ascontiguousarray(slopes))


@lru_cache(1)
def _name_words(*texts: tuple[int, str, tuple[str, ...]]) -> list[Term]:
    """Every fold has an encoder of its own, and the same thousands of words."""
    kind = TermKind.WORD
    return [Term(f"{name}:{word}", (at,), kind) for at, name, words in texts for word in words]


class _WeightedWords(ScorePart):
    def __init__(self, words: Words, encoder: "Encoder", slopes: Floats) -> None:
        self._words, self._encoder, self._slopes = words, encoder, slopes
        sizes = list(map(len, words.vocabularies.values()))
        self._owners = np.repeat(list(words.vocabularies), sizes)

    def scores(self, rows: Rows) -> Floats:
        return np.asarray(self._words.encode(rows) @ self._slopes)

    def explain(self, rows: Rows, contrast: Floats, by_feature: Floats) -> None:
        counts = self._words.encode(rows)
        at, words = np.arange(len(contrast)).repeat(np.diff(counts.indptr)), counts.indices
        parts = counts.data * np.vecdot(self._slopes[words], contrast[at])
        np.add.at(by_feature, (at, self._owners[words]), parts)

    def describe(self, build: StepBuilder) -> Iterator[Names]:
        yield build.linear("points", self._words.describe(self._encoder, build), self._slopes)
