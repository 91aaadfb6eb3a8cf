"""A table's labelled rows, partition by partition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from app.classifiers.weights import weighted
from app.compute.arrays import Flags, Floats, Ints, take_optional
from app.compute.partitions import IN_PROCESS, Partitions, Runner, Tick, no_tick
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Label, listed, quoted
from app.pipeline.sampling import Sampling
from app.tables import casts
from app.tables.inline import LABELS
from app.tables.table import Column, Table

MIN_WEIGHT, MAX_WEIGHT = 1e-30, 1e30

Relabel = Callable[[Sequence[Label]], Sequence[Label | None]]
"""Gives the class that each distinct label stands for, or None if it is no label."""


@dataclass(frozen=True)
class Chunk:
    columns: Mapping[str, pa.ChunkedArray]
    rows: Ints
    """Each row's position in the table."""
    labels: Sequence[Label]
    """Those that occur here."""
    y: Ints
    """Each row's position in `labels`."""
    weights: Floats | None = None
    """Each row's weight, which is positive. None if the table is read without weights."""
    left_out: int = 0
    """How many labelled rows were left out for having the weight 0, or for their time."""

    def positions_in(self, classes: Sequence[Label]) -> Ints:
        """Each row's position among the classes, which must include all of `labels`."""
        positions = {label: k for k, label in enumerate(classes)}
        return np.array([positions[label] for label in self.labels], np.int64)[self.y]


@dataclass(frozen=True)
class TableReader:
    """A table, with the runner that loads its partitions."""

    table: Table
    runner: Runner = IN_PROCESS
    tick: Tick = no_tick
    weights: str | None = None
    """The column of row weights. A row of weight 0 is read as if it were not there."""
    since: tuple[Column, float] | None = None
    """A column of dates, and a day. A row of an earlier day is read as if it were not there."""
    selected: Ints | None = None
    """Ascending positions in the table. Other rows are read as if they were not there."""
    sampling: Sampling | None = None
    """It weights each labelled row by its class, on top of `weights`."""

    @property
    def rows(self) -> int:
        return self.table.rows

    def select(self, rows: Ints) -> "TableReader":
        """Read only these rows, and load only the partitions that hold some."""
        return replace(self, selected=rows)

    def read(
        self, target: Column | None, names: Sequence[str], relabel: Relabel = list
    ) -> Partitions[Chunk]:
        """These columns of the rows that have a label; without a target, of all rows."""
        partitions = self.table.partitions
        if self.weights is not None:
            self.require_columns(["weights"], [self.weights])
            names = [*names, self.weights]
        if self.since is not None:
            names = [*names, self.since[0].name]
        ends = pairwise(accumulate((partition.rows for partition in partitions), initial=0))
        parts = [(each, range(*span)) for each, span in zip(partitions, ends, strict=True)]
        if self.selected is not None:
            parts = [part for part in parts if len(self._offsets(part[1]))] or parts[:1]
        loaders = [
            partial(
                _load,
                partition.load,
                span,
                None if self.selected is None else self._offsets(span),
                target,
                names,
                relabel,
            )
            for partition, span in parts
        ]
        chunks: Partitions[Chunk] = Partitions(loaders, self.runner, self.tick)
        if self.since is not None:
            chunks = chunks.map(partial(_keep_since, *self.since))
        if self.weights is not None:
            chunks = chunks.map(partial(_weigh, self.weights))
        if self.sampling is not None and target is not None:
            chunks = chunks.map(partial(_undo_sampling, self.sampling, self._sampled_rows))
        return chunks

    @property
    def _sampled_rows(self) -> int:
        """Logged rows that follow the others are all that were served, and no sample."""
        log = self.table.sources.log
        return self.rows - log.rows if log and log.rows < self.rows else self.rows

    def _offsets(self, span: range) -> Ints:
        """The selected rows of a partition, counted from its start."""
        assert self.selected is not None
        within = slice(*np.searchsorted(self.selected, [span.start, span.stop]))
        return self.selected[within] - span.start

    def require_columns(self, loc: Sequence[str], names: Sequence[str]) -> None:
        """Refuse the setting at `loc` unless the table has the columns that it names."""
        present = [column.name for column in self.table.columns if column.name != LABELS]
        if unknown := [name for name in names if name not in present]:
            detail = (
                f"`{loc[-1]}` names {listed(unknown)}, but the columns are {listed(present, 30)}."
            )
            raise Invalid.at(loc, "unknown_column", detail)


def _load(
    load: Callable[[Sequence[str]], pa.Table],
    span: range,
    offsets: Ints | None,
    target: Column | None,
    names: Sequence[str],
    relabel: Relabel,
) -> Chunk:
    names = list(dict.fromkeys([*names, target.name] if target else names))
    table, rows = load(names), np.arange(span.start, span.stop)
    if offsets is not None and len(offsets) < len(rows):
        table, rows = table.take(offsets), rows[offsets]
    if target is None:
        return Chunk(dict(zip(names, table.columns, strict=True)), rows, [], np.zeros_like(rows))
    values, y = casts.distinct(table.column(target.name))
    renamed = relabel(casts.labels(values, target))
    codes = {label: k for k, label in enumerate(dict.fromkeys(x for x in renamed if x is not None))}
    y = np.array([-1 if label is None else codes[label] for label in [*renamed, None]])[y]
    if not (labelled := y >= 0).all():
        table, rows, y = table.filter(labelled), rows[labelled], y[labelled]
    columns = dict(zip(names, table.columns, strict=True))
    return Chunk(columns, rows, list(codes), y)


def _weigh(name: str, chunk: Chunk) -> Chunk:
    weights, faults = casts.parse_numbers(chunk.columns[name], "numeric")
    kept = (weights >= MIN_WEIGHT) & (weights <= MAX_WEIGHT)
    if len(bad := np.flatnonzero(~kept & (weights != 0)).tolist()):
        row, weight = int(chunk.rows[bad[0]]), weights[bad[0]]
        found = "it is missing" if np.isnan(weight) else f"it is {weight:g}"
        detail = (
            f"In row {row} (from 0), the weight {quoted(name)} must be 0 or a positive number from "
            f"{MIN_WEIGHT:g} to {MAX_WEIGHT:g}, but {faults.get(bad[0], found)}."
        )
        raise Invalid.at(["data", "rows", row, name], "invalid_weights", detail)
    return _keep(replace(chunk, weights=weights), kept)


def _undo_sampling(sampling: Sampling, sampled_rows: int, chunk: Chunk) -> Chunk:
    weights = np.where(chunk.rows < sampled_rows, sampling.weights(chunk.labels)[chunk.y], 1.0)
    return replace(chunk, weights=weighted(weights, chunk.weights))


def _keep_since(time: Column, day: float, chunk: Chunk) -> Chunk:
    return _keep(chunk, casts.numbers(chunk.columns[time.name], time.name, time.type) >= day)


def _keep(chunk: Chunk, kept: Flags) -> Chunk:
    if kept.all():
        return chunk
    columns = {key: cells.filter(kept) for key, cells in chunk.columns.items()}
    codes, y = np.unique(chunk.y[kept], return_inverse=True)
    labels = [chunk.labels[k] for k in codes.tolist()] if chunk.labels else []
    left_out = chunk.left_out + int((~kept).sum())
    return Chunk(columns, chunk.rows[kept], labels, y, take_optional(chunk.weights, kept), left_out)


def unlabelled_notices(dropped: int, target: Column) -> list[Notice]:
    message = f"{dropped:,} {'row has' if dropped == 1 else 'rows have'} no label, and went unused."
    if target.markers:
        message += f" Read as no label: {listed(target.markers)}. `missing_values` decides that."
    return [Notice(code="unlabelled_rows", message=message)] if dropped else []
