"""The numbers that the conditions of `rules` test. In order, they are:

    numbers    each number, with a fixed value in place of a missing one
    flags      for each number that had missing values in training, whether it is missing
    calendar   the hour, weekday and month of dates
    tables     a function of one category: whether it is a level, or that level's rate or count
    formulas   the difference, product or ratio of two numbers
    crosses    the rate of a combination of two or three categories

A rate or a count is stored as the index of its bin, which is all that a condition needs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np

from app.compute.arithmetic import Operation
from app.compute.arrays import Floats, Ints, any_true
from app.pipeline.layout import TermLayout
from app.pipeline.steps import Names, StepBuilder, input_name
from app.pipeline.terms.base import Rows
from app.pipeline.terms.calendar import describe_parts, find_parts
from app.pipeline.terms.categories import Slots, describe_lookup

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder

OPERATIONS: tuple[Operation, ...] = "subtract", "multiply", "divide"
ZERO_DIVISOR = 2.0**-40
"""Takes the place of a divisor that is nearer to 0, so that a ratio is large but finite."""
LEVEL_BITS = 17
DIGITS = np.exp2(LEVEL_BITS * np.arange(3), dtype=np.float64)
"""A cell's key has its levels as digits, and is exact in a double."""
CROSS_BITS = 3 * LEVEL_BITS


def apply_operation(operation: int, first: Floats, second: Floats) -> Floats:
    if OPERATIONS[operation] == "divide":
        second = np.where(np.abs(second) < ZERO_DIVISOR, ZERO_DIVISOR, second)
    return np.asarray(getattr(np, OPERATIONS[operation])(first, second))


@dataclass(frozen=True, eq=False)
class RuleColumns:
    fills: Annotated[Floats, "numbers"]
    table_features: Annotated[Ints, "tables"]
    table_sizes: Annotated[Ints, "tables"]
    table_entries: Annotated[Floats, "entries"]
    """The tables end to end. Each has an entry for every slot of its category."""
    operations: Annotated[Ints, "formulas"]
    """Indices into `OPERATIONS`. They ascend."""
    operands: Annotated[Ints, "formulas", "operands"]
    cross_tables: Annotated[Ints, "crosses", "digits"]
    """The tables that give each category's level. A cross of two names the second twice."""
    cross_defaults: Annotated[Floats, "crosses"]
    cell_keys: Annotated[Ints, "cells"]
    """Each is its cross's index, shifted by `CROSS_BITS`, plus the cell's key. They ascend."""
    cell_values: Annotated[Floats, "cells"]

    @cached_property
    def _tables(self) -> list[Floats]:
        return np.split(self.table_entries, self.table_sizes.cumsum())[:-1]

    @cached_property
    def _slots(self) -> Slots:
        return Slots(self.table_features.tolist(), self._tables)

    @cached_property
    def _by_operation(self) -> list[tuple[int, Ints, Ints]]:
        present = np.unique(self.operations).tolist()
        return [(each, *self.operands[self.operations == each].T) for each in present]

    def owners(self, layout: TermLayout) -> list[tuple[int, ...]]:
        """Return the positions of the features that each column is made of."""
        numbers = layout.number_features
        single = [*numbers, *numbers[layout.flagged], *(at for at, _ in layout.calendar)]
        several = [*numbers[self.operands], *self.table_features[self.cross_tables]]
        return [(int(at),) for at in (*single, *self.table_features)] + [
            tuple(dict.fromkeys(each.tolist())) for each in several
        ]

    def calendar_columns(self, layout: TermLayout) -> range:
        start = len(layout.number_features) + len(layout.flagged)
        return range(start, start + len(layout.calendar))

    def __call__(self, rows: Rows) -> Floats:
        """Return columns by rows."""
        layout = rows.encoder.layout
        numbers = rows.values.T.take(layout.number_features, 0)
        if any_true(missing := np.isnan(numbers)):
            numbers = np.where(missing, self.fills[:, None], numbers)
        blocks = [numbers, missing.take(layout.flagged, 0)]
        if layout.calendar:
            blocks.append(np.fmax(rows.shared(find_parts).T, -1))
        if len(self.table_features):
            blocks.append(tables := self.table_entries.take(self._slots(rows).T))
        for operation, first, second in self._by_operation:
            blocks.append(
                apply_operation(operation, numbers.take(first, 0), numbers.take(second, 0))
            )
        if len(self.cross_tables):
            blocks.append(self._find_cells(DIGITS @ tables.take(self.cross_tables, 0)))
        return np.concatenate(blocks)

    @cached_property
    def _cross_starts(self) -> Ints:
        return np.arange(len(self.cross_tables))[:, None] << CROSS_BITS

    def _find_cells(self, keys: Floats) -> Floats:
        wanted = keys.astype(np.int64) + self._cross_starts
        at = self.cell_keys.searchsorted(wanted)
        is_known = self.cell_keys.take(at, mode="clip") == wanted
        return np.where(
            is_known, self.cell_values.take(at, mode="clip"), self.cross_defaults[:, None]
        )

    def describe(self, encoder: "Encoder", build: StepBuilder) -> Names:
        layout = encoder.layout
        cells = list(map(input_name, layout.number_features))
        numbers = build.apply("known", "coalesce", cells, self.fills)
        flags = [build.is_missing(cells[number]) for number in layout.flagged]
        parts = build.apply("known", "coalesce", build.shared(describe_parts, encoder), -1)
        tables = [
            describe_lookup(build, "level", feature, table[:, None])[0]
            for feature, table in zip(self.table_features.tolist(), self._tables, strict=True)
        ]
        formulas = []
        for operation, *sides in self._by_operation:
            first, second = ([numbers[at] for at in side] for side in sides)
            if OPERATIONS[operation] == "divide":
                low = build.apply("divisor", "if_less", -ZERO_DIVISOR, second, ZERO_DIVISOR, second)
                second = build.apply("divisor", "if_less", second, ZERO_DIVISOR, low, second)
            formulas += build.apply("formula", OPERATIONS[operation], first, second)
        crosses = []
        for cross, digits in enumerate(self.cross_tables):
            [key] = build.linear("cell", [tables[at] for at in digits], DIGITS[:, None])
            own = self.cell_keys >> CROSS_BITS == cross
            values = np.append(self.cell_values[own], self.cross_defaults[cross])
            keys = self.cell_keys[own] - (cross << CROSS_BITS)
            crosses += build.lookup("cross", key, values[:, None], keys)
        return numbers + flags + parts + tables + formulas + crosses

    def check(self, layout: TermLayout) -> None:
        slots = {c.feature: len(c.slots) for c in layout.categories + layout.sparse_categories}
        sizes = [slots.get(feature) for feature in self.table_features.tolist()]
        indices = [
            (self.operations, len(OPERATIONS)),
            (self.operands, len(self.fills)),
            (self.cross_tables, len(sizes)),
        ]
        if (
            sizes != self.table_sizes.tolist()
            or self.table_sizes.sum() != len(self.table_entries)
            or any(((used < 0) | (used >= size)).any() for used, size in indices)
            or (self.operands.shape[1], self.cross_tables.shape[1]) != (2, len(DIGITS))
            or (np.diff(self.operations) < 0).any()
            or (np.diff(self.cell_keys) <= 0).any()
        ):
            raise ValueError("the columns of its rules do not fit the features")
