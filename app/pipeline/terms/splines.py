"""The natural cubic spline basis of each scaled number, without its linear term.

The terms are d_k − d_last for d_k = ((x − ξ_k)₊³ − (x − ξ_end)₊³)/(ξ_end − ξ_k), as in Hastie,
Tibshirani and Friedman, section 5.2.1. Beyond the last knot the cubic and quadratic parts cancel,
so they are not computed. A repeated knot gives a column of zeros.
"""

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


class Splines(NumberExpansion):
    name = "splines"

    def __init__(self, knots: Floats) -> None:
        """`knots` is numbers by knots. Each knot but the last starts a piece d_k."""
        pieces = knots.shape[1] - 1
        self._owners = np.arange(len(knots)).repeat(pieces)
        self._starts, self._ends = knots[:, :-1].ravel(), knots[:, -1]
        self._widths = self._ends[self._owners] - self._starts
        self._gains = 1 / np.where(self._widths > 0, self._widths, 1)
        indices, distinct = np.arange(self._starts.size).reshape(-1, pieces), np.diff(knots) > 0
        last = indices[:, -1] - distinct[:, ::-1].argmax(axis=1)
        self._added = indices[:, :-1].ravel()
        self._subtracted = np.where(distinct, last[:, None], indices)[:, :-1].ravel()
        self._per_number = pieces - 1

    def size(self, layout: TermLayout) -> int:
        return len(self._added)

    def terms(self, encoder: "Encoder") -> list[Term]:
        return [
            Term(f"{encoder.layout.schema.names[at]}:spline{i + 1}", (at,), TermKind.DERIVED)
            for at in encoder.layout.number_features.tolist()
            for i in range(self._per_number)
        ]

    def expand(self, numbers: Floats) -> Floats:
        beyond = (numbers - self._ends).clip(0)[:, self._owners]
        within = (numbers[:, self._owners] - self._starts).clip(0, self._widths)
        pieces = within**3 * self._gains + 3 * beyond * self._widths
        return np.asarray(pieces[:, self._added] - pieces[:, self._subtracted])

    def describe_expansion(self, build: StepBuilder, numbers: Names) -> Names:
        apply = build.apply
        capped = apply("capped", "if_less", self._ends, numbers, self._ends, numbers)
        beyond = apply("beyond", "subtract", numbers, capped)
        capped, beyond = ([each[n] for n in self._owners] for each in (capped, beyond))
        from_knot = apply("from_knot", "subtract", capped, self._starts)
        within = apply("within", "if_less", capped, self._starts, 0, from_knot)
        cubic = apply("cubic", "multiply", within, within, within, self._gains)
        straight = apply("straight", "multiply", beyond, 3 * self._widths)
        pieces = apply("piece", "add", cubic, straight)
        sides = ([pieces[i] for i in side] for side in (self._added, self._subtracted))
        return apply("spline", "subtract", *sides)
