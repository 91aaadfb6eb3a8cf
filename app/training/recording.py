"""Making a `TrainingRecord`, and reading its held-out scores back."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.sample import hash_uniform
from app.classifiers.weights import sampling_shares
from app.compute.arrays import Floats
from app.evaluation.fingerprints import HASHES, Fingerprints, TrainingRows, hash_rows, hash_runs
from app.evaluation.new_rows import read_times
from app.pipeline.schema import Schema
from app.tables import casts
from app.tables.reader import Chunk, TableReader
from app.tables.table import Column
from app.training.data.columns import target_column
from app.training.data.training_data import Examples, TrainingData
from app.training.held_out import HeldOut
from app.training.record import HeldOutScores, TrainingRecord

MAX_SCORED_ROWS = 50_000
MAX_SCORES = 400_000


def record_training(
    data: TrainingData, reader: TableReader, group: str | None, folds: Sequence[HeldOut]
) -> TrainingRecord:
    rows = data.fingerprints
    groups = none = Fingerprints.empty()
    if group is not None:
        groups = reader.read(None, [group]).map_reduce(partial(_group_fingerprints, group))
    coarse = rows.repeat_by_chance(data.stats.subsample.batch, data.whole.n_rows)
    runs = data.examples.map_reduce(partial(_run_fingerprints, data.schema)) if coarse else none
    runs = runs if runs.are_distinct else none
    fitted_on = TrainingRows(rows, groups, runs, np.array(coarse), _find_newest(data, reader))
    return TrainingRecord(fitted_on, _sample_scores(folds, len(data.classes)))


def restore_folds(stored: HeldOutScores, schema: Schema) -> list[HeldOut]:
    probabilities = stored.probabilities if len(stored.probabilities) else None
    amounts = dict(zip(schema.amounts, stored.amounts, strict=False))
    rows = HeldOut(
        Predictions(stored.scores, stored.choices, probabilities, amounts=amounts),
        stored.y,
        stored.known,
        weights=stored.weights if len(stored.weights) else None,
        groups=stored.groups if len(stored.groups) else None,
        segments=stored.segments if stored.segments.size else None,
    )
    return [rows[stored.folds == fold] for fold in np.unique(stored.folds)]


def _find_newest(data: TrainingData, reader: TableReader) -> Floats:
    """Only labelled rows count. The newest rows of an export often have no label yet."""
    time = data.schema.time
    name = time.name if time else data.validation.order_by
    if (column := next((c for c in reader.table.columns if c.name == name), None)) is None:
        return np.zeros(0)
    column = column.model_copy(update={"type": time.type}) if time else column
    chunks = reader.read(target_column(reader.table, data.schema.target), [column.name])
    newest = chunks.map_reduce(partial(_latest_time, column), max)
    return np.array([newest] if np.isfinite(newest) else [], float)


def _latest_time(time: Column, chunk: Chunk) -> float:
    return float(np.fmax.reduce(read_times(time, chunk), initial=-np.inf))


def _run_fingerprints(schema: Schema, examples: Examples) -> Fingerprints:
    return Fingerprints.of(hash_runs(hash_rows(schema, examples.batch), examples.y))


def _group_fingerprints(name: str, chunk: Chunk) -> Fingerprints:
    return Fingerprints.of(casts.hashes(chunk.columns[name]) % HASHES)


def _sample_scores(folds: Sequence[HeldOut], n_classes: int) -> HeldOutScores:
    none, no_scores, no_amounts = np.zeros(0, np.int64), np.zeros((0, n_classes)), np.zeros((0, 0))
    if not (total := sum(len(fold.y) for fold in folds)):
        return HeldOutScores(
            none,
            no_scores,
            no_scores,
            none,
            none,
            none > 0,
            np.zeros(0),
            none,
            none[:, None],
            no_amounts,
        )
    rows = reduce(add, folds)
    counts = np.bincount(rows.y, minlength=n_classes)
    shares = sampling_shares(counts, min(MAX_SCORED_ROWS, MAX_SCORES / n_classes))
    # Negative keys make this sample independent of the earlier ones, which hash row positions.
    chances = hash_uniform(-1 - np.arange(total))
    chosen, rows = chances < shares[rows.y], rows.draw(chances, shares)
    predictions = rows.predictions.mask_overflow()
    return HeldOutScores(
        np.repeat(np.arange(len(folds)), [len(fold.y) for fold in folds])[chosen],
        predictions.scores,
        no_scores if predictions.probabilities is None else predictions.probabilities,
        predictions.choices,
        rows.y,
        rows.known,
        np.zeros(0) if rows.weights is None else rows.weights,
        none if rows.groups is None else rows.groups,
        np.zeros((len(rows.y), 0), np.int64) if rows.segments is None else rows.segments,
        np.array(list(predictions.amounts.values())) if predictions.amounts else no_amounts,
    )
