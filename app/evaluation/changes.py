"""The predictions that would change if one version took another's place."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.compute.arrays import Ints
from app.evaluation.evaluate import batch_slices
from app.evaluation.schemas import ChangedRow, Changes, Transition
from app.pipeline.batch import Batch
from app.pipeline.cells import ClassMatcher
from app.pipeline.model import Pipeline
from app.tables.features import FeatureColumns
from app.tables.reader import Chunk, TableReader

MAX_EXAMPLES = 100


@dataclass(frozen=True)
class _Differences:
    transitions: Counter[tuple[int, int]]
    examples: list[tuple[int, int, int]]
    """Changed rows: each one's position, and its class before and after."""

    def __add__(self, other: "_Differences") -> "_Differences":
        examples = (self.examples + other.examples)[:MAX_EXAMPLES]
        return _Differences(self.transitions + other.transitions, examples)


def changed_predictions(old: Pipeline, new: Pipeline, reader: TableReader) -> Changes:
    inputs = [FeatureColumns.match(each.schema, reader.table.columns) for each in (old, new)]
    names = [name for features in inputs for name in features.names]
    found = reader.read(None, names).map_reduce(partial(_differences, old, new, inputs))
    return Changes(
        rows=reader.rows,
        changed=found.transitions.total(),
        share=found.transitions.total() / reader.rows,
        transitions=[
            Transition(before=old.classes[a], after=new.classes[b], rows=rows)
            for (a, b), rows in found.transitions.most_common()
        ],
        examples=[
            ChangedRow(row=row, before=old.classes[a], after=new.classes[b])
            for row, a, b in found.examples
        ],
    )


def _differences(
    old: Pipeline, new: Pipeline, inputs: Sequence[FeatureColumns], chunk: Chunk
) -> _Differences:
    same = np.array(
        [-1 if k is None else k for k in map(ClassMatcher(new.classes).find, old.classes)]
    )
    before, after = (
        _choices(pipeline, features.batch(chunk.columns))
        for pipeline, features in zip((old, new), inputs, strict=True)
    )
    changed = np.column_stack([chunk.rows, before, after])[same[before] != after].tolist()
    return _Differences(
        Counter((a, b) for _, a, b in changed),
        [(row, a, b) for row, a, b in changed[:MAX_EXAMPLES]],
    )


def _choices(pipeline: Pipeline, batch: Batch) -> Ints:
    return np.concatenate(
        [pipeline.predict(batch[run]).choices for run in batch_slices(pipeline, batch)]
    )
