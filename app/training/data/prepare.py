"""From a table and a request to `TrainingData`, in two passes.

The first reads only labels and categories. The second summarises and fingerprints the rows. Rows
that repeat, or a number that turns out to be constant, each cost one more.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from app.classifiers.catalogue import CLASSIFIERS
from app.classifiers.moments import Scatter
from app.classifiers.weights import sampling_shares
from app.config.limits import MB, Limits
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Label
from app.evaluation.fingerprints import Fingerprints
from app.evaluation.segments import Segmentation
from app.pipeline.batch import UNSEEN
from app.pipeline.sampling import Sampling
from app.pipeline.schema import Feature, Schema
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
from app.training.data.dates import resolve_dates
from app.training.data.features import complete_schema, draft_schema, schema_notices
from app.training.data.misreadings import misreading_notices
from app.training.data.options import attach_options
from app.training.data.panel import infer_panel
from app.training.data.personal_values import with_personal_values
from app.training.data.protected import read_protected, with_protected
from app.training.data.splitting import choose_splitting, is_time_in_digits, limit_to_window
from app.training.data.summaries import Summariser
from app.training.data.superseded import leave_out_superseded, superseded_notices
from app.training.data.training_data import MAX_MOMENT_CELLS, Examples, FoldStats, TrainingData
from app.training.data.value_counts import ValueCounts, check_class_count, count_values
from app.training.folds import FoldAssigner, Splitter, fold_assigners
from app.training.request import TrainingSpec, Validation

MAX_HELD_BYTES = 360 * MB
"""Rows that take more are read again from storage in every pass."""
SAMPLE_ROWS = 30_000
SAMPLE_CELLS = 4_000_000
MIN_FUSED_ROWS = 30_000
"""From this many rows, a pass saved is worth gathering class moments with the summary."""
SMALL_WEIGHT = 0.4

Profile = tuple[FoldStats, Fingerprints]


def prepare_data(
    reader: TableReader, spec: TrainingSpec, limits: Limits, serving: Sequence[Feature] = ()
) -> tuple[TrainingData, list[Notice]]:
    table, validation = reader.table, spec.validation or Validation()
    roles, reader = (
        assign_roles(table, spec, [each.name for each in serving]),
        replace(reader, weights=spec.weights),
    )
    value_counts = count_values(reader, roles, limits)
    roles, inferred = infer_panel(reader, roles, value_counts, spec)
    roles = replace(roles, time_in_digits=is_time_in_digits(reader, roles))
    reader, superseded = leave_out_superseded(reader, roles)
    inferred += superseded_notices(superseded, roles)
    if spec.window_days is not None:
        reader = limit_to_window(reader, roles, spec.window_days)
    if spec.window_days is not None or superseded:
        value_counts = count_values(reader, roles, limits)
    counts = value_counts.label_counts
    if value_counts.left_out and not counts:
        raise Invalid.at(["weights"], "invalid_weights", "Every labelled row has the weight 0.")
    check_class_count(len(counts), limits)
    declared = {roles.target.name, spec.target} & spec.types.keys()
    check_na_is_no_class(roles.target, list(counts), table.missing_values)
    classes = find_classes(counts, roles.target, typed_by_hand=table.from_file and not declared)
    positive = find_positive_class(classes, spec.positive_class)
    draft = attach_options(draft_schema(roles, value_counts, table, spec), spec, classes, positive)
    width = draft.width
    limits.enforce("max_columns", width, "With its vectors, a row holds {} values", "Send fewer.")
    splitting = choose_splitting(reader, roles, validation)
    roles, asked = splitting.roles, splitting.describe(validation)
    splitter = Splitter.of(asked, counts, width, auto=spec.algorithm == "auto")

    reader = replace(reader, sampling=Sampling.of(spec.sampling, classes))
    features = FeatureColumns.of_training(draft, roles.features)
    segmentation = Segmentation.read(reader, asked.segments, ["validation", "segments"])
    segmentation = replace(segmentation, protected=read_protected(reader, roles.protected))
    names = features.names + roles.keys + segmentation.columns
    examples = reader.read(roles.target, names, roles.relabel).map_each(
        partial(_examples, features, roles, segmentation, classes, assign)
        for assign in fold_assigners(splitter, splitting, value_counts, classes, asked.seed)
    )
    fits = _bytes(draft, value_counts) <= min(MAX_HELD_BYTES, limits.job_memory_bytes // 4)
    examples = examples.cache() if fits else examples
    sizes = np.array([counts[label] for label in classes])
    shares = sampling_shares(sizes, min(SAMPLE_ROWS, SAMPLE_CELLS / width))
    n_folds = len(splitter.fold_ids)
    scatter = _choose_scatter(spec, draft, counts.total(), n_folds * len(classes))
    summariser = Summariser(draft, len(classes), n_folds if spec.validation else 1, scatter)
    summarise = partial(FoldStats.of, summariser, n_folds, shares)
    stats, fingerprints = examples.map_reduce(partial(_profile, summarise, draft), _merge_profiles)
    sample = draft.mask_special(stats.subsample.batch.values)
    schema = complete_schema(draft, stats.overall.features, sample)
    schema = resolve_dates(schema, sample, spec, serving)
    if [each.used for each in schema.features] != [each.used for each in draft.features]:
        fingerprints = examples.map_reduce(partial(Examples.fingerprints, schema=schema))
    schema = with_protected(schema, segmentation.protected, stats.subsample)
    schema = with_personal_values(schema, segmentation, stats.subsample, reader)
    copies = None
    if not roles.keys:
        copies = Copies.find(schema, stats.subsample, counts.total(), splitter, asked.seed)
    if copies is not None:
        examples = examples.map(copies.regroup)
        examples = examples.cache() if fits else examples
        stats = examples.map_reduce(summarise)

    data = TrainingData(
        classes,
        schema,
        spec.preprocess,
        asked,
        splitter,
        not roles.keys and copies is None,
        examples,
        stats,
        fingerprints,
        _count_pooled_rows(schema, value_counts),
        limits.job_memory_bytes,
        positive=positive,
        clustered=roles.group is not None,
        segmentation=segmentation,
    )
    unlabelled = table.rows - counts.total() - value_counts.left_out - superseded
    notices = unlabelled_notices(unlabelled, roles.target) + inferred + schema_notices(schema)
    notices += _warn_of_small_weights(stats)
    notices += splitting.notices() if spec.validation else []
    notices += [copies.notice()] if copies and spec.validation else []
    return data, notices + misreading_notices(schema, sample, value_counts, table, spec.types)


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


def _count_pooled_rows(schema: Schema, value_counts: ValueCounts) -> dict[int, float]:
    return {
        schema.names.index(name): max(value_counts.columns[name].counts[level] for level in levels)
        for name, levels in schema.pooled.items()
    }


def _choose_scatter(spec: TrainingSpec, schema: Schema, rows: int, groups: int) -> Scatter | None:
    """Return the class moments to gather with the summary, where that saves a long pass."""
    method, preprocess = CLASSIFIERS.get(spec.algorithm), spec.preprocess
    if (
        method is None
        or rows < MIN_FUSED_ROWS
        or preprocess.expand
        or preprocess.select
        or schema.special_values
        or groups * schema.width**2 > MAX_MOMENT_CELLS
        or not all(
            each.is_predictor and each.type in ("numeric", "date") for each in schema.features
        )
    ):
        return None
    return method.scatter


def _profile(
    summarise: Callable[[Examples], FoldStats], schema: Schema, examples: Examples
) -> Profile:
    return summarise(examples), examples.fingerprints(schema)


def _merge_profiles(first: Profile, second: Profile) -> Profile:
    return first[0] + second[0], first[1] + second[1]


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
