"""A linear model's scores, as its intercepts plus one part for each group of terms.

No design matrix is built: a category is a lookup, and ramps are an interpolation. Each part covers
all of its features at once, so the count of NumPy calls, which is what one row costs, does not grow
with the features.
"""

import numpy as np

from app.compute.arrays import Floats, Ints, row_slices
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder
from app.pipeline.steps import Names, StepBuilder
from app.pipeline.terms.base import Rows

CHUNK_CELLS = 1 << 17
"""Rows are scored in chunks whose working arrays fit the processor's cache."""


class LinearScorer:
    """Computes `encoder.encode(batch) @ weights + intercepts`."""

    @np.errstate(all="ignore")
    def __init__(self, encoder: Encoder, weights: Floats, intercepts: Floats) -> None:
        layout, slopes = encoder.layout, weights * encoder.gains[:, None]
        self._encoder, self._intercepts = encoder, intercepts[None]
        self.parts = [
            group.weigh(encoder, slopes[at], encoder.centres[at]) for group, at in encoder.groups
        ]
        self._classes = np.arange(len(intercepts))[None]
        self._bases = intercepts + sum(part.base for part in self.parts)
        lookups = len(layout.categories + layout.sparse_categories) * len(intercepts)
        self._width = layout.schema.width + encoder.derived_work + lookups

    def scores(self, batch: Batch) -> Floats:
        if len(batch) > 1 and len(batch) * self._width > CHUNK_CELLS:
            chunks = row_slices(len(batch), self._width, CHUNK_CELLS)
            return np.vstack([self.scores(batch[rows]) for rows in chunks])
        rows, scores = Rows(self._encoder, batch), self._intercepts
        for part in self.parts:
            scores = scores + part.scores(rows)
        return scores

    def contributions(self, batch: Batch, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        """Split the score of `chosen` less that of `rival` into a base, and rows by features."""
        if len(batch) > 1 and len(batch) * self._width > CHUNK_CELLS:
            chunks = row_slices(len(batch), self._width, CHUNK_CELLS)
            parts = [self.contributions(batch[at], chosen[at], rival[at]) for at in chunks]
            return np.concatenate([x for x, _ in parts]), np.vstack([x for _, x in parts])
        contrast = np.subtract(
            chosen[:, None] == self._classes, rival[:, None] == self._classes, dtype=float
        )
        rows, by_feature = Rows(self._encoder, batch), np.zeros(batch.values.shape)
        for part in self.parts:
            part.explain(rows, contrast, by_feature)
        return contrast.dot(self._bases), by_feature

    def describe(self, build: StepBuilder) -> list[Names]:
        """Return values that add up to the scores. Each has one name for each class."""
        intercepts = build.linear("points", [], self._intercepts[:0], self._intercepts[0])
        return [intercepts, *(names for part in self.parts for names in part.describe(build))]
