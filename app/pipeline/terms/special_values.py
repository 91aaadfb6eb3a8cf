"""Special values: numbers that are codes, each with an indicator of its own.

Every other term sees the feature's median in place of a code, so the indicator's weight is the
code's effect against a typical value.
"""

from typing import TYPE_CHECKING

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Floats
from app.core.values import as_text
from app.pipeline.schema import Schema
from app.pipeline.steps import Names, StepBuilder, input_name
from app.pipeline.terms.base import Rows, Term, TermGroup

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder


def cell_name(schema: Schema, position: int) -> str:
    """In an export, the name of a feature's value as it is read, with any code still in it."""
    has_codes = schema.features[position].options.special_values
    return f"cell_{position}" if has_codes else input_name(position)


def describe_medians(schema: Schema, build: StepBuilder) -> None:
    """Add the steps that put a feature's median in place of its codes."""
    for position in dict.fromkeys(at for at, _ in schema.special_values):
        feature, value = schema.features[position], [cell_name(schema, position)]
        for code in feature.options.special_values:
            value = build.apply("typical", "if_equal", value, code, feature.median, value)
        build.rename_last(input_name(position))


class SpecialValues(TermGroup):
    def positions(self, encoder: "Encoder") -> slice:
        return encoder.layout.special_terms

    def terms(self, encoder: "Encoder") -> list[Term]:
        names = encoder.layout.schema.names
        return [
            Term(f"{names[at]}={as_text(code)}", (at,), TermKind.LEVEL)
            for at, code in encoder.layout.special_values
        ]

    def encode(self, rows: Rows) -> Floats:
        return np.column_stack(
            [rows.cells[:, at] == code for at, code in rows.encoder.layout.special_values]
        ).astype(float)

    def describe(self, encoder: "Encoder", build: StepBuilder) -> Names:
        layout = encoder.layout
        return [
            build.apply("special", "if_equal", [cell_name(layout.schema, at)], code, 1, 0)[0]
            for at, code in layout.special_values
        ]
