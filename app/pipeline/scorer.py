"""Run the encoder and the classifier on a batch, in chunks of bounded size."""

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
    """Rows that overflow float64 get non-finite results, which the caller must check for."""

    encoder: Encoder
    classifier: Classifier

    @cached_property
    def _values_per_row(self) -> int:
        layout = self.encoder.layout
        dense_terms = layout.derived.stop if layout.encoding.sparse else layout.n_terms
        return int(dense_terms + 4 * self.classifier.values_per_row)

    def _encode_chunks(self, batch: Batch, width: int) -> Iterator[tuple[slice, Matrix]]:
        return ((r, self.encoder.encode(batch[r])) for r in row_slices(len(batch), width, 1 << 20))

    @np.errstate(all="ignore")
    def judge(self, batch: Batch) -> Verdict:
        if len(batch) == 1:
            return self.classifier.judge(self.encoder.encode(batch))
        return Verdict.joined(
            [self.classifier.judge(x) for _, x in self._encode_chunks(batch, self._values_per_row)]
        )

    @np.errstate(all="ignore")
    def project(self, batch: Batch) -> Floats:
        assert isinstance(self.classifier, Projects)
        return np.vstack(
            [
                self.classifier.project(x)
                for _, x in self._encode_chunks(batch, self._values_per_row)
            ]
        )

    @np.errstate(all="ignore")
    def contributions(self, batch: Batch, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        """Return each row's base value, and the contributions as rows by features."""
        assert isinstance(self.classifier, Explains)
        layout, bases, parts = self.encoder.layout, [], []
        for rows, x in self._encode_chunks(batch, layout.n_terms):
            base, by_term = self.classifier.contributions(x, chosen[rows], rival[rows])
            bases.append(base)
            parts.append(layout.by_feature(by_term))
        return np.concatenate(bases), np.vstack(parts)
