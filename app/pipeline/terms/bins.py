"""Bins, which give each number a shape that is flat between its cut points.

They are ramps that rise all at once. A number's first knot is its lowest value, and each later one
starts a bin. A category's bins are groups of its levels, which the layout holds.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np

from app.classifiers.weights import or_ones
from app.compute.arrays import Floats, Ints
from app.pipeline.batch import Batch
from app.pipeline.layout import LOWEST_SLOT, TermLayout
from app.pipeline.terms.base import Rows
from app.pipeline.terms.ramps import Ramps

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Bins(Ramps):
    name = "bins"
    is_stepped = True

    totals: Annotated[Floats, "all_bins", "bin_classes"]
    """The training rows of each class in each bin, in the order of `find`. Weights are summed."""

    def rise(self, numbers: Floats) -> Floats:
        is_reached = numbers[:, None] >= self.knots[:, 1:, None]
        return (is_reached & self._is_ramp[:, :, None]).astype(float)

    def cuts(self, number: int) -> Floats:
        return np.asarray(self.knots[number, 1:][self._is_ramp[number]])

    def spans(self, layout: TermLayout) -> dict[int, range]:
        """By feature, its bins among all. A number has its ranges, a missing value and then its
        codes. A category has its groups, a missing value and then an unseen level."""
        features = layout.schema.features
        sizes = {
            at: len(self.cuts(number)) + 2 + len(features[at].options.special_values)
            for number, at in enumerate(layout.number_features.tolist())
        }
        sizes |= {c.feature: len(c.levels) - c.has_missing + 2 for c in layout.categories}
        spans, start = {}, 0
        for at, size in sorted(sizes.items()):
            spans[at] = range(start, start := start + size)
        return spans

    def find(self, rows: Rows) -> Ints:
        """Return each cell's bin among all, as features by rows."""
        layout = rows.encoder.layout
        spans, found = self.spans(layout), []
        for number, at in enumerate(layout.number_features.tolist()):
            cells, cuts = rows.cells[:, at], self.cuts(number)
            bins = np.where(np.isnan(cells), len(cuts) + 1, cuts.searchsorted(cells, "right"))
            for index, code in enumerate(layout.schema.features[at].options.special_values):
                bins[cells == code] = len(cuts) + 2 + index
            found.append(spans[at].start + bins)
        for category in layout.categories:
            span = spans[category.feature]
            by_slot = np.r_[len(span) - 2, len(span) - 1, category.slots[2:]]
            slots = np.fmax(rows.cells[:, category.feature], LOWEST_SLOT) - LOWEST_SLOT
            found.append(span.start + by_slot[slots.astype(np.intp)])
        return np.array(found, np.int64).reshape(-1, len(rows.cells))

    def count(self, encoder: "Encoder", batch: Batch, y: Ints, n_classes: int) -> Floats:
        """Return these rows' part of `totals`."""
        size = n_classes * sum(map(len, self.spans(encoder.layout).values()))
        cells = self.find(Rows(encoder, batch)) * n_classes + y
        weights = np.tile(or_ones(batch.weights, len(y)), len(cells))
        return np.bincount(cells.ravel(), weights, size).reshape(-1, n_classes).astype(float)

    def check(self, encoder: "Encoder") -> None:
        super().check(encoder)
        if sum(map(len, self.spans(encoder.layout).values())) != len(self.totals):
            raise ValueError("the counts of its bins do not fit the features")
