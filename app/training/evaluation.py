"""A stored model on new labelled rows: its metrics, and how far the rows have drifted."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from app.classifiers.arrays import Floats, Ints, row_slices
from app.errors import Invalid
from app.notices import Notice
from app.pipeline.batch import Batch
from app.pipeline.cells import ClassMatcher
from app.pipeline.decision import Rule
from app.pipeline.doubts import Expectations
from app.pipeline.drift import bin_starts, binned
from app.pipeline.model import Pipeline
from app.tables.features import FeatureColumns, check_markers_kept
from app.tables.table import Column
from app.training.assessment import Drift
from app.training.labels import unlabelled_notices
from app.training.metrics import Method, Metrics
from app.training.pieces import Piece, Pieces
from app.training.scoring import metrics_of
from app.training.tally import Tally
from app.values import Label, as_text, listed, quoted

MAX_WARNINGS = 50
MODERATE, LARGE = 0.1, 0.25

_DOUBTS = {
    "imputed": "has no value",
    "unseen_category": "holds a category that training never met",
    "out_of_range": "is far outside the training range",
}


@dataclass(frozen=True)
class _Findings:
    tally: Tally
    bins: Ints
    doubts: Counter[tuple[str, str]]
    """Rows, by code and feature."""
    hints: dict[tuple[str, str], str]

    def __add__(self, other: "_Findings") -> "_Findings":
        return _Findings(
            self.tally + other.tally,
            self.bins + other.bins,
            self.doubts + other.doubts,
            other.hints | self.hints,
        )


def evaluate(
    pipeline: Pipeline, rule: Rule, pieces: Pieces, target: Column, label_map: Mapping[str, Label]
) -> tuple[Metrics, list[Drift], list[Notice]]:
    features = FeatureColumns.match(pipeline.schema, pieces.table.columns)
    check_markers_kept(target, [as_text(label) for label in pipeline.classes])
    classes = ClassMatcher(pipeline.classes, pipeline.schema.missing_values, label_map)
    labelled = pieces.labelled(target, features.names, classes.match)
    found = labelled.fold(partial(_of_piece, pipeline, rule, features))
    if not (rows := found.tally.rows):
        raise Invalid("invalid_labels", "No row has a label, so there is nothing to measure.")
    method = Method(kind="new_data", description=f"The {rows:,} labelled rows that were sent.")
    notices = [*unlabelled_notices(pieces.rows - rows, target), *features.warnings] + [
        Notice(
            code=code,
            message=f"{quoted(name)} {_DOUBTS[code]} in {count:,} of the rows."
            + found.hints.get((code, name), ""),
            feature=name,
        )
        for (code, name), count in found.doubts.most_common(MAX_WARNINGS)
    ]
    metrics = metrics_of([found.tally], pipeline.classes, rule, method)
    return metrics, _drift(pipeline, found.bins, rows), notices


def runs_of(pipeline: Pipeline, batch: Batch) -> Iterator[slice]:
    return row_slices(len(batch), 8 * len(pipeline.classes) + len(pipeline.schema.names))


def _of_piece(pipeline: Pipeline, rule: Rule, features: FeatureColumns, piece: Piece) -> _Findings:
    positions = {label: k for k, label in enumerate(pipeline.classes)}
    y = np.array([positions[label] for label in piece.labels], np.int64)[piece.y]
    batch = features.batch(piece.columns)
    return reduce(add, (_of_run(pipeline, rule, batch[r], y[r]) for r in runs_of(pipeline, batch)))


def _of_run(pipeline: Pipeline, rule: Rule, batch: Batch, y: Ints) -> _Findings:
    schema = pipeline.schema
    doubts = Expectations.of(schema).doubts(batch)
    if schema.refuses_missing and (gaps := [d.feature.name for d in doubts if d.code == "imputed"]):
        detail = f"This model refuses missing values, and there are some in {listed(gaps)}."
        raise Invalid.at(["data"], "missing_values", detail)
    return _Findings(
        Tally.of(pipeline.predict(batch, rule).finite(), y),
        binned(schema, pipeline.reference.edges, batch),
        Counter({(doubt.code, doubt.feature.name): int(doubt.rows.sum()) for doubt in doubts}),
        {(doubt.code, doubt.feature.name): hint for doubt in doubts if (hint := doubt.hint())},
    )


def _drift(pipeline: Pipeline, bins: Ints, rows: int) -> list[Drift]:
    indexes = pipeline.reference.indexes(pipeline.schema, bins)
    levels = np.digitize(indexes - _by_chance(pipeline, rows), [MODERATE, LARGE]).tolist()
    drift = [
        Drift(feature=feature.name, psi=psi, level=("stable", "moderate", "large")[level])
        for feature, psi, level in zip(pipeline.schema.features, indexes, levels, strict=True)
        if feature.used
    ]
    return sorted(drift, key=lambda each: -each.psi)


def _by_chance(pipeline: Pipeline, rows: int) -> Floats:
    """Two samples of one population, of m and n rows in B bins, have about (B − 1)(1/m + 1/n)."""
    counts, starts = pipeline.reference.counts, bin_starts(pipeline.schema)
    filled = np.add.reduceat(np.sign(counts), starts[:-1])
    return np.asarray((filled - 1) * (1 / counts[: starts[1]].sum() + 1 / rows))
