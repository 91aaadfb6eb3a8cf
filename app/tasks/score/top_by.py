"""The column of amounts by whose expected value a scored table is ranked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from app.compute.arrays import Floats
from app.core.errors import Invalid
from app.core.values import quoted
from app.pipeline.model import Pipeline
from app.pipeline.schema import Feature, Schema
from app.tables import casts
from app.tables.files.formats.header import find_columns


@dataclass(frozen=True)
class AmountReader:
    column: Feature
    """Under the name that the table gives it. The model need not know it."""
    schema: Schema

    @classmethod
    def of(cls, asked: str | None, pipeline: Pipeline, names: Sequence[str]) -> Self | None:
        if asked is None:
            return None
        if not pipeline.probabilistic:
            detail = (
                f"`top_by` needs probabilities, and `{pipeline.algorithm}` gives none. Train it "
                "with a `calibration`."
            )
            raise Invalid.at(["top_by"], "not_supported", detail)
        schema, (at,) = pipeline.schema, find_columns([asked], names, "named as `top_by`")
        for feature in filter(None, [*schema.features, schema.time]):
            if feature.name.casefold() == names[at].casefold() and feature.type != "numeric":
                detail = f"`top_by` needs numbers, and {quoted(asked)} is {feature.type}."
                raise Invalid.at(["top_by"], "invalid_request", detail)
        return cls(Feature(name=names[at], type="numeric"), schema)

    @property
    def result_column(self) -> str:
        return f"expected_{self.column.name}"

    def __call__(self, values: pa.Table) -> tuple[Floats, dict[int, str]]:
        """Each row's amount, and by row why it has none."""
        (at,) = find_columns([self.column.name], values.column_names, "named as `top_by`")
        amounts, faults = casts.parse_numbers(values.column(at), "numeric")
        amounts = self.schema.mask_markers(amounts)
        blank = dict.fromkeys(np.flatnonzero(np.isnan(amounts)).tolist(), "`top_by` needs a value")
        name = quoted(self.column.name)
        return amounts, {row: f"column {name}: {x}" for row, x in (blank | faults).items()}
