"""The inputs of pairs and of the kernel.

They are the features' own terms under `ramps`, in the same order: each number's score, each level's
indicator and each vector's components, and then the flags. An input is NaN where its feature has
no known value, so that pairs and the kernel can average over the values that it might have had.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from app.compute.arrays import Floats, Ints, any_true
from app.pipeline.layout import LOWEST_SLOT
from app.pipeline.steps import Names, StepBuilder
from app.pipeline.terms.base import Rows
from app.pipeline.terms.categories import Slots, describe_lookup
from app.pipeline.terms.ramps import Ramps, describe_curves

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder


class Inputs:
    def __init__(self, encoder: "Encoder", ramps: Ramps) -> None:
        self._layout, self.ramps = (layout := encoder.layout), ramps
        self.owners: Ints = np.append(layout.base_owners, layout.number_features[layout.flagged])
        """The position of each input's feature."""
        self.size = len(self.owners)
        self._vectors = np.isin(self.owners, [each.feature for each in layout.vectors]).nonzero()[0]
        self._levels = np.isin(self.owners, [c.feature for c in layout.categories]).nonzero()[0]
        if layout.categories:
            indices = range(len(layout.categories))
            tables = [each for at in indices for each in encoder.indicators.by_slot(at, np.nan).T]
            self._slots = Slots(self.owners[self._levels].tolist(), tables)
            self._indicators = np.concatenate(tables)

    def __call__(self, rows: Rows) -> Floats:
        layout, (heights, missing) = self._layout, rows.shared(self.ramps.heights)
        inputs, scores = np.empty((self.size, len(rows.values))), self.ramps.score(heights)
        inputs[layout.number_terms] = (
            np.where(missing, np.nan, scores) if any_true(missing) else scores
        )
        inputs[layout.n_base_terms :] = missing.take(layout.flagged, 0)
        if len(self._levels):
            inputs[self._levels] = self._indicators.take(self._slots(rows)).T
        if rows.batch.vectors is not None:
            inputs[self._vectors] = rows.batch.vectors.T
        return inputs.T

    @cached_property
    def grids(self) -> dict[int, Floats]:
        """By feature, the values that define any function which is linear in its inputs.

        They are a number's knots and then a missing value, or a category's slots.
        """
        grids = {
            each.feature: np.r_[np.nan, LOWEST_SLOT + 1 : LOWEST_SLOT + len(each.slots)]
            for each in self._layout.categories
        }
        numbers = zip(self._layout.number_features.tolist(), self.ramps.knots, strict=True)
        return grids | {feature: np.append(knots, np.nan) for feature, knots in numbers}

    def on_grids(self, encoder: "Encoder") -> Floats:
        """Return the inputs of rows in which every feature runs through its grid at once."""
        length = max(map(len, self.grids.values()), default=1)
        values = np.full((length, len(self._layout.schema.features)), np.nan)
        for feature, grid in self.grids.items():
            values[: len(grid), feature] = grid
        return self(Rows.as_given(encoder, values, np.zeros((length, len(self._vectors)))))

    def describe(self, build: StepBuilder, name: str, feature: int, on_grids: Floats) -> Names:
        """Describe some functions of one feature, given their values in the rows of `on_grids`."""
        grid = self.grids[feature]
        if feature in self._layout.number_features:
            return describe_curves(build, name, feature, grid[:-1], on_grids[: len(grid)])
        return describe_lookup(build, name, feature, on_grids[: len(grid)])
