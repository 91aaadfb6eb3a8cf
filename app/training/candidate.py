"""A candidate model (a classifier and its settings), and the encoding of its training rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.classifiers.arrays import Ints
from app.classifiers.base import Classifier, Params
from app.classifiers.sample import Block, Path, Sample
from app.limits import MB, Limits
from app.pipeline.encoder import Encoder
from app.pipeline.layout import Layout
from app.pipeline.model import layout_for
from app.pipeline.preprocess import Expand
from app.training.examples import Examples
from app.training.features import check_powers
from app.training.request import Metric
from app.training.slot_moments import reusable_moments
from app.training.study import Part, Study

MAX_HELD_BYTES = 64 * MB
"""Encoded rows up to this size are cached. Larger ones are encoded again in every pass."""


@dataclass(frozen=True)
class Candidate:
    method: type[Classifier]
    params: Params
    expand: Expand | None
    metric: Metric | None
    """The metric for tuning `auto` settings. None uses the method's default."""

    def layout(self, study: Study) -> Layout:
        return layout_for(self.method, self.params, study.schema, self.expand)

    def check_size(self, study: Study, limits: Limits) -> None:
        """Raise before fitting if the model would exceed the column or memory limit."""
        terms, rows = self.layout(study).n_terms, study.whole.n_rows
        if self.expand:
            remedy = "Lower `expand`, or use fewer features."
            limits.enforce(
                "max_columns", self._count_dense_terms(study), "There would be {} terms", remedy
            )
            check_powers(study.schema, self.expand.polynomial or 1)
        self.check_memory(rows, terms, len(study.classes), limits)

    def check_memory(self, rows: int, terms: int, classes: int, limits: Limits) -> None:
        limits.enforce(
            "job_memory_bytes",
            self.method.memory(self.params, rows, terms, classes),
            f"`{self.method.name}` on {rows:,} rows and {terms:,} terms needs about {{}} bytes",
            "Use fewer rows or features, or a method such as `logistic` that needs less.",
        )

    def sample(self, part: Part, encoder: Encoder, choose: Callable[[Path], float]) -> Sample:
        """Encode a subset of the rows for fitting. Classes absent from the subset are dropped,
        and the others are renumbered from 0."""
        study, present = part.study, part.counts > 0
        width = self._count_dense_terms(study) + 2 * len(study.classes)
        encode = partial(_encode_block, encoder, present.cumsum() - 1)
        blocks = part.runs(width).map(encode)
        if self.method.passes > 1 and 8 * part.n_rows * width <= MAX_HELD_BYTES:
            blocks = blocks.held()
        classes = [study.classes[k] for k in np.flatnonzero(present).tolist()]
        cached_moments = partial(reusable_moments, part, encoder)
        design, counts = encoder.design(classes), part.counts[present]
        return Sample(
            blocks,
            design,
            counts,
            lambda max_rows: encode(part.some(max_rows)),
            choose,
            cached_moments,
        )

    def _count_dense_terms(self, study: Study) -> int:
        """Count the terms that are stored densely, which excludes sparse word counts."""
        layout = self.layout(study)
        return int(layout.derived.stop if layout.encoding.sparse else layout.n_terms)


def _encode_block(encoder: Encoder, class_ids: Ints, examples: Examples) -> Block:
    return Block(encoder.encode(examples.batch), class_ids[examples.y], examples.rows)
