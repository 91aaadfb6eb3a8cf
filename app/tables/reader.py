"""A table's labelled rows, partition by partition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from app.classifiers.arrays import Ints
from app.notices import Notice
from app.partitions import IN_PROCESS, Partitions, Runner, Tick, no_tick
from app.tables import casts
from app.tables.table import Column, Table
from app.values import Label, listed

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


@dataclass(frozen=True)
class TableReader:
    """A table, and who reads it."""

    table: Table
    runner: Runner = IN_PROCESS
    tick: Tick = no_tick

    @property
    def rows(self) -> int:
        return self.table.rows

    def read(
        self, target: Column | None, names: Sequence[str], relabel: Relabel = list
    ) -> Partitions[Chunk]:
        """These columns of the rows that have a label; without a target, of all rows."""
        partitions = self.table.partitions
        starts = accumulate((partition.rows for partition in partitions), initial=0)
        loaders = [
            partial(
                _load, partition.load, range(start, start + partition.rows), target, names, relabel
            )
            for partition, start in zip(partitions, starts, strict=False)
        ]
        return Partitions(loaders, self.runner, self.tick)


def _load(
    load: Callable[[Sequence[str]], pa.Table],
    span: range,
    target: Column | None,
    names: Sequence[str],
    relabel: Relabel,
) -> Chunk:
    names = list(dict.fromkeys([*names, target.name] if target else names))
    table, rows = load(names), np.arange(span.start, span.stop)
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


def unlabelled_notices(dropped: int, target: Column) -> list[Notice]:
    message = f"{dropped:,} {'row has' if dropped == 1 else 'rows have'} no label, and went unused."
    if target.markers:
        message += f" Read as no label: {listed(target.markers)}. `missing_values` decides that."
    return [Notice(code="unlabelled_rows", message=message)] if dropped else []
