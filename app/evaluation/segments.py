"""Metrics for each value of some columns, and a warning where the model is clearly worse."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from app.compute.arrays import Ints
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import quoted
from app.evaluation.definitions import METRICS
from app.evaluation.intervals import Uncertainty, intervals, measure_uncertainty
from app.evaluation.schemas import Metrics, SegmentMetrics, SegmentResult
from app.evaluation.scored_rows import ScoredRows
from app.evaluation.statistics import PredictionStats
from app.pipeline.cells import MissingMarkers
from app.pipeline.protected import ProtectedColumn
from app.tables import casts
from app.tables.reader import Chunk, TableReader

MAX_VALUES = 100
CAPACITY = 1 << 14
"""Distinct scores for each segment. More are binned, as they are for the whole table."""

MIN_ROWS = 10
MIN_GAP = 0.03
FALSE_ALARMS = 0.05
MAX_WARNINGS = 10
_COMPARED = ("accuracy", "roc_auc")

Name = tuple[str, str | None]
"""A column and one of its values, as the text of a category."""


@dataclass(frozen=True)
class SegmentStats:
    """The totals of each segment, by its key."""

    by_key: Mapping[int, PredictionStats] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: ScoredRows) -> Self:
        return cls({key: part.stats(capacity=CAPACITY) for key, part in split_by_segment(rows)})

    def __add__(self, other: "SegmentStats") -> "SegmentStats":
        mine, theirs = self.by_key, other.by_key
        shared = {key: mine[key] + theirs[key] for key in mine.keys() & theirs.keys()}
        return SegmentStats({**mine, **theirs, **shared})


@dataclass(frozen=True)
class Segmentation:
    """The segments that a request asks for, and the groups of its protected columns."""

    names: Sequence[Name] = ()
    protected: Sequence[ProtectedColumn] = ()
    missing_values: Sequence[str] = ()

    @classmethod
    def read(cls, reader: TableReader, columns: Sequence[str], loc: Sequence[str]) -> Self:
        """List the columns' values, in one pass. `loc` is the setting that names the columns."""
        if not (columns := list(dict.fromkeys(columns))):
            return cls()
        reader.require_columns(loc, columns)
        chunks = replace(reader, weights=None).read(None, columns)
        found = chunks.map_reduce(partial(_list_values, loc), partial(_merge_values, loc))
        return cls(
            [(column, value) for column in columns for value in [*sorted(found[column]), None]]
        )

    @property
    def _segmented(self) -> list[str]:
        return list(dict.fromkeys(column for column, _ in self.names))

    @property
    def columns(self) -> list[str]:
        return self._segmented + [column.name for column in self.protected]

    def list_keys(self) -> Iterator[tuple[Name, int]]:
        """Each segment and each group, with the key that its rows have."""
        yield from ((name, _segment_key(*name)) for name in self.names)
        for column in self.protected:
            for group in column.groups:
                yield (column.name, group), group_key(column.name, group)

    def keys(self, chunk: Chunk) -> Ints | None:
        """Return each row's segments and then its groups, as rows by columns."""
        keys = [_find_keys(chunk, name, _segment_key) for name in self._segmented]
        for column in self.protected:
            group = column.grouper(MissingMarkers(self.missing_values))
            keys.append(_find_keys(chunk, column.name, group_key, group))
        return np.column_stack(keys) if keys else None

    def report(
        self, stats: SegmentStats, sample: ScoredRows, overall: Metrics, positive: int | None
    ) -> tuple[list[SegmentResult] | None, list[Notice]]:
        """Return the segments that have rows, and warnings. `sample` gives the intervals."""
        if not self.names:
            return None, []
        samples, segments, gaps = dict(split_by_segment(sample)), [], []
        for name in self.names:
            if (found := stats.by_key.get(_segment_key(*name))) is None:
                continue
            rows = samples.get(_segment_key(*name))
            known = {} if rows is None else measure_uncertainty(rows, found.rows, positive)
            segments.append(_describe(name, replace(found, positive=positive), known))
            share = found.total / (overall.weight or overall.rows)
            gaps.append(_largest_gap(segments[-1], known, overall, share))
        tests = len(_COMPARED) * max(1, len(segments))
        needed = NormalDist().inv_cdf(1 - FALSE_ALARMS / tests)
        worse = sorted((gap for gap in gaps if gap and gap[0] > needed), key=lambda gap: -gap[0])
        return segments, [notice for _, notice in worse[:MAX_WARNINGS]]


def _segment_key(column: str, value: str | None) -> int:
    return xxh3_64_intdigest(repr((column, value)).encode()) >> 1


def group_key(column: str, group: str | None) -> int:
    """Negative, so that a column can be both a segment and protected."""
    return ~_segment_key(column, group)


def _find_keys(
    chunk: Chunk,
    column: str,
    key: Callable[[str, str | None], int],
    rename: Callable[[str | None], str | None] = lambda text: text,
) -> Ints:
    values, positions = casts.distinct(chunk.columns[column])
    known = [key(column, rename(text)) for text in [*casts.texts(values), None]]
    return np.array(known, np.int64)[positions]


def split_by_segment(rows: ScoredRows) -> Iterator[tuple[int, ScoredRows]]:
    columns: Iterable[Ints] = () if rows.segments is None else rows.segments.T
    return ((key, rows[keys == key]) for keys in columns for key in np.unique(keys).tolist())


def _list_values(loc: Sequence[str], chunk: Chunk) -> dict[str, set[str]]:
    found = {
        column: set(casts.texts(casts.distinct(cells)[0][: MAX_VALUES + 1]))
        for column, cells in chunk.columns.items()
    }
    return _merge_values(loc, found, found)


def _merge_values(
    loc: Sequence[str], first: dict[str, set[str]], second: dict[str, set[str]]
) -> dict[str, set[str]]:
    merged = {column: values | second[column] for column, values in first.items()}
    for column, values in merged.items():
        if len(values) > MAX_VALUES:
            detail = (
                f"`segments` takes columns of up to {MAX_VALUES} values, and {quoted(column)} has "
                "more. Add a column that puts its values in bands, and name that."
            )
            raise Invalid.at(loc, "invalid_request", detail)
    return merged


def _describe(
    name: Name, stats: PredictionStats, known: Mapping[str, Uncertainty]
) -> SegmentResult:
    values: dict[str, Any] = {
        name: stats.score(name) for name in SegmentMetrics.model_fields if name in METRICS
    }
    metrics = SegmentMetrics(
        **values,
        actual=(stats.confusion.sum(axis=1) / stats.total).tolist(),
        predicted=(stats.confusion.sum(axis=0) / stats.total).tolist(),
        intervals=intervals(values, known),
    )
    return SegmentResult(column=name[0], value=name[1], rows=stats.rows, metrics=metrics)


def _largest_gap(
    segment: SegmentResult, known: Mapping[str, Uncertainty], overall: Metrics, share: float
) -> tuple[float, Notice] | None:
    """Return the clearest shortfall against all rows, in standard errors, with its warning.

    The segment is `share` of all rows, which narrows both the gap and its variance.
    """
    gaps = []
    for name in _COMPARED:
        value, usual = getattr(segment.metrics, name), getattr(overall, name)
        if name not in known or None in (value, usual) or known[name].rows < MIN_ROWS:
            continue
        if share > 1 - 1e-9 or usual - value < MIN_GAP * (1 - share):
            continue
        # A segment that is wrong in every row shows no variance of its own.
        variance = max(known[name].variance, usual * (1 - usual) / known[name].rows / 2, 1e-24)
        shown = "missing" if segment.value is None else quoted(segment.value)
        title = METRICS[name].title
        message = (
            f"Where {quoted(segment.column)} is {shown} ({segment.rows:,} rows), the model is "
            f"clearly worse: its {title} is {value:.3f}, against {usual:.3f} on all rows."
        )
        notice = Notice(code="weak_segment", message=message)
        gaps.append(((usual - value) / np.sqrt(variance * (1 - share)), notice))
    return max(gaps, key=lambda gap: gap[0], default=None)
