"""A method with its settings, and a part's rows in the form that it wants."""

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
"""Encoded rows that take more are encoded again in every pass."""


@dataclass(frozen=True)
class Candidate:
    method: type[Classifier]
    params: Params
    expand: Expand | None
    metric: Metric | None
    """What a setting left at `auto` is chosen by, unless the method's own habit will do."""

    def layout(self, study: Study) -> Layout:
        return layout_for(self.method, self.params, study.schema, self.expand)

    def check_size(self, study: Study, limits: Limits) -> None:
        """Refuse, before fitting, what would not fit."""
        terms, rows = self.layout(study).n_terms, study.whole.n_rows
        if self.expand:
            remedy = "Lower `expand`, or use fewer features."
            limits.enforce("max_columns", self._width(study), "There would be {} terms", remedy)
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
        """The classes that the part lacks are left out, and the others numbered from 0."""
        study, present = part.study, part.counts > 0
        width = self._width(study) + 2 * len(study.classes)
        encoded = partial(_block, encoder, present.cumsum() - 1)
        blocks = part.runs(width).map(encoded)
        if self.method.passes > 1 and 8 * part.n_rows * width <= MAX_HELD_BYTES:
            blocks = blocks.held()
        classes = [study.classes[k] for k in np.flatnonzero(present).tolist()]
        known = partial(reusable_moments, part, encoder)
        design, counts = encoder.design(classes), part.counts[present]
        return Sample(blocks, design, counts, lambda most: encoded(part.some(most)), choose, known)

    def _width(self, study: Study) -> int:
        """The terms that take room in every row."""
        layout = self.layout(study)
        return int(layout.derived.stop if layout.encoding.sparse else layout.n_terms)


def _block(encoder: Encoder, renumbered: Ints, examples: Examples) -> Block:
    return Block(encoder.encode(examples.batch), renumbered[examples.y], examples.rows)
