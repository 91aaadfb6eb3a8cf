"""Which rows of a table are new to a version, and which it was fitted on.

A row that equals a training row need not be that row. A customer may look the same as last month,
and a few categories can be combined in only so many ways. So each row first gets an `Origin`, and
the table as a whole then shows which origins count as new. No row is chosen by its own label, since
that would bias whatever is measured on the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from app.compute.arrays import Bytes, Floats, Ints
from app.evaluation.fingerprints import Fingerprints, TrainingRows, hash_rows
from app.pipeline.batch import Batch
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema
from app.tables import casts
from app.tables.features import FeatureColumns
from app.tables.reader import Chunk, Relabel, TableReader
from app.tables.table import Column

MIN_RELABELLED = 5
MIN_RELABELLED_SHARE = 0.6
"""Of what shuffled labels give. An export of last month and this one gives under 0.4."""
MIN_CHECKED = 300
"""If none of so many rows is a training row, then under 1% of the unchecked ones are."""


class Origin(IntEnum):
    """How a row relates to a version's training rows. The first that applies holds."""

    UNLABELLED = 0
    DATASET = 1
    """It is in a dataset that the version was trained on."""
    LATER = 2
    """Its time is later than that of any training row."""
    RUN = 3
    """It is in a run of rows that the training table had too."""
    EQUAL = 4
    """Its features equal those of a training row."""
    UNCHECKED = 5
    """The version did not keep the fingerprints that would tell."""
    DIFFERENT = 6


@dataclass(frozen=True)
class Matches:
    """Totals over a table, which show whether its equal rows are training rows."""

    counts: Ints = field(default_factory=lambda: np.zeros(len(Origin), np.int64))
    """The rows of each origin."""
    fingerprints: Fingerprints = field(default_factory=Fingerprints.empty)
    """Of the rows that only their own features can place."""
    relabelled: int = 0
    """The equal rows whose label no equal training row had."""
    relabelled_if_shuffled: int = 0

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(
            self.counts + other.counts,
            self.fingerprints + other.fingerprints,
            self.relabelled + other.relabelled,
            self.relabelled_if_shuffled + other.relabelled_if_shuffled,
        )

    @property
    def have_new_labels(self) -> bool:
        """A copy keeps its label, and a new observation gets one of its own."""
        expected = MIN_RELABELLED_SHARE * self.relabelled_if_shuffled
        return self.relabelled >= max(MIN_RELABELLED, expected)


@dataclass(frozen=True)
class SeenRows:
    """What is known of the rows of one table that a version was trained on."""

    schema: Schema
    fitted_on: TrainingRows | None = None
    """None for a version that kept no fingerprints."""
    spans: Sequence[range] = ()
    """The parts of the table that are datasets on which it was trained."""
    time: Column | None = None
    newest: float = np.inf
    """The latest `time` of a training row."""

    @property
    def columns(self) -> list[str]:
        """Those that `find` needs besides the features."""
        return [self.time.name] if self.time else []

    def find(self, chunk: Chunk, batch: Batch, y: Ints) -> tuple[Bytes, Matches]:
        """Return each row's origin. `y` is in the version's own order of classes."""
        origins = np.full(len(y), Origin.DIFFERENT, np.uint8)
        if self.time is not None:
            origins[read_times(self.time, chunk) > self.newest] = Origin.LATER
        for span in self.spans:
            origins[slice(*np.searchsorted(chunk.rows, [span.start, span.stop]))] = Origin.DATASET
        if (known := self.fitted_on) is None or (origins == Origin.DATASET).all():
            return origins, Matches(np.bincount(origins, minlength=len(Origin)))
        hashes, is_open = hash_rows(self.schema, batch), origins == Origin.DIFFERENT
        is_equal = is_open & known.rows.contains(hashes)
        origins[is_open & ~known.rows.covers(hashes)] = Origin.UNCHECKED
        origins[is_equal] = Origin.EQUAL
        origins[is_open & known.find_runs(hashes, y)] = Origin.RUN
        is_open &= origins != Origin.RUN
        labels = y[is_equal], np.random.default_rng(0).permutation(y[is_equal])
        return origins, Matches(
            np.bincount(origins, minlength=len(Origin)),
            Fingerprints.of(hashes[is_open], y[is_open]),
            *(int((~known.rows.contains_pairs(hashes[is_equal], each)).sum()) for each in labels),
        )

    def new_origins(self, matches: Matches) -> list[Origin]:
        """The origins whose rows count as new, in a table with these totals."""
        new, known = [Origin.LATER, Origin.DIFFERENT], self.fitted_on
        has_ids = any(feature.unused_because == "identifier" for feature in self.schema.features)
        if matches.have_new_labels:
            # Where few customers change or leave, whole runs of them recur too.
            return [*new, Origin.EQUAL, Origin.UNCHECKED, *([Origin.RUN] if has_ids else [])]
        by_chance = bool(known and known.coarse and not known.rows.overlap(matches.fingerprints))
        if by_chance:
            new.append(Origin.EQUAL)
        equal, different = matches.counts[[Origin.EQUAL, Origin.DIFFERENT]]
        if (by_chance or not equal) and equal + different >= MIN_CHECKED:
            new.append(Origin.UNCHECKED)
        return new


class NewRows(NamedTuple):
    origins: Bytes
    """One for each row of the table."""
    new_origins: list[Origin]
    has_copies: bool
    """Whether rows that are equal for the version are one observation, given repeatedly."""

    @property
    def positions(self) -> Ints:
        return np.flatnonzero(np.isin(self.origins, self.new_origins))


def find_new_rows(
    pipeline: Pipeline, seen: SeenRows, reader: TableReader, target: Column, relabel: Relabel
) -> NewRows:
    """`relabel` gives the version's classes."""
    features = FeatureColumns.match(pipeline.schema, reader.table.columns)
    origins, matches = np.zeros(reader.rows, np.uint8), Matches()
    chunks = reader.read(target, features.names + seen.columns, relabel)
    for rows, found, more in chunks.map(partial(_find_origins, pipeline, features, seen)):
        origins[rows], matches = found, matches + more
    is_fine = seen.fitted_on is not None and not seen.fitted_on.coarse
    has_copies = is_fine and not matches.fingerprints.are_distinct
    return NewRows(origins, seen.new_origins(matches), has_copies)


def read_times(time: Column, chunk: Chunk) -> Floats:
    """NaN where a row has none."""
    return casts.parse_numbers(chunk.columns[time.name], time.type)[0]


def _find_origins(
    pipeline: Pipeline, features: FeatureColumns, seen: SeenRows, chunk: Chunk
) -> tuple[Ints, Bytes, Matches]:
    batch = features.batch(chunk.columns, chunk.rows)
    return chunk.rows, *seen.find(chunk, batch, chunk.positions_in(pipeline.classes))
