"""Pairs: products f_a · f_b of the factors f = clip((u − low)/(high − low), 0, 1) − mean.

Each factor rises along one of the inputs u. An indicator or a flag rises from 0 to 1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Floats, Ints, any_true
from app.pipeline.layout import TermLayout
from app.pipeline.steps import Names, StepBuilder
from app.pipeline.terms.base import Expansion, Rows, Term, number_repeats

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Pairs(Expansion):
    name = "pairs"

    inputs: Annotated[Ints, "factors"]
    lows: Annotated[Floats, "factors"]
    highs: Annotated[Floats, "factors"]
    means: Annotated[Floats, "factors"]
    if_missing: Annotated[Floats, "factors"]
    """A factor's value where its input is unknown: its mean, which is 0."""
    left: Annotated[Ints, "products"]
    right: Annotated[Ints, "products"]

    @cached_property
    def _widths(self) -> Floats:
        return self.highs - self.lows

    def size(self, layout: TermLayout) -> int:
        return len(self.left)

    def owners(self, encoder: "Encoder") -> tuple[Ints, Ints]:
        """Return the positions of the two features of each product."""
        owners = encoder.inputs.owners[self.inputs]
        return owners[self.left], owners[self.right]

    def terms(self, encoder: "Encoder") -> list[Term]:
        layout, owners = encoder.layout, encoder.inputs.owners[self.inputs].tolist()
        factors = [term.name for term in encoder.list_terms(self.inputs)]
        rises = np.flatnonzero(np.isin(self.inputs, layout.number_terms))
        rising = number_repeats([f"{layout.schema.names[owners[at]]}:rise" for at in rises])
        for at, name in zip(rises, rising, strict=True):
            factors[at] = name
        return [
            Term(f"{factors[a]}*{factors[b]}", (owners[a], owners[b]), TermKind.BASIS)
            for a, b in zip(self.left.tolist(), self.right.tolist(), strict=True)
        ]

    def factors(self, inputs: Floats) -> Floats:
        heights = inputs[:, self.inputs] - self.lows
        heights /= self._widths
        np.minimum(np.maximum(heights, 0.0, out=heights), 1.0, out=heights)
        heights -= self.means
        return (
            np.where(missing, self.if_missing, heights)
            if any_true(missing := np.isnan(heights))
            else heights
        )

    def encode(self, rows: Rows) -> Floats:
        factors = self.factors(rows.shared(rows.encoder.inputs))
        return factors[:, self.left] * factors[:, self.right]

    def describe(self, encoder: "Encoder", build: StepBuilder) -> Names:
        inputs = encoder.inputs
        on_grids, factors = self.factors(inputs.on_grids(encoder)), []
        for feature, values in zip(inputs.owners[self.inputs].tolist(), on_grids.T, strict=True):
            factors += inputs.describe(build, "factor", feature, values[:, None])
        sides = ([factors[at] for at in side] for side in (self.left, self.right))
        return build.apply("product", "multiply", *sides)

    def check(self, encoder: "Encoder") -> None:
        sides = np.append(self.left, self.right)
        for used, size in (self.inputs, encoder.inputs.size), (sides, len(self.inputs)):
            if ((used < 0) | (used >= size)).any():
                raise ValueError("a pair refers to a factor that does not exist")
        if (self.lows >= self.highs).any():
            raise ValueError("a factor of a pair does not rise")
