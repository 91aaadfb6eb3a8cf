"""From a table and a request to `TrainingData`, in two passes, or three if rows repeat."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from app.errors import Invalid
from app.evaluation.segments import Segmentation
from app.limits import MB, Limits
from app.notices import Notice
from app.pipeline.batch import UNSEEN
from app.pipeline.schema import Schema
from app.tables import casts
from app.tables.features import FeatureColumns
from app.tables.reader import Chunk, TableReader, unlabelled_notices
from app.training.data.columns import (
    ColumnRoles,
    assign_roles,
    check_na_is_no_class,
    find_classes,
    find_positive_class,
)
from app.training.data.copies import Copies
from app.training.data.features import complete_schema, draft_schema, schema_notices
from app.training.data.misreadings import misreading_notices
from app.training.data.training_data import Examples, FoldStats, TrainingData
from app.training.data.value_counts import ValueCounts, check_class_count, count_values
from app.training.folds import FoldAssigner, Splitter, fold_assigners
from app.training.request import TrainingSpec, Validation
from app.values import Label

MAX_HELD_BYTES = 360 * MB
"""Rows that take more are read again from storage in every pass."""
SAMPLE_ROWS = 30_000
SAMPLE_CELLS = 4_000_000
SMALL_WEIGHT = 0.4


def prepare_data(
    reader: TableReader, spec: TrainingSpec, limits: Limits
) -> tuple[TrainingData, list[Notice]]:
    table, asked = reader.table, spec.validation or Validation()
    roles, reader = assign_roles(table, spec), replace(reader, weights=spec.weights)
    value_counts = count_values(reader, roles, limits)
    counts = value_counts.label_counts
    if value_counts.zero_weights and not counts:
        raise Invalid.at(["weights"], "invalid_weights", "Every labelled row has the weight 0.")
    check_class_count(len(counts), limits)
    declared = {roles.target.name, spec.target} & spec.types.keys()
    check_na_is_no_class(roles.target, list(counts), table.missing_values)
    classes = find_classes(counts, roles.target, typed_by_hand=table.from_file and not declared)
    spec.params.check(classes)
    draft = draft_schema(roles, value_counts, table, spec)
    width = draft.width
    limits.enforce("max_columns", width, "With its vectors, a row holds {} values", "Send fewer.")
    splitter = Splitter.of(asked, counts.total(), width)

    features = FeatureColumns.of_training(draft, roles.features)
    segmentation = Segmentation.read(reader, asked.segments, ["validation", "segments"])
    names = features.names + roles.keys + segmentation.columns
    examples = reader.read(roles.target, names, roles.relabel).map_each(
        partial(_examples, features, roles, segmentation, classes, assign)
        for assign in fold_assigners(splitter, roles, value_counts, classes, asked.seed)
    )
    fits = _bytes(draft, value_counts) <= min(MAX_HELD_BYTES, limits.job_memory_bytes // 4)
    examples = examples.cache() if fits else examples
    share = min(SAMPLE_ROWS, SAMPLE_CELLS / width) / counts.total()
    summarise = partial(FoldStats.of, draft, (len(splitter.fold_ids), len(classes)), share)
    stats = examples.fold(summarise)
    schema = complete_schema(draft, stats.summary(splitter.fold_ids), stats.subsample.batch.values)
    copies = None
    if not roles.keys:
        copies = Copies.find(schema, stats.subsample, counts.total(), splitter, asked.seed)
    if copies is not None:
        examples = examples.map(copies.regroup)
        examples = examples.cache() if fits else examples
        stats = examples.fold(summarise)

    data = TrainingData(
        classes,
        schema,
        spec.preprocess,
        splitter,
        not roles.keys and copies is None,
        examples,
        stats,
        positive=find_positive_class(classes, spec.positive_class),
        clustered=roles.group is not None,
        segmentation=segmentation,
    )
    unlabelled = table.rows - counts.total() - value_counts.zero_weights
    notices = unlabelled_notices(unlabelled, roles.target) + schema_notices(schema)
    notices += _warn_of_small_weights(stats)
    notices += [copies.notice()] if copies and spec.validation else []
    return data, notices + misreading_notices(
        schema, stats.subsample.batch.values, value_counts, table, spec.types
    )


def _examples(
    features: FeatureColumns,
    roles: ColumnRoles,
    segmentation: Segmentation,
    classes: Sequence[Label],
    assign: FoldAssigner,
    chunk: Chunk,
) -> Examples:
    positions = {label: k for k, label in enumerate(classes)}
    y = np.array([positions[label] for label in chunk.labels], np.int64)[chunk.y]
    schema = features.schema
    batch = replace(features.batch(chunk.columns, chunk.rows), weights=chunk.weights)
    for name in schema.pooled:  # Categories too rare to be stored by name are pooled too.
        at = schema.names.index(name)
        codes = batch.values[:, at]
        codes[codes == UNSEEN] = len(schema.features[at].categories or ())
    groups = None if roles.group is None else casts.hashes(chunk.columns[roles.group])
    return Examples(batch, y, chunk.rows, assign(chunk, y), groups, segmentation.keys(chunk))


def _warn_of_small_weights(stats: FoldStats) -> list[Notice]:
    mean = stats.totals.sum() / stats.counts.sum()
    message = (
        f"The weights average {mean:.3g}, and a weight counts as that many rows. Standard errors, "
        "smoothing and `firth` therefore see a smaller table. Rescale the weights to average 1."
    )
    return [Notice(code="small_weights", message=message)] if mean < SMALL_WEIGHT else []


def _bytes(schema: Schema, value_counts: ValueCounts) -> int:
    words = sum(value_counts.columns[name].cells for name in schema.vocabularies)
    return 8 * (schema.width + 3) * value_counts.label_counts.total() + 12 * words
