"""Run the data check over a table's new rows: each source as a whole, and each of its months."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import NamedTuple

from app.classifiers.predictions import Predictions
from app.classifiers.sample import hash_uniform
from app.compute.arrays import take_optional
from app.core.notices import Notice
from app.core.values import Label
from app.evaluation.data_check import BadCells, DataCheck
from app.evaluation.evaluate import batch_slices
from app.evaluation.pairing import ComparedVersion, Keys
from app.evaluation.periods import SourceRows
from app.evaluation.scored_rows import MAX_KEPT_CELLS, ScoredRows
from app.tables.features import FeatureColumns
from app.tables.reader import Chunk, TableReader
from app.tables.table import Column


class Findings(NamedTuple):
    notices: list[Notice]
    datasets: list[str]
    """The ids of those in which something was found."""


@dataclass(frozen=True)
class _Evidence:
    cells: BadCells
    sample: ScoredRows

    def __add__(self, other: "_Evidence") -> "_Evidence":
        return _Evidence(self.cells + other.cells, self.sample + other.sample)


def check_sources(
    version: ComparedVersion,
    sources: Sequence[SourceRows],
    reader: TableReader,
    keys: Keys,
    target: Column | None = None,
    label_map: Mapping[str, Label] = {},
) -> Findings:
    """Without a `target`, only the features are checked."""
    check, found = version.check, Findings([], [])
    features = FeatureColumns.match(check.pipeline.schema, reader.table.columns)
    names, relabel = features.names + keys.names, version.relabel(label_map)
    tests = sum(len(source.periods) + (len(source.periods) > 1) for source in sources)
    for source in sources:
        rows = sum(len(period.rows) for period in source.periods)
        share = MAX_KEPT_CELLS / len(check.pipeline.classes) / rows if target else 0
        gather = partial(_gather, check, features, keys, share)
        parts = {
            period.name: reader.select(period.rows).read(target, names, relabel).map_reduce(gather)
            for period in source.periods
        }
        notices = _check(check, parts, tests)
        if len(parts) > 1 and not notices:
            notices = _check(check, {source.name: reduce(add, parts.values())}, tests)
        found.notices.extend(notices)
        if notices and source.dataset:
            found.datasets.append(source.dataset)
    return found


def _check(check: DataCheck, parts: Mapping[str, _Evidence], tests: int) -> list[Notice]:
    """A faulty feature upsets the predictions, so the labels are then not checked against them."""
    return [
        notice.model_copy(update={"message": f"In {name}: {notice.message}"})
        for name, part in parts.items()
        for notice in check.check_cells(part.cells, tests) or check.check_labels(part.sample, tests)
    ]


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
    return _Evidence(check.count_cells(batch), scored)
