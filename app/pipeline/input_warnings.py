"""Valid cells that deserve a warning."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from app.compute.arrays import Flags, Floats, all_true
from app.core.notices import Notice
from app.core.values import Cell, quoted
from app.pipeline.batch import Batch
from app.pipeline.cells import Levels, near_level_hint
from app.pipeline.schema import Feature, Schema


@dataclass(frozen=True)
class InputWarning:
    code: str
    feature: Feature
    rows: Flags
    unseen: Sequence[Cell] = ()
    """A few of the cells that are none of `levels`."""
    levels: Levels | None = None

    def hint(self) -> str:
        """A sentence that names a near level, if there is one."""
        return "" if self.levels is None else near_level_hint(self.levels, self.unseen)

    def is_refused(self, schema: Schema) -> bool:
        """Whether the model gives no answer for these rows."""
        if self.code == "imputed":
            return schema.needs_value(self.feature)
        return self.code == "unseen_category" and self.feature.options.unseen == "refuse"

    def within(self, schema: Schema) -> Self:
        """The same warning, quoting only the range and the levels that `schema` has."""
        name = self.feature.name
        feature = schema.features[schema.names.index(name)]
        return replace(self, feature=feature, levels=self.levels and schema.matchers[name])

    def notice(self) -> Notice:
        feature, rows = self.feature, np.flatnonzero(self.rows).tolist()
        what = {
            "imputed": "has no value, and was treated as missing values were in training",
            "unseen_category": "holds a category that training never met, so it says nothing",
            "out_of_range": "is far outside the training range, {} to {}".format(
                *feature.range or "??"
            ),
        }[self.code]
        policies = {"imputed": feature.options.missing, "unseen_category": feature.options.unseen}
        if policies.get(self.code) == "worst":
            what = f"{what.partition(',')[0]}, and was scored as its worst value"
        where = f"row {rows[0]}" if len(rows) == 1 else f"{len(rows):,} rows"
        message = f"In {where}, {quoted(feature.name)} {what}.{self.hint()}"
        return Notice(code=self.code, message=message, feature=feature.name, rows=rows)


@dataclass(frozen=True)
class InputBounds:
    """Bounds on each feature's values, so that ordinary rows pass in one comparison."""

    schema: Schema
    lows: Floats
    highs: Floats
    unused: Flags

    @classmethod
    def of(cls, schema: Schema) -> Self:
        lows, highs = np.array([_bounds(feature) for feature in schema.features]).T.copy()
        return cls(schema, lows, highs, ~schema.used)

    @cached_property
    def _as_rows(self) -> tuple[Floats, Floats, Flags | None]:
        """Shaped like a single row, for which NumPy then skips its broadcasting."""
        return self.lows[None], self.highs[None], self.unused[None] if self.unused.any() else None

    def warnings(self, batch: Batch) -> list[InputWarning]:
        """One for each code and feature."""
        lows, highs, unused = self._as_rows
        ordinary = (batch.values >= lows) & (batch.values <= highs)
        if unused is not None:
            ordinary |= unused
        for position, columns in self.schema.vector_columns.items():
            assert batch.vectors is not None
            if (trained := self.schema.features[position].bounds) is not None:
                components, (low, high) = batch.vectors[:, columns], _widen(*trained)
                ordinary[:, position] &= ((components >= low) & (components <= high)).all(axis=1)
        if all_true(ordinary):
            return []
        found = []
        for position in np.flatnonzero(~ordinary.all(axis=0)).tolist():
            feature, missing = self.schema.features[position], np.isnan(batch.values[:, position])
            if missing.any():
                found.append(InputWarning("imputed", feature, missing))
            is_special = np.isin(batch.values[:, position], feature.options.special_values)
            if (rows := ~(ordinary[:, position] | missing | is_special)).any():
                found.append(self._unusual(feature, rows, batch))
        return found

    def _unusual(self, feature: Feature, rows: Flags, batch: Batch) -> InputWarning:
        if feature.type != "categorical":
            return InputWarning("out_of_range", feature, rows)
        levels, cells = self.schema.matchers[feature.name], batch.unseen.get(feature.name, ())
        return InputWarning("unseen_category", feature, rows, cells, levels)


def _bounds(feature: Feature) -> tuple[float, float]:
    if feature.length:  # A vector's range is that of its components, not of its summary.
        return -np.inf, np.inf
    return (0, np.inf) if feature.bounds is None else _widen(*feature.bounds)


def _widen(low: float, high: float) -> tuple[float, float]:
    return low - (high - low), high + (high - low)
