"""What would change for callers if one version took another's place."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.classifiers.arrays import Ints
from app.notices import Notice
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema
from app.training.assessment import ChangedRow, Changes, Transition
from app.training.evaluation import needed_columns, runs_of
from app.training.pieces import Piece, Pieces
from app.values import listed, quoted

MAX_EXAMPLES = 100


def breaks(old: Pipeline, new: Pipeline) -> list[Notice]:
    found = list(_feature_breaks(old.schema, new.schema))
    for code, happened, message in [
        (
            "feature_order_changed",
            old.schema.names != new.schema.names,
            f"Arrays without `columns` must follow {listed(new.schema.names)} in place of "
            f"{listed(old.schema.names)}.",
        ),
        (
            "missing_refused",
            new.schema.refuses_missing and not old.schema.refuses_missing,
            "A null is no longer imputed, but refused.",
        ),
        (
            "classes_changed",
            list(map(repr, old.classes)) != list(map(repr, new.classes)),
            f"The classes are {listed(new.classes)} in place of {listed(old.classes)}.",
        ),
        (
            "probabilities_lost",
            old.probabilistic and not new.probabilistic,
            "`probabilities` is null, and a `threshold` is refused.",
        ),
    ]:
        found += [Notice(code=code, message=message)] * happened
    return found


def _feature_breaks(old: Schema, new: Schema) -> Iterator[Notice]:
    before, accepted = (
        {feature.name: feature for feature in old.features},
        {*new.names, *new.ignored},
    )
    for feature in new.features:
        earlier, name = before.get(feature.name), feature.name
        if feature.used and not (earlier and earlier.used):
            yield Notice(
                code="feature_added", message=f"{quoted(name)} is now required.", feature=name
            )
        elif earlier and earlier.type != feature.type:
            message = f"{quoted(name)} is now {feature.type}, not {earlier.type}."
            yield Notice(code="type_changed", message=message, feature=name)
    for name in old.names:
        if name not in accepted:
            message = f"{quoted(name)} is now refused as an unknown key."
            yield Notice(code="feature_removed", message=message, feature=name)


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
