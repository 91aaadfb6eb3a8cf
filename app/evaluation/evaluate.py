"""A stored model on new labelled rows: its metrics, and how far the rows have drifted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np

from app.classifiers.sample import hash_uniform
from app.classifiers.weights import or_ones
from app.compute.arrays import Bytes, Flags, Floats, Ints, row_slices, take_optional
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Label, as_text, listed, quoted
from app.evaluation.drift import DriftTest
from app.evaluation.fairness import find_protected, measure_fairness
from app.evaluation.fingerprints import have_pooled_levels
from app.evaluation.metrics import compute_metrics
from app.evaluation.new_rows import Matches, Origin, SeenRows
from app.evaluation.schemas import Drift, GroupFairness, Method, Metrics, SegmentResult
from app.evaluation.scored_rows import MAX_KEPT_CELLS, ScoredRows
from app.evaluation.segments import Segmentation, SegmentStats
from app.evaluation.statistics import PredictionStats
from app.pipeline.batch import Batch
from app.pipeline.cells import ClassMatcher
from app.pipeline.drift import FeatureBins, effective_counts
from app.pipeline.input_warnings import InputBounds
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import DecisionRule
from app.tables.features import FeatureColumns, check_markers_kept
from app.tables.reader import Chunk, TableReader, unlabelled_notices
from app.tables.table import Column

MAX_WARNINGS = 50

_WARNING_TEXTS = {
    "imputed": "has no value",
    "unseen_category": "holds a category that training never met",
    "out_of_range": "is far outside the training range",
}


@dataclass(frozen=True)
class _Scores:
    stats: PredictionStats
    sample: ScoredRows

    def __add__(self, other: Self) -> "_Scores":
        return _Scores(self.stats + other.stats, self.sample + other.sample)


@dataclass(frozen=True)
class _Measurements:
    by_origin: dict[Origin, _Scores]
    """Apart for the rows that the version was, may have been or was not trained on."""
    matches: Matches
    segments: SegmentStats
    bins: Floats
    squared_weights: float
    warnings: Counter[tuple[str, str]]
    """Rows, by code and feature."""
    hints: dict[tuple[str, str], str]
    zero_weights: int = 0

    def __add__(self, other: "_Measurements") -> "_Measurements":
        mine, theirs = self.by_origin, other.by_origin
        return _Measurements(
            mine
            | theirs
            | {origin: mine[origin] + theirs[origin] for origin in mine.keys() & theirs},
            self.matches + other.matches,
            self.segments + other.segments,
            self.bins + other.bins,
            self.squared_weights + other.squared_weights,
            self.warnings + other.warnings,
            other.hints | self.hints,
            self.zero_weights + other.zero_weights,
        )


class Measured(NamedTuple):
    metrics: Metrics
    drift: list[Drift]
    warnings: list[Notice]
    segments: list[SegmentResult] | None
    metrics_without_training_rows: Metrics | None
    fairness: list[GroupFairness] | None


def evaluate(
    pipeline: Pipeline,
    rule: DecisionRule,
    reader: TableReader,
    target: Column,
    label_map: Mapping[str, Label],
    segments: Sequence[str] = (),
    seen: SeenRows | None = None,
) -> Measured:
    seen = seen or SeenRows(pipeline.schema)
    protected, absent = find_protected(reader, pipeline.schema)
    segmentation = replace(
        Segmentation.read(reader, segments, ["segments"]),
        protected=protected,
        missing_values=pipeline.schema.missing_values,
    )
    features = FeatureColumns.match(pipeline.schema, reader.table.columns)
    check_markers_kept(target, [as_text(label) for label in pipeline.classes])
    classes = ClassMatcher(pipeline.classes, pipeline.schema.missing_values, label_map)
    names = features.names + segmentation.columns + seen.columns
    labelled = reader.read(target, names, classes.match)
    share = MAX_KEPT_CELLS / len(pipeline.classes) / max(1, reader.rows)
    measure = partial(_measure_chunk, pipeline, rule, features, segmentation, seen, share)
    if not (found := labelled.map_reduce(measure)).by_origin:
        needed = "a label" if reader.weights is None else "a label and a weight above 0"
        raise Invalid("invalid_labels", f"No row has {needed}, so there is nothing to measure.")
    overall = reduce(add, found.by_origin.values())
    rows = overall.stats.rows
    notices = [
        *unlabelled_notices(reader.rows - rows - found.zero_weights, target),
        *features.warnings,
    ] + [
        Notice(
            code=code,
            message=f"{quoted(name)} {_WARNING_TEXTS[code]} in {count:,} of the rows."
            + found.hints.get((code, name), ""),
            feature=name,
        )
        for (code, name), count in found.warnings.most_common(MAX_WARNINGS)
    ]
    metrics = _compute_metrics(pipeline, rule, overall, "were sent")
    by_segment, weak = segmentation.report(found.segments, overall.sample, metrics, rule.positive)
    fairness, disparities = measure_fairness(
        protected, found.segments, overall.sample, pipeline.classes, rule.positive
    )
    without, overlaps = _leave_out_training_rows(pipeline, rule, seen, found)
    drift = _drift(pipeline, found, overall.stats)
    warnings = overlaps + notices + weak + absent + disparities
    return Measured(metrics, drift, warnings, by_segment, without, fairness)


def _compute_metrics(
    pipeline: Pipeline, rule: DecisionRule, scores: _Scores, which: str
) -> Metrics:
    description = f"The {scores.stats.rows:,} labelled rows that {which}."
    method = Method(kind="new_data", description=description)
    return compute_metrics([scores.stats], pipeline.classes, rule, method, scores.sample)


def _leave_out_training_rows(
    pipeline: Pipeline, rule: DecisionRule, seen: SeenRows, found: _Measurements
) -> tuple[Metrics | None, list[Notice]]:
    """If some rows are training rows, return the metrics of the new ones, and a warning."""
    origins = seen.new_origins(found.matches)
    counts = Counter({origin: each.stats.rows for origin, each in found.by_origin.items()})
    known = {Origin.DATASET, Origin.RUN, Origin.EQUAL}.difference(origins)
    if not (trained := sum(counts[origin] for origin in known)):
        return None, []
    may_be_more = counts[Origin.UNCHECKED] > 0 and Origin.UNCHECKED not in origins
    message = (
        f"{'At least ' * may_be_more}{trained:,} of the {counts.total():,} labelled "
        "rows equal rows that the version was trained on, so `metrics` may flatter it. "
    )
    if new := [each for origin, each in found.by_origin.items() if origin in origins]:
        metrics = _compute_metrics(pipeline, rule, reduce(add, new), "it was not trained on")
        message += "`metrics_without_training_rows` leaves them out."
    else:
        metrics = None
        message += "Read the version's own `metrics`, or send new rows."
    return metrics, [Notice(code="training_rows", message=message)]


def batch_slices(pipeline: Pipeline, batch: Batch) -> Iterator[slice]:
    return row_slices(len(batch), 8 * len(pipeline.classes) + pipeline.schema.width)


def _measure_chunk(
    pipeline: Pipeline,
    rule: DecisionRule,
    features: FeatureColumns,
    segmentation: Segmentation,
    seen: SeenRows,
    share: float,
    chunk: Chunk,
) -> _Measurements:
    y = chunk.positions_in(pipeline.classes)
    batch = replace(features.batch(chunk.columns, chunk.rows), weights=chunk.weights)
    keys, kept = segmentation.keys(chunk), hash_uniform(chunk.rows) < share
    origins, matches = seen.find(chunk, batch, y)
    origins[(origins == Origin.EQUAL) & have_pooled_levels(pipeline.schema, batch)] = (
        Origin.UNCHECKED
    )
    found = reduce(
        add,
        (
            _measure_batch(
                pipeline, rule, batch[r], y[r], take_optional(keys, r), kept[r], origins[r]
            )
            for r in batch_slices(pipeline, batch)
        ),
    )
    return replace(found, matches=matches, zero_weights=chunk.left_out)


_REFUSALS = [
    ("imputed", "missing_values", "missing values"),
    ("unseen_category", "invalid_rows", "categories that training never met"),
]


def _measure_batch(
    pipeline: Pipeline,
    rule: DecisionRule,
    batch: Batch,
    y: Ints,
    segments: Ints | None,
    kept: Flags,
    origins: Bytes,
) -> _Measurements:
    schema = pipeline.schema
    warnings = InputBounds.of(schema).warnings(batch)
    for code, error, what in _REFUSALS:
        if names := [w.feature.name for w in warnings if w.code == code and w.is_refused(schema)]:
            detail = f"This model refuses {what}, and there are some in {listed(names)}."
            raise Invalid.at(["data"], error, detail)
    predictions = pipeline.predict(batch, rule).mask_overflow()
    scored = ScoredRows(predictions, y, weights=batch.weights, segments=segments)
    masks = {Origin(at): origins == at for at in np.unique(origins).tolist()}
    return _Measurements(
        {name: _Scores(scored[own].stats(), scored[own & kept]) for name, own in masks.items()},
        Matches(),
        SegmentStats.of(scored),
        FeatureBins(schema, pipeline.reference.edges).count(batch.values, batch.weights),
        float(np.square(or_ones(batch.weights, len(y))).sum()),
        Counter(
            {(warning.code, warning.feature.name): int(warning.rows.sum()) for warning in warnings}
        ),
        {
            (warning.code, warning.feature.name): hint
            for warning in warnings
            if (hint := warning.hint())
        },
    )


def _drift(pipeline: Pipeline, found: _Measurements, stats: PredictionStats) -> list[Drift]:
    out_of_range = [found.warnings["out_of_range", name] for name in pipeline.schema.names]
    test = DriftTest(pipeline.schema, pipeline.reference)
    counts = effective_counts(found.bins, stats.total, found.squared_weights)
    kept = counts.sum() / len(out_of_range) / stats.rows
    return test.measure(counts, np.rint(kept * np.array(out_of_range)).astype(np.int64)).entries(
        test.used
    )
