"""An encoder and a classifier together: from a batch to scores, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.classifiers.arrays import Floats, Ints, Matrix, row_slices
from app.classifiers.base import Classifier, Explains, Projects
from app.classifiers.verdict import Verdict
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder


@dataclass(frozen=True)
class Scorer:
    """A row too extreme for float64 gets results that are not finite; callers must look."""

    encoder: Encoder
    classifier: Classifier

    @cached_property
    def _width(self) -> int:
        layout = self.encoder.layout
        held = layout.derived.stop if layout.encoding.sparse else layout.n_terms
        return int(held + 4 * self.classifier.values_per_row)

    def _encoded(self, batch: Batch, width: int) -> Iterator[tuple[slice, Matrix]]:
        return ((r, self.encoder.encode(batch[r])) for r in row_slices(len(batch), width, 1 << 20))

    @np.errstate(all="ignore")
    def judge(self, batch: Batch) -> Verdict:
        if len(batch) == 1:
            return self.classifier.judge(self.encoder.encode(batch))
        return Verdict.joined(
            [self.classifier.judge(x) for _, x in self._encoded(batch, self._width)]
        )

    @np.errstate(all="ignore")
    def project(self, batch: Batch) -> Floats:
        assert isinstance(self.classifier, Projects)
        return np.vstack([self.classifier.project(x) for _, x in self._encoded(batch, self._width)])

    @np.errstate(all="ignore")
    def contributions(self, batch: Batch, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        """Each row's base value, and rows by features."""
        assert isinstance(self.classifier, Explains)
        layout, bases, parts = self.encoder.layout, [], []
        for rows, x in self._encoded(batch, layout.n_terms):
            base, by_term = self.classifier.contributions(x, chosen[rows], rival[rows])
            bases.append(base)
            parts.append(layout.by_feature(by_term))
        return np.concatenate(bases), np.vstack(parts)
