"""A table's labelled rows, partition by partition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from app.classifiers.arrays import Ints
from app.partitions import IN_PROCESS, Partitions, Runner, Tick, unwatched
from app.tables import cells
from app.tables.table import Column, Table
from app.values import Label

Relabel = Callable[[Sequence[Label]], Sequence[Label | None]]
"""Gives the class that each distinct label stands for, or None if it is no label."""


@dataclass(frozen=True)
class Piece:
    columns: Mapping[str, pa.ChunkedArray]
    rows: Ints
    """Each row's position in the table."""
    labels: Sequence[Label]
    """Those that occur here."""
    y: Ints
    """Each row's position in `labels`."""


@dataclass(frozen=True)
class Pieces:
    """A table, and who reads it."""

    table: Table
    runner: Runner = IN_PROCESS
    tick: Tick = unwatched

    @property
    def rows(self) -> int:
        return self.table.rows

    def labelled(
        self, target: Column | None, names: Sequence[str], relabel: Relabel = list
    ) -> Partitions[Piece]:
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
) -> Piece:
    names = list(dict.fromkeys([*names, target.name] if target else names))
    table, rows = load(names), np.arange(span.start, span.stop)
    if target is None:
        return Piece(dict(zip(names, table.columns, strict=True)), rows, [], np.zeros_like(rows))
    values, y = cells.distinct(table.column(target.name))
    renamed = relabel(cells.labels(values, target))
    codes = {label: k for k, label in enumerate(dict.fromkeys(x for x in renamed if x is not None))}
    y = np.array([-1 if label is None else codes[label] for label in [*renamed, None]])[y]
    if not (labelled := y >= 0).all():
        table, rows, y = table.filter(labelled), rows[labelled], y[labelled]
    columns = dict(zip(names, table.columns, strict=True))
    return Piece(columns, rows, list(codes), y)
