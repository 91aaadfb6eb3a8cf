"""Pairing two versions' predictions on the labelled rows that neither was fitted on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntFlag, auto
from functools import cached_property, partial

import numpy as np

from app.classifiers.predictions import Predictions
from app.compute.arrays import Flags, Ints
from app.compute.partitions import Partitions
from app.core.notices import Notice
from app.core.values import Label, quoted
from app.evaluation.difference import PairedRows
from app.evaluation.evaluate import batch_slices
from app.evaluation.fingerprints import HASHES, Fingerprints, SeenRows, TrainingRows, hash_rows
from app.pipeline.batch import Batch
from app.pipeline.cells import ClassMatcher
from app.pipeline.model import Pipeline
from app.tables import casts
from app.tables.features import FeatureColumns
from app.tables.reader import Chunk, TableReader
from app.tables.table import Column


@dataclass(frozen=True)
class HeldOutPredictions:
    """A new version's predictions for rows of its own table, each by a fit that left it out."""

    rows: Ints
    """Positions in the table, ascending."""
    predictions: Predictions
    candidates: int
    """Among how many the version was chosen on these same rows."""


@dataclass(frozen=True)
class ComparedVersion:
    """One of the two versions of a comparison."""

    name: str
    """As a message calls it, such as "version 3"."""
    pipeline: Pipeline
    seen: SeenRows
    group_by: str | None = None
    order_by: str | None = None
    held_out: HeldOutPredictions | None = None
    """If given, these are its only predictions."""

    @property
    def fitted_on(self) -> TrainingRows | None:
        return self.seen.fitted_on


class _Flag(IntFlag):
    """Why a row may have to be left out."""

    NOT_HELD_OUT = auto()
    TRAINED_ON = auto()
    """For certain: it is in a dataset, or in a run of rows, that a version was trained on."""
    FIRST_HAS_ROW = auto()
    SECOND_HAS_ROW = auto()
    FIRST_CANNOT_TELL = auto()
    SECOND_CANNOT_TELL = auto()
    ONLY_SECOND_HAS_GROUP = auto()


_HAS_ROW = _Flag.FIRST_HAS_ROW, _Flag.SECOND_HAS_ROW
_CANNOT_TELL = _Flag.FIRST_CANNOT_TELL, _Flag.SECOND_CANNOT_TELL
_ALL = ~_Flag(0)


@dataclass(frozen=True)
class _RowCounts:
    by_flags: Ints
    """The rows that have each combination of flags."""
    fingerprints: Sequence[Fingerprints]
    """Of the table's rows as each version sees them. Empty for one without fingerprints."""

    def __add__(self, other: "_RowCounts") -> "_RowCounts":
        merged = [a + b for a, b in zip(self.fingerprints, other.fingerprints, strict=True)]
        return _RowCounts(self.by_flags + other.by_flags, merged)

    def count(self, any_of: int, none_of: int) -> int:
        flags = np.arange(len(self.by_flags))
        return int(self.by_flags[(flags & any_of > 0) & (flags & none_of == 0)].sum())


@dataclass(frozen=True)
class Pairing:
    """Two versions with the same classes, and the columns of a table that their pairs need."""

    versions: tuple[ComparedVersion, ComparedVersion]
    inputs: Sequence[FeatureColumns]
    """For each version."""
    group: Column | None
    order: Column | None

    def read(
        self, reader: TableReader, target: Column, label_map: Mapping[str, Label]
    ) -> tuple[Partitions[PairedRows], list[Notice]]:
        """The pairs, in the second version's order of classes, and warnings of rows left out."""
        second = self.versions[1].pipeline
        classes = ClassMatcher(second.classes, second.schema.missing_values, label_map)
        names = [name for features in self.inputs for name in features.names]
        keys = [column.name for column in (self.group, self.order) if column]
        chunks = reader.read(target, names + keys, classes.match)
        counts, by_chance = chunks.map_reduce(self._count), _Flag(0)
        sees_copies = None
        for at, (version, rows) in enumerate(zip(self.versions, counts.fingerprints, strict=True)):
            known = version.fitted_on
            if version.seen.equal_by_chance(rows):
                by_chance |= _HAS_ROW[at]
            if known and not known.coarse and not rows.are_distinct and self.group is None:
                sees_copies = at
        pairs = chunks.flat_map(partial(self._pairs, _ALL & ~by_chance, sees_copies))
        return pairs, list(self._warnings(counts, by_chance))

    @cached_property
    def _class_positions(self) -> Ints:
        """For each of the second version's classes, its position among the first's."""
        first, second = (version.pipeline.classes for version in self.versions)
        return np.array(list(map(ClassMatcher(first).find, second)))

    def _labels(self, chunk: Chunk) -> Ints:
        positions = {label: k for k, label in enumerate(self.versions[1].pipeline.classes)}
        return np.array([positions[label] for label in chunk.labels], np.int64)[chunk.y]

    def _own_labels(self, chunk: Chunk, at: int) -> Ints:
        """In the order of classes of the version `at`."""
        return self._labels(chunk) if at else self._class_positions[self._labels(chunk)]

    def _batches(self, chunk: Chunk) -> list[Batch | None]:
        return [
            None if version.held_out else features.batch(chunk.columns)
            for version, features in zip(self.versions, self.inputs, strict=True)
        ]

    def _hashes(self, batches: Sequence[Batch | None]) -> list[Ints | None]:
        return [
            None if batch is None else hash_rows(version.pipeline.schema, batch)
            for version, batch in zip(self.versions, batches, strict=True)
        ]

    def _units(self, chunk: Chunk) -> Ints:
        if self.group is None:
            return chunk.rows
        return casts.hashes(chunk.columns[self.group.name]) % HASHES

    def _flags(self, chunk: Chunk, hashes: Sequence[Ints | None], units: Ints) -> Ints:
        flags = np.zeros(len(chunk.rows), np.int64)
        for at, (version, rows) in enumerate(zip(self.versions, hashes, strict=True)):
            overlap = version.seen.find(chunk.rows, rows, self._own_labels(chunk, at))
            flags[overlap.trained_on] |= _Flag.TRAINED_ON
            flags[overlap.equal] |= _HAS_ROW[at]
            flags[overlap.unchecked] |= _CANNOT_TELL[at]
            if version.held_out:
                flags[~np.isin(chunk.rows, version.held_out.rows)] |= _Flag.NOT_HELD_OUT
        first, second = (self._has_group(version, units) for version in self.versions)
        flags[second & ~first] |= _Flag.ONLY_SECOND_HAS_GROUP
        return flags

    def _has_group(self, version: ComparedVersion, groups: Ints) -> Flags:
        if version.fitted_on and self.group and version.group_by == self.group.name:
            return version.fitted_on.groups.contains(groups)
        return np.zeros(len(groups), bool)

    def _count(self, chunk: Chunk) -> _RowCounts:
        hashes = self._hashes(self._batches(chunk))
        flags = self._flags(chunk, hashes, self._units(chunk))
        unsure, fingerprints = flags & _Flag.TRAINED_ON == 0, []
        for at, (version, rows) in enumerate(zip(self.versions, hashes, strict=True)):
            if version.fitted_on and rows is not None:
                fingerprints.append(
                    Fingerprints.of(rows[unsure], self._own_labels(chunk, at)[unsure])
                )
            else:
                fingerprints.append(Fingerprints.empty())
        return _RowCounts(np.bincount(flags, minlength=_ALL + 1), fingerprints)

    def _pairs(
        self, excluded: _Flag, sees_copies: int | None, chunk: Chunk
    ) -> Iterator[PairedRows]:
        """Rows that are equal for the version `sees_copies` are one observation, given
        repeatedly."""
        batches, units, y = self._batches(chunk), self._units(chunk), self._labels(chunk)
        hashes = self._hashes(batches)
        kept = np.flatnonzero(self._flags(chunk, hashes, units) & excluded == 0)
        if sees_copies is not None and (rows_by_value := hashes[sees_copies]) is not None:
            units = rows_by_value
        weights = np.ones(len(y)) if chunk.weights is None else chunk.weights
        times = None
        if self.order is not None:
            times, _ = casts.parse_numbers(chunk.columns[self.order.name], self.order.type)
        assert batches[0] is not None
        for run in batch_slices(self.versions[0].pipeline, batches[0]):
            rows = kept[slice(*np.searchsorted(kept, [run.start, run.stop]))]
            first, second = (
                _predict(version, batch, rows, chunk.rows)
                for version, batch in zip(self.versions, batches, strict=True)
            )
            first = _reorder_classes(first, self._class_positions)
            at = None if times is None else times[rows]
            yield PairedRows(first, second, y[rows], weights[rows], units[rows], at)

    def _warnings(self, counts: _RowCounts, by_chance: _Flag) -> Iterator[Notice]:
        first, second = (version.name for version in self.versions)
        whose = first if self.versions[1].held_out else f"{first} or {second}"
        matched = _HAS_ROW[0] | _HAS_ROW[1]
        trained = _Flag.TRAINED_ON | matched & ~by_chance
        unchecked = _CANNOT_TELL[0] | _CANNOT_TELL[1]
        group = quoted(self.group.name) if self.group else ""
        for code, rows, text in [
            (
                "training_rows",
                counts.count(trained, 0),
                f"are training rows of {whose}, so the verdict leaves them out.",
            ),
            (
                "unchecked_rows",
                counts.count(unchecked, trained),
                "are left out of the verdict, since a version that was fitted on a large table "
                "can recognise its rows in only a share of any data.",
            ),
            (
                "training_groups",
                counts.count(_Flag.ONLY_SECOND_HAS_GROUP, trained | unchecked),
                f"have a value of {group} that {second} was trained on, so the verdict leaves "
                "them out.",
            ),
            (
                "equal_rows",
                counts.count(matched & by_chance, _ALL & ~by_chance),
                "equal training rows. The features have so few values that chance explains it, "
                "so the verdict counts them as new.",
            ),
        ]:
            if rows:
                yield Notice(code=code, message=f"{rows:,} of the labelled rows {text}")


def _predict(
    version: ComparedVersion, batch: Batch | None, rows: Ints, positions: Ints
) -> Predictions:
    if version.held_out:
        return version.held_out.predictions[np.searchsorted(version.held_out.rows, positions[rows])]
    assert batch is not None
    return version.pipeline.predict(batch[rows]).mask_overflow()


def _reorder_classes(predictions: Predictions, positions: Ints) -> Predictions:
    probabilities = predictions.probabilities
    return Predictions(
        predictions.scores[:, positions],
        np.argsort(positions)[predictions.choices],
        None if probabilities is None else probabilities[:, positions],
    )
