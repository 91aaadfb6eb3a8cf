"""The predictions that would change if one version took another's place."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.classifiers.arrays import Ints
from app.pipeline.model import Pipeline
from app.training.assessment import ChangedRow, Changes, Transition
from app.training.evaluation import needed_columns, runs_of
from app.training.pieces import Piece, Pieces

MAX_EXAMPLES = 100


@dataclass(frozen=True)
class _Differences:
    transitions: Counter[tuple[int, int]]
    examples: list[tuple[int, int, int]]
    """Each a row, and its classes before and after."""

    def __add__(self, other: "_Differences") -> "_Differences":
        examples = (self.examples + other.examples)[:MAX_EXAMPLES]
        return _Differences(self.transitions + other.transitions, examples)


def changes(old: Pipeline, new: Pipeline, pieces: Pieces) -> Changes:
    names = needed_columns(old, pieces.table) + needed_columns(new, pieces.table)
    found = pieces.labelled(None, names).fold(partial(_differences, old, new))
    return Changes(
        rows=pieces.rows,
        changed=found.transitions.total(),
        share=found.transitions.total() / pieces.rows,
        transitions=[
            Transition(before=old.classes[a], after=new.classes[b], rows=rows)
            for (a, b), rows in found.transitions.most_common()
        ],
        examples=[
            ChangedRow(row=row, before=old.classes[a], after=new.classes[b])
            for row, a, b in found.examples
        ],
    )


def _differences(old: Pipeline, new: Pipeline, piece: Piece) -> _Differences:
    positions = {repr(label): k for k, label in enumerate(new.classes)}
    same = np.array([positions.get(repr(label), -1) for label in old.classes])
    before, after = _choices(old, piece), _choices(new, piece)
    changed = np.column_stack([piece.rows, before, after])[same[before] != after].tolist()
    return _Differences(
        Counter((a, b) for _, a, b in changed),
        [(row, a, b) for row, a, b in changed[:MAX_EXAMPLES]],
    )


def _choices(pipeline: Pipeline, piece: Piece) -> Ints:
    batch = piece.batch(pipeline.schema)
    return np.concatenate(
        [pipeline.predict(batch[run]).choices for run in runs_of(pipeline, batch)]
    )
