"""The first pass over a table: its labels, categories and words, in bounded memory.

Only labelled rows are counted. Measurements are not read.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from app.config.limits import Limits
from app.core.values import Label
from app.pipeline.cells import MissingMarkers
from app.pipeline.words import words
from app.tables import casts, vectors
from app.tables.reader import Chunk, TableReader
from app.tables.table import Column
from app.training.data.columns import ColumnRoles
from app.training.data.spellings import merge_spellings

MAX_COUNTED = 100_000


@dataclass(frozen=True)
class Frequencies:
    """How often each text occurs. Past `MAX_COUNTED` of them, the rarest are forgotten."""

    counts: Counter[str]
    cells: int
    distinct: int
    """Exact until some are forgotten; after that, one that recurs may be counted again."""

    @classmethod
    def of_values(cls, column: pa.ChunkedArray) -> "Frequencies":
        """Weights are not counted. They may depend on the label, and these counts choose the
        levels for the test rows too."""
        values, positions = casts.distinct(column)
        sizes = np.bincount(positions + 1, minlength=len(values) + 1)[1:]
        top = np.argsort(-sizes, kind="stable")[:MAX_COUNTED]
        counts: Counter[str] = Counter()
        for text, size in zip(casts.texts(values.take(top)), sizes[top].tolist(), strict=True):
            counts[text] += size
        return cls(counts, len(column) - column.null_count, len(counts) + len(values) - len(top))

    @classmethod
    def of_words(cls, column: pa.ChunkedArray) -> "Frequencies":
        """Each word is counted once for every row that holds it."""
        counts: Counter[str] = Counter()
        for text in casts.texts(column.drop_null().combine_chunks()):
            counts.update(set(words(text)))
        return cls(_commonest(counts), counts.total(), len(counts))

    def __add__(self, other: "Frequencies") -> "Frequencies":
        shared = len(self.counts.keys() & other.counts.keys())
        counts = _commonest(self.counts + other.counts)
        return Frequencies(
            counts, self.cells + other.cells, self.distinct + other.distinct - shared
        )

    def as_levels(self, markers: MissingMarkers) -> "Frequencies":
        """With the spellings of each level counted as one."""
        counts = merge_spellings(self.counts, markers)
        return Frequencies(counts, self.cells, self.distinct - len(self.counts) + len(counts))

    def most_common(self) -> list[str]:
        return _rank(self.counts)


def _rank(counts: Counter[str]) -> list[str]:
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)


def _commonest(counts: Counter[str]) -> Counter[str]:
    if len(counts) <= MAX_COUNTED:
        return counts
    return Counter({text: counts[text] for text in _rank(counts)[:MAX_COUNTED]})


@dataclass(frozen=True)
class ValueCounts:
    labels: list[Counter[Label]]
    """One for each partition."""
    columns: dict[str, Frequencies]
    left_out: int
    """The labelled rows that were left out for their weight or their time."""

    def __add__(self, other: "ValueCounts") -> "ValueCounts":
        return ValueCounts(
            self.labels + other.labels,
            {name: mine + other.columns[name] for name, mine in self.columns.items()},
            self.left_out + other.left_out,
        )

    @property
    def label_counts(self) -> Counter[Label]:
        return sum(self.labels, Counter())


def count_values(reader: TableReader, roles: ColumnRoles, limits: Limits) -> ValueCounts:
    counted = [
        column
        for column in roles.features
        if column.type in ("categorical", "text", "vector") or column.name in roles.counters
    ]
    count = partial(_count_chunk, counted, limits)
    chunks = reader.read(roles.target, [c.name for c in counted], roles.relabel)
    found, markers = chunks.map_reduce(count), MissingMarkers(reader.table.missing_values)
    categories = [column.name for column in counted if column.type == "categorical"]
    levels = {name: found.columns[name].as_levels(markers) for name in categories}
    return replace(found, columns=found.columns | levels)


def check_class_count(count: int, limits: Limits) -> None:
    remedy = "Choose a column of classes as the target."
    limits.enforce("max_classes", count, "The target has at least {} distinct labels", remedy)


def _count_chunk(counted: list[Column], limits: Limits, chunk: Chunk) -> ValueCounts:
    check_class_count(len(chunk.labels), limits)
    columns = {column.name: _count_column(column, chunk) for column in counted}
    sizes = np.bincount(chunk.y, minlength=len(chunk.labels)).tolist()
    return ValueCounts(
        [Counter(dict(zip(chunk.labels, sizes, strict=True)))],
        columns,
        chunk.left_out,
    )


def _count_column(column: Column, chunk: Chunk) -> Frequencies:
    """Count a text's words, a vector's lengths, or any other column's values."""
    cells = chunk.columns[column.name]
    if column.type == "text":
        return Frequencies.of_words(cells)
    if column.type == "vector":
        return Frequencies.of_values(vectors.lengths(cells))
    return Frequencies.of_values(cells)
