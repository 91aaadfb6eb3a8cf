"""A protected column, which is never a feature, and the groups that its cells put rows in."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Self

from app.core.values import Cell, Value, as_text
from app.pipeline import dates
from app.pipeline.batch import UNSEEN
from app.pipeline.cells import Levels, MissingMarkers, clean_category

MAX_LEVELS = 100
OTHER = "(other)"


class Proxy(Value):
    """A feature that tells a group's rows from the others."""

    feature: str
    roc_auc: float
    """Of the feature alone, cross-validated on the training rows. 0.5 says nothing, and 1 all."""


class ProtectedColumn(Value):
    """Its groups are the bands between its `cuts` if it has any, and otherwise its `levels`."""

    name: str
    levels: list[str] = []
    cuts: list[float] = []
    is_date: bool = False
    proxies: dict[str, list[Proxy]] = {}
    """By group, the strongest first."""

    @property
    def groups(self) -> list[str]:
        if not self.cuts:
            return [*sorted({*self.levels} - {OTHER}), OTHER]
        ends = [dates.iso_text(cut) if self.is_date else as_text(cut) for cut in self.cuts]
        below, above = ("before", "later") if self.is_date else ("under", "more")
        between = [f"{low} to {below} {high}" for low, high in pairwise(ends)]
        return [f"{below} {ends[0]}", *between, f"{ends[-1]} or {above}"]

    def with_levels(self, counts: Mapping[str, int], markers: MissingMarkers) -> Self:
        """Make a level of each new text, commonest first. A level has many spellings."""
        if self.cuts:
            return self
        levels = list(self.levels)
        matcher = _matcher(levels, markers)
        for text in sorted(counts, key=lambda text: (-counts[text], text)):
            if len(levels) < MAX_LEVELS and matcher.code(text) == UNSEEN:
                levels.append(clean_category(text))
                matcher = _matcher(levels, markers)
        return self.model_copy(update={"levels": levels})

    def grouper(self, markers: MissingMarkers) -> Callable[[Cell], str | None]:
        """Return a function from a cell to its group, or to None if the cell has no value."""
        if self.cuts:
            return partial(self._find_band, self.groups, markers)
        return partial(self._find_level, _matcher(self.levels, markers))

    def _find_level(self, matcher: Levels, cell: Cell) -> str | None:
        code = matcher.code(cell)
        return None if math.isnan(code) else OTHER if code == UNSEEN else self.levels[int(code)]

    def _find_band(self, bands: list[str], markers: MissingMarkers, cell: Cell) -> str | None:
        if cell is not None and cell not in markers and math.isfinite(x := self.number(cell)):
            return bands[bisect_right(self.cuts, x)]
        return None

    def number(self, cell: bool | int | float | str) -> float:
        """The cell as a number or in days. NaN if it cannot be read."""
        with suppress(ValueError):
            return dates.days(as_text(cell)) if self.is_date else float(as_text(cell))
        return math.nan


def _matcher(levels: list[str], markers: MissingMarkers) -> Levels:
    return Levels({level: code for code, level in enumerate(levels)}, markers)
