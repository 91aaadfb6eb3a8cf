"""All powers and products of the scaled numbers, up to a degree."""

from collections import Counter
from itertools import combinations_with_replacement, groupby
from typing import TYPE_CHECKING

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Floats
from app.pipeline.layout import TermLayout
from app.pipeline.steps import Names, StepBuilder
from app.pipeline.terms.base import Term
from app.pipeline.terms.numbers import NumberExpansion

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder


class Polynomials(NumberExpansion):
    name = "polynomial"

    def __init__(self, numbers: int, degree: int) -> None:
        self.factors = [
            factors
            for size in range(2, degree + 1)
            for factors in combinations_with_replacement(range(numbers), size)
        ]
        """For each term, the indices of the numbers that it multiplies."""
        self._by_degree = [np.array(list(each)).T for _, each in groupby(self.factors, len)]

    def size(self, layout: TermLayout) -> int:
        return len(self.factors)

    def terms(self, encoder: "Encoder") -> list[Term]:
        names, features = encoder.layout.schema.names, encoder.layout.number_features.tolist()
        terms = []
        for factors in self.factors:
            made_of = tuple(features[number] for number in factors)
            powers = (names[at] + f"^{n}" * (n > 1) for at, n in Counter(made_of).items())
            terms.append(Term("*".join(powers), made_of, TermKind.DERIVED))
        return terms

    def expand(self, numbers: Floats) -> Floats:
        return np.hstack([numbers.T[sides].prod(axis=0).T for sides in self._by_degree])

    def describe_expansion(self, build: StepBuilder, numbers: Names) -> Names:
        return [
            name
            for sides in self._by_degree
            for name in build.apply("product", "multiply", *np.array(numbers)[sides].tolist())
        ]
