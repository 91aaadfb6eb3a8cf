"""Ramps, which give each number a shape that is linear between its knots and flat beyond them.

A number's terms are its score, a flag for a missing value if training had one, and for each two
neighbouring knots a ramp that rises from 0 to 1 between them. The score takes the place of the
number itself, and is linear between the knots too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Flags, Floats, Ints, any_true
from app.core.values import as_text
from app.pipeline.layout import TermLayout
from app.pipeline.steps import Names, StepBuilder, input_name
from app.pipeline.terms.base import (
    Expansion,
    Rows,
    ScorePart,
    Shares,
    Term,
    add_to_columns,
    number_repeats,
)

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Ramps(Expansion):
    name = "ramps"
    is_stepped: ClassVar[bool] = False

    knots: Annotated[Floats, "numbers", "ramp_knots"]
    """A number with fewer knots than the others repeats its last."""
    scores: Annotated[Floats, "numbers", "ramp_knots"]
    if_missing: Annotated[Floats, "numbers", "ramps"]
    """The height of each ramp for a missing number: its mean over the known ones."""

    @cached_property
    def _rises(self) -> Floats:
        return np.diff(self.scores)

    @cached_property
    def _is_ramp(self) -> Flags:
        return self._rises > 0

    @cached_property
    def _slopes(self) -> Floats:
        return (1 / np.where(self._is_ramp, np.diff(self.knots), np.inf))[:, :, None]

    @cached_property
    def _starts(self) -> Floats:
        return self.knots[:, :-1, None]

    @cached_property
    def _owners(self) -> Ints:
        """The index of each ramp's number."""
        return np.nonzero(self._is_ramp)[0]

    def size(self, layout: TermLayout) -> int:
        return len(layout.flagged) + len(self._owners)

    def positions(self, encoder: "Encoder") -> Ints:
        return np.asarray(np.r_[encoder.layout.number_terms, encoder.blocks[self.name]])

    def terms(self, encoder: "Encoder") -> list[Term]:
        layout = encoder.layout
        numbers = [layout.schema.names[at] for at in layout.number_features]
        names = [f"{name}:score" for name in numbers]
        names += [f"{numbers[number]}:missing" for number in layout.flagged]
        if self.is_stepped:
            cuts = zip(self._owners, self.knots[:, 1:][self._is_ramp].tolist(), strict=True)
            names += [f"{numbers[number]}:from {as_text(cut)}" for number, cut in cuts]
        else:
            names += number_repeats([f"{numbers[number]}:ramp" for number in self._owners])
        features = layout.number_features[self._list_owners(layout)].tolist()
        return [Term(name, (at,), TermKind.BASIS) for name, at in zip(names, features, strict=True)]

    def _list_owners(self, layout: TermLayout) -> Ints:
        """Return the index of each term's number."""
        return np.concatenate([np.arange(len(self.knots)), layout.flagged, self._owners])

    def rise(self, numbers: Floats) -> Floats:
        heights = numbers[:, None] - self._starts
        heights *= self._slopes
        np.minimum(np.fmax(heights, 0.0, out=heights), 1.0, out=heights)
        return heights

    def heights(self, rows: Rows) -> tuple[Floats, Flags]:
        """Return the ramps as numbers by ramps by rows, and the missing numbers by rows."""
        numbers = rows.values.T.take(rows.encoder.layout.number_features, 0)
        heights = self.rise(numbers)
        if any_true(missing := np.isnan(numbers)):
            number, row = missing.nonzero()
            heights[number, :, row] = self.if_missing[number]
        return heights, missing

    def score(self, heights: Floats) -> Floats:
        """Return numbers by rows."""
        return np.asarray((self._rises[:, None] @ heights)[:, 0] + self.scores[:, :1])

    def encode(self, rows: Rows) -> Floats:
        heights, missing = rows.shared(self.heights)
        flags = missing.take(rows.encoder.layout.flagged, 0)
        return np.asarray(np.concatenate([self.score(heights), flags, heights[self._is_ramp]]).T)

    def weigh(self, encoder: "Encoder", slopes: Floats, centres: Floats) -> "Shapes":
        layout = encoder.layout
        points = np.full((self.knots.shape[1] + 1, len(layout.schema.features)), np.nan)
        points[:-1, layout.number_features] = self.knots.T
        terms = self.encode(Rows.as_given(encoder, points)) - centres
        tables = np.zeros((len(self.knots), len(points), slopes.shape[1]))
        np.add.at(tables, self._list_owners(layout), terms.T[:, :, None] * slopes[:, None])
        return Shapes(self, layout.number_features, tables)

    def check(self, encoder: "Encoder") -> None:
        if (np.diff(self.knots) < 0).any() or (self._rises < 0).any():
            raise ValueError("the knots of the ramps are not in order")
        if self.if_missing.shape != self._rises.shape:
            raise ValueError("the ramps do not fit their knots")


def describe_curves(
    build: StepBuilder,
    name: str,
    feature: int,
    knots: Floats,
    table: Floats,
    *,
    is_stepped: bool = False,
) -> Names:
    """`table` has a row for each knot, and a last one for a missing value."""
    return build.interpolate(
        name, input_name(feature), knots, table[:-1], table[-1], is_stepped=is_stepped
    )


class Shapes(ScorePart):
    """For each number, a table of its effects at its knots, and then for a missing value."""

    def __init__(self, ramps: Ramps, features: Ints, tables: Floats) -> None:
        self._ramps, self._features = ramps, features
        self.tables = dict(zip(features.tolist(), tables, strict=True))
        self._lowest, self._steps = tables[:, 0], np.diff(tables[:, :-1], axis=1)
        self._all_steps = self._steps.reshape(-1, tables.shape[2])
        self._all_lowest = self._lowest.sum(axis=0, keepdims=True)
        self._of_missing = tables[:, -1] - self._weigh_each(ramps.if_missing[:, :, None])[:, 0]

    def _weigh_each(self, heights: Floats) -> Floats:
        """Return numbers by rows by classes."""
        return np.asarray(heights.swapaxes(1, 2) @ self._steps + self._lowest[:, None])

    def scores(self, rows: Rows) -> Floats:
        heights, missing = rows.shared(self._ramps.heights)
        scores: Floats = heights.reshape(len(self._all_steps), len(rows.values)).T.dot(
            self._all_steps
        )
        scores += self._all_lowest
        if any_true(missing):
            scores += missing.T @ self._of_missing
        return scores

    def explain(self, rows: Rows, contrast: Floats, by_feature: Floats) -> None:
        heights, missing = rows.shared(self._ramps.heights)
        effects = self._weigh_each(heights)
        if any_true(missing):
            effects += missing[:, :, None] * self._of_missing[:, None]
        add_to_columns(by_feature, self._features, np.vecdot(effects, contrast).T)

    def describe(self, build: StepBuilder) -> Iterator[Names]:
        for (feature, table), knots in zip(self.tables.items(), self._ramps.knots, strict=True):
            yield describe_curves(
                build, "points", feature, knots, table, is_stepped=self._ramps.is_stepped
            )

    def describe_shares(self, build: StepBuilder) -> Shares:
        return zip(self.tables, self.describe(build), strict=True)
