"""Numbers, dates and vector components, as terms of their own. A missing value takes the mean."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Floats, Ints, any_true
from app.pipeline.layout import TermLayout
from app.pipeline.steps import Names, StepBuilder, component_names, input_name
from app.pipeline.terms.base import Expansion, Rows, Term, TermGroup

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder


class _Imputed(TermGroup):
    def __init__(self, layout: TermLayout, means: Floats, positions: Ints, inputs: Names) -> None:
        self._positions, self.inputs = positions, inputs
        self._means, self._keeps_missing = means[None, positions], layout.encoding.keeps_missing

    def positions(self, encoder: "Encoder") -> Ints:
        return self._positions

    def _impute(self, cells: Floats) -> Floats:
        if self._keeps_missing or not any_true(missing := np.isnan(cells)):
            return cells
        return np.where(missing, self._means, cells)

    def describe(self, encoder: "Encoder", build: StepBuilder) -> Names:
        if self._keeps_missing or encoder.layout.imputes_inputs:
            return self.inputs
        return build.apply("known", "coalesce", self.inputs, self._means[0])


class Numbers(_Imputed):
    def __init__(self, layout: TermLayout, means: Floats) -> None:
        features = layout.number_features
        super().__init__(layout, means, layout.number_terms, list(map(input_name, features)))
        self._features = None if len(features) == len(layout.schema.features) else features
        is_complete = [not layout.schema.features[at].missing for at in features]
        self._averaged = np.array(is_complete, bool) & layout.rules.averages_missing

    def terms(self, encoder: "Encoder") -> list[Term]:
        names, features = encoder.layout.schema.names, encoder.layout.number_features.tolist()
        return [Term(names[at], (at,), TermKind.NUMBER) for at in features]

    def _cells(self, rows: Rows) -> Floats:
        return rows.values if self._features is None else rows.values.take(self._features, 1)

    def encode(self, rows: Rows) -> Floats:
        return self._impute(self._cells(rows))

    def scaled(self, rows: Rows) -> Floats:
        """Return the numbers from which polynomials and splines are made.

        The curve at the mean is not the mean of the curve. So a missing value that training never
        met stays a missing value here, and each term that needs the number takes its own mean.
        """
        cells, encoder = self._cells(rows), rows.encoder
        numbers = np.where(self._averaged, cells, self._impute(cells))
        return (numbers - encoder.centres[self._positions]) * encoder.gains[self._positions]

    def describe_scaled(self, encoder: "Encoder", build: StepBuilder) -> Names:
        imputed = build.shared(self.describe, encoder)
        numbers = np.where(self._averaged, self.inputs, imputed).tolist()
        centres, gains = encoder.centres[self._positions], encoder.gains[self._positions]
        return build.apply("scaled", "standardise", numbers, centres, gains)


class Vectors(_Imputed):
    def __init__(self, layout: TermLayout, means: Floats) -> None:
        sizes = {each.feature: each.terms.stop - each.terms.start for each in layout.vectors}
        inputs = [name for at, size in sizes.items() for name in component_names(at, size)]
        super().__init__(layout, means, np.r_[tuple(v.terms for v in layout.vectors)], inputs)
        self._sizes = sizes

    def terms(self, encoder: "Encoder") -> list[Term]:
        names = encoder.layout.schema.names
        return [
            Term(f"{names[at]}[{i}]", (at,), TermKind.NUMBER)
            for at, size in self._sizes.items()
            for i in range(size)
        ]

    def encode(self, rows: Rows) -> Floats:
        assert rows.batch.vectors is not None
        return self._impute(rows.batch.vectors)


class NumberExpansion(Expansion):
    """Terms that are a formula of the scaled numbers."""

    @abstractmethod
    def expand(self, numbers: Floats) -> Floats:
        """Return rows by terms. A term that needs a missing number is NaN."""

    @abstractmethod
    def describe_expansion(self, build: StepBuilder, numbers: Names) -> Names:
        """Add the steps of `expand`."""

    def encode(self, rows: Rows) -> Floats:
        encoder = rows.encoder
        terms = self.expand(encoder.numbers.scaled(rows))
        if encoder.layout.encoding.keeps_missing or not any_true(missing := np.isnan(terms)):
            return terms
        return np.where(missing, encoder.means[self.positions(encoder)], terms)

    def describe(self, encoder: "Encoder", build: StepBuilder) -> Names:
        terms = self.describe_expansion(build, encoder.numbers.describe_scaled(encoder, build))
        if encoder.layout.encoding.keeps_missing:
            return terms
        return build.apply("known", "coalesce", terms, encoder.means[self.positions(encoder)])
