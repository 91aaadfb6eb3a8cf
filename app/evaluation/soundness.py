"""Run the data check over a table's new rows: each source as a whole, and each of its months."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.sample import hash_uniform
from app.compute.arrays import Ints, take_optional
from app.core.notices import Notice
from app.core.values import Label, quoted
from app.evaluation.data_check import BadCells, DataCheck
from app.evaluation.evaluate import batch_slices
from app.evaluation.new_rows import SeenRows
from app.evaluation.pairing import ComparedVersion, Keys
from app.evaluation.periods import PeriodRows, SourceRows, times_of
from app.evaluation.scored_rows import MAX_KEPT_CELLS, ScoredRows
from app.pipeline.dates import MICROSECONDS_PER_DAY, from_digits
from app.tables.features import FeatureColumns
from app.tables.reader import Chunk, TableReader
from app.tables.table import Column

MAX_DAYS_AFTER_TODAY, MAX_DAYS_AFTER_TRAINING = 31, 367


class Findings(NamedTuple):
    notices: list[Notice]
    datasets: list[str]
    """The ids of those in which something was found."""
    other_rows: list[Ints]
    """The rows of each period in which something was found, outside the datasets."""


@dataclass(frozen=True)
class _Evidence:
    cells: BadCells
    zeros: Ints
    """By feature, how many cells are 0."""
    sample: ScoredRows

    def __add__(self, other: "_Evidence") -> "_Evidence":
        return _Evidence(
            self.cells + other.cells, self.zeros + other.zeros, self.sample + other.sample
        )


def check_sources(
    version: ComparedVersion,
    sources: Sequence[SourceRows],
    reader: TableReader,
    keys: Keys,
    target: Column | None = None,
    label_map: Mapping[str, Label] = {},
) -> Findings:
    """Without a `target`, only the features are checked."""
    check, found = version.check, Findings([], [], [])
    features = FeatureColumns.match(check.pipeline.schema, reader.table.columns)
    names, relabel = features.names + keys.names, version.relabel(label_map)
    tests = sum(len(source.periods) + (len(source.periods) > 1) for source in sources)
    for source in sources:
        rows = sum(len(period.rows) for period in source.periods)
        share = MAX_KEPT_CELLS / len(check.pipeline.classes) / rows if target else 0
        gather = partial(_gather, check, features, keys, share)
        parts = [
            (period, reader.select(period.rows).read(target, names, relabel).map_reduce(gather))
            for period in source.periods
        ]
        results = [(period, _check(check, period.name, part, tests)) for period, part in parts]
        if len(parts) > 1 and not any(notices for _, notices in results):
            whole = PeriodRows(source.name, np.concatenate([each.rows for each in source.periods]))
            evidence = reduce(add, (part for _, part in parts))
            results = [(whole, _check(check, whole.name, evidence, tests))]
        results += _check_dates(version.seen, source, reader) if target else []
        found.notices.extend(notice for _, notices in results for notice in notices)
        suspect = [period.rows for period, notices in results if notices]
        if source.dataset is None:
            found.other_rows.extend(suspect)
        elif suspect:
            found.datasets.append(source.dataset)
    return found


def _check(check: DataCheck, name: str, part: _Evidence, tests: int) -> list[Notice]:
    """A faulty feature upsets the predictions, so the labels are then not checked against them."""
    notices = check.check_cells(part.cells, tests)
    if not notices and len(part.sample.y):
        notices = [*check.check_zeros(part.zeros / part.cells.rows, part.sample)]
        notices = notices or check.check_labels(part.sample, tests)
    return [each.model_copy(update={"message": f"In {name}: {each.message}"}) for each in notices]


def _check_dates(
    seen: SeenRows, source: SourceRows, reader: TableReader
) -> Iterator[tuple[PeriodRows, list[Notice]]]:
    """`window_days` counts back from the newest row, so a mistyped year would shut out every later
    month. Simulated rows may lie in the future too, but they follow on from the training rows."""
    if not (seen.schema.has_dated_rows and seen.time and seen.time.name == seen.schema.time_column):
        return
    newest = seen.newest
    if seen.schema.time_in_digits:
        newest = from_digits(newest) / MICROSECONDS_PER_DAY
    limit = max(time.time() / 86_400 + MAX_DAYS_AFTER_TODAY, newest + MAX_DAYS_AFTER_TRAINING)
    last, column = source.periods[-1], seen.time.model_copy(update={"type": "date"})
    if len(rows := last.rows[times_of(reader, last.rows, column) > limit]):
        message = (
            f"In {source.name}: {quoted(column.name)} lies in the future in {len(rows):,} of the "
            "labelled rows, and over a year after the older version's last. Check the year."
        )
        notice = Notice(code="future_time", message=message, feature=column.name)
        yield PeriodRows(source.name, rows), [notice]


def _gather(
    check: DataCheck, features: FeatureColumns, keys: Keys, share: float, chunk: Chunk
) -> _Evidence:
    pipeline, batch = check.pipeline, features.batch(chunk.columns, chunk.rows)
    kept = hash_uniform(chunk.rows) < share
    sample = batch[kept]
    parts = [pipeline.predict(sample[rows]) for rows in batch_slices(pipeline, sample)]
    scored = ScoredRows(
        Predictions.concatenate(parts).mask_overflow(),
        (chunk.positions_in(pipeline.classes) if chunk.labels else chunk.y)[kept],
        weights=take_optional(chunk.weights, kept),
        groups=keys.units(chunk)[kept] if keys.group else None,
    )
    return _Evidence(check.count_cells(batch), (batch.values == 0).sum(axis=0), scored)
