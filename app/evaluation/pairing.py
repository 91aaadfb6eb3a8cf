"""Pairing two versions' predictions on the labelled rows that neither was fitted on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.weights import or_ones
from app.compute.arrays import Flags, Ints
from app.compute.partitions import Partitions
from app.core.notices import Notice
from app.core.values import Label, quoted
from app.evaluation.data_check import DataCheck
from app.evaluation.difference import PairedRows
from app.evaluation.evaluate import batch_slices
from app.evaluation.fingerprints import HASHES, hash_rows
from app.evaluation.new_rows import NewRows, Origin, SeenRows, read_times
from app.pipeline.batch import Batch
from app.pipeline.cells import ClassMatcher
from app.pipeline.model import Pipeline
from app.tables import casts
from app.tables.features import FeatureColumns
from app.tables.reader import Chunk, Relabel, TableReader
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
    check: DataCheck
    decision: Mapping[str, Any]
    """The `decision` of its request, with only the field that was given."""
    group_by: str | None = None
    held_out: HeldOutPredictions | None = None
    """If given, these are its only predictions."""

    def relabel(self, label_map: Mapping[str, Label]) -> Relabel:
        pipeline = self.pipeline
        return ClassMatcher(pipeline.classes, pipeline.schema.missing_values, label_map).match


class Keys(NamedTuple):
    """The columns that make a table's rows dependent."""

    group: Column | None = None
    time: Column | None = None

    @property
    def names(self) -> list[str]:
        return [column.name for column in self if column]

    def units(self, chunk: Chunk) -> Ints:
        """A key that is equal for the rows of a group. A row without one stands alone."""
        if self.group is None:
            return chunk.rows
        cells = chunk.columns[self.group.name]
        return np.where(cells.is_valid().to_numpy(), casts.hashes(cells) % HASHES, chunk.rows)


@dataclass(frozen=True)
class Pairing:
    """Two versions with the same classes."""

    versions: tuple[ComparedVersion, ComparedVersion]
    keys: Keys
    new_rows: Sequence[NewRows]
    """For each version, but for one that has `held_out` predictions."""

    def choose_rows(self, reader: TableReader) -> tuple[Ints, list[Notice]]:
        """The rows on which a verdict may rest, and warnings of the others."""

        def have(*origins: Origin, new: bool) -> Flags:
            flags = [
                np.isin(each.origins, [o for o in origins if (o in each.new_origins) == new])
                for each in self.new_rows
            ]
            return np.asarray(np.any(flags, axis=0))

        first, second = self.versions
        trained = have(Origin.DATASET, Origin.RUN, Origin.EQUAL, new=False)
        unchecked = have(Origin.UNCHECKED, new=False) & ~trained
        kept = ~(trained | unchecked | have(Origin.UNLABELLED, new=False))
        grouped = kept & self._find_memorised_groups(reader)
        kept &= ~grouped
        whose = first.name if second.held_out else f"{first.name} or {second.name}"
        group = quoted(self.keys.group.name) if self.keys.group else ""
        left_out = "so the verdict leaves them out."
        reasons = [
            ("training_rows", trained, f"are training rows of {whose}, {left_out}"),
            (
                "unchecked_rows",
                unchecked,
                "are left out of the verdict, since a version that was fitted on a large table "
                "can recognise its rows in only a share of any data.",
            ),
            (
                "training_groups",
                grouped,
                f"have a value of {group} that {second.name} was trained on, {left_out}",
            ),
            (
                "equal_rows",
                kept & have(Origin.RUN, Origin.EQUAL, new=True),
                "equal training rows in their features. Chance explains that, or their labels "
                "show them to be new observations, so the verdict counts them as new.",
            ),
        ]
        warnings = [
            Notice(code=code, message=f"{rows.sum():,} of the labelled rows {text}")
            for code, rows, text in reasons
            if rows.any()
        ]
        rows = np.flatnonzero(kept)
        return np.intersect1d(rows, second.held_out.rows) if second.held_out else rows, warnings

    def read(
        self, reader: TableReader, target: Column, label_map: Mapping[str, Label]
    ) -> Partitions[PairedRows]:
        """The pairs, in the second version's order of classes."""
        inputs = [
            None if each.held_out else FeatureColumns.match(each.seen.schema, reader.table.columns)
            for each in self.versions
        ]
        names = [name for features in inputs if features for name in features.names]
        copies = [at for at, each in enumerate(self.new_rows) if each.has_copies]
        sees_copies = copies[-1] if copies and self.keys.group is None else None
        # The origins are as long as the table, and need not go to every worker.
        pairs = partial(Pairing(self.versions, self.keys, ())._pair, inputs, sees_copies)
        relabel = self.versions[1].relabel(label_map)
        return reader.read(target, names + self.keys.names, relabel).flat_map(pairs)

    @cached_property
    def class_positions(self) -> Ints:
        """For each of the second version's classes, its position among the first's."""
        first, second = (version.pipeline.classes for version in self.versions)
        return np.array(list(map(ClassMatcher(first).find, second)))

    def _find_memorised_groups(self, reader: TableReader) -> Flags:
        """The rows of groups that only the second version knows. Later rows of them are what it
        will meet in service, so those count."""
        found, group = np.zeros(reader.rows, bool), self.keys.group
        first, second = (
            each.seen.fitted_on.groups
            if each.seen.fitted_on and group and each.group_by == group.name and not each.held_out
            else None
            for each in self.versions
        )
        if group is None or second is None:
            return found
        for chunk in reader.read(None, [group.name]):
            units = self.keys.units(chunk)
            found[chunk.rows] = second.contains(units) & ~(
                first.contains(units) if first else np.False_
            )
        return np.asarray(found & (self.new_rows[1].origins != Origin.LATER))

    def _pair(
        self, inputs: Sequence[FeatureColumns | None], sees_copies: int | None, chunk: Chunk
    ) -> Iterator[PairedRows]:
        """Rows that are equal for the version `sees_copies` are one observation."""
        batches = [features.batch(chunk.columns) if features else None for features in inputs]
        y, units = chunk.positions_in(self.versions[1].pipeline.classes), self.keys.units(chunk)
        if sees_copies is not None and (batch := batches[sees_copies]) is not None:
            units = hash_rows(self.versions[sees_copies].pipeline.schema, batch)
        weights = or_ones(chunk.weights, len(y))
        times = read_times(self.keys.time, chunk) if self.keys.time else None
        assert batches[0] is not None
        for rows in batch_slices(self.versions[0].pipeline, batches[0]):
            first, second = (
                _predict(version, batch, rows, chunk.rows)
                for version, batch in zip(self.versions, batches, strict=True)
            )
            # Either version's costs may price the predictions of both.
            amounts = {**first.amounts, **second.amounts}
            first = replace(_reorder_classes(first, self.class_positions), amounts=amounts)
            second = replace(second, amounts=amounts)
            at = None if times is None else times[rows]
            yield PairedRows(first, second, y[rows], weights[rows], units[rows], at)


def _predict(
    version: ComparedVersion, batch: Batch | None, rows: slice, positions: Ints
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
