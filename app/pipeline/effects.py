"""Read the shapes of features and pairs from a linear method's weights on a fitted basis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.classifiers.base import Linear
from app.classifiers.effects import (
    KernelSummary,
    LinearParameters,
    Points,
    RuleSummary,
    Shape,
    Surface,
)
from app.compute.arrays import Floats, Ints
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder
from app.pipeline.layout import LOWEST_SLOT
from app.pipeline.scorer import LinearScorer
from app.pipeline.terms.base import Rows, ScorePart
from app.pipeline.terms.calendar import LABELS, Calendar
from app.pipeline.terms.categories import Indicators, Lookups
from app.pipeline.terms.kernel import Kernel, Similarities
from app.pipeline.terms.pairs import Pairs
from app.pipeline.terms.ramps import Ramps, Shapes
from app.pipeline.terms.rules import WeightedRules
from app.pipeline.terms.special_values import SpecialValues

MAX_PAIR_VALUES = 14
AVERAGED_ROWS = 100


class _Grid(NamedTuple):
    """The values at which one feature is shown."""

    values: Points
    rows: Ints
    """Where each value is in the feature's tables: a number's knots, or a category's slots."""
    cells: Floats
    """Each value as a batch holds it."""
    shares: Floats
    """Roughly the share of the training rows that each value stands for."""


@dataclass(frozen=True)
class Effects:
    encoder: Encoder
    classifier: Linear

    def describe(self) -> LinearParameters:
        kernel = self.encoder.basis.get("kernel")
        return LinearParameters(
            base=self.classifier.intercepts.tolist(),
            shapes=self.shapes(),
            pairs=self.surfaces() or None,
            kernel=self._summarise_kernel(kernel) if isinstance(kernel, Kernel) else None,
            rules=self._summarise_rules(self._rules) if self._rules else None,
        )

    @cached_property
    def _parts(self) -> list[ScorePart]:
        return LinearScorer(self.encoder, self.classifier.weights, self.classifier.intercepts).parts

    @cached_property
    def _rules(self) -> WeightedRules | None:
        return next((part for part in self._parts if isinstance(part, WeightedRules)), None)

    def shapes(self) -> list[Shape]:
        shapes = [*self._list_feature_shapes(), *self.calendar_shapes()]
        return sorted(shapes, key=lambda shape: -shape.size)

    def _list_feature_shapes(self) -> Iterator[Shape]:
        kernel = next((part for part in self._parts if isinstance(part, Similarities)), None)
        tables = {
            feature: table
            for part in self._parts
            if isinstance(part, Shapes | Lookups)
            for feature, table in part.tables.items()
        }
        for feature, grid in self._grids.items():
            effects = tables[feature][grid.rows]
            response = np.zeros(effects.shape)
            if kernel and feature in self.encoder.inputs.grids:
                response += kernel.dependence(feature, self._inputs[grid.rows], AVERAGED_ROWS)
            if self._rules:
                response += self._rules.feature_dependence(feature, self._vary(feature, grid.cells))
            yield self._build_feature_shape(feature, grid, effects, response)

    def _build_feature_shape(
        self, at: int, grid: _Grid, effects: Floats, response: Floats
    ) -> Shape:
        layout, details = self.encoder.layout, dict[str, object]()
        feature = layout.schema.features[at]
        if codes := feature.options.special_values:
            special = self.own_effects(at, np.array(codes)).T.tolist()
            details |= {"special_values": codes, "special_effects": special}
        if codes or at in layout.worst:
            effects = self.own_effects(at, grid.cells)
        if self.encoder.ramps.is_stepped and feature.type != "categorical":
            details["stepped"] = True
        return self._build_shape(at, grid, effects, response).model_copy(update=details)

    def own_effects(self, feature: int, cells: Floats) -> Floats:
        """Return what a feature adds by itself, as cells by classes."""
        rows, n_classes = self._vary(feature, cells), len(self.classifier.intercepts)
        effects = np.zeros((n_classes, *rows.values.shape))
        for (group, _), part in zip(self.encoder.groups, self._parts, strict=True):
            if isinstance(group, Ramps | Indicators | SpecialValues):
                for contrast, by_feature in zip(np.eye(n_classes), effects, strict=True):
                    part.explain(rows, np.tile(contrast, (len(cells), 1)), by_feature)
        return effects[:, :, feature].T

    def _vary(self, feature: int, cells: Floats) -> Rows:
        """Return a row for each of these cells of the feature, in which all else is missing."""
        values = np.full((len(cells), len(self.encoder.layout.schema.features)), np.nan)
        values[:, feature] = cells
        return Rows(self.encoder, Batch(values))

    def calendar_shapes(self) -> Iterator[Shape]:
        """In the order of the layout's `calendar`."""
        encoder = self.encoder
        if not isinstance(calendar := encoder.basis.get("calendar"), Calendar):
            return
        for index, (terms, steps) in enumerate(calendar.tabulate(encoder)):
            feature, part = encoder.layout.calendar[index]
            x = (steps - encoder.centres[terms]) * encoder.gains[terms]
            effects = x @ self.classifier.weights[terms]
            shares = np.append(-np.diff(encoder.centres[terms], prepend=1, append=0), 0)
            response = self._rules.part_dependence(index) if self._rules else 0 * effects
            places = np.arange(len(steps))
            grid = _Grid([*LABELS[part], None], places, places.astype(float), shares)
            shape = self._build_shape(feature, grid, effects, response)
            yield shape.model_copy(update={"part": part})

    def _build_shape(self, feature: int, grid: _Grid, effects: Floats, response: Floats) -> Shape:
        overall = (effects + response - grid.shares @ response).T
        return Shape(
            feature=self.encoder.layout.schema.names[feature],
            values=grid.values,
            effects=effects.T.tolist(),
            overall=overall.tolist(),
            size=_measure_size(overall, grid.shares),
        )

    def surfaces(self) -> list[Surface]:
        if not isinstance(pairs := self.encoder.basis.get("pairs"), Pairs):
            return []
        factors, owners = pairs.factors(self._inputs), np.array(pairs.owners(self.encoder)).T
        surfaces = [
            self._build_surface(pairs, factors, pair, np.flatnonzero((owners == pair).all(axis=1)))
            for pair in dict.fromkeys(map(tuple, owners.tolist()))
        ]
        return sorted(surfaces, key=lambda surface: -surface.size)

    def _build_surface(
        self, pairs: Pairs, factors: Floats, features: tuple[int, ...], products: Ints
    ) -> Surface:
        encoder, terms = self.encoder, self.encoder.blocks["pairs"].start + products
        first, second = (_shorten(self._grids[feature]) for feature in features)
        left = factors[first.rows][:, pairs.left[products]]
        right = factors[second.rows][:, pairs.right[products]]
        x = (left[:, None] * right - encoder.centres[terms]) * encoder.gains[terms]
        effects = np.moveaxis(x @ self.classifier.weights[terms], -1, 0)
        names, shares = encoder.layout.schema.names, np.outer(first.shares, second.shares)
        return Surface(
            features=(names[features[0]], names[features[1]]),
            values=(first.values, second.values),
            effects=effects.tolist(),
            size=_measure_size(effects.reshape(len(effects), -1), shares.ravel()),
        )

    def _summarise_kernel(self, kernel: Kernel) -> KernelSummary:
        owners, names = self.encoder.inputs.owners, self.encoder.layout.schema.names
        spreads = np.bincount(owners, kernel.landmarks.var(axis=0))
        shares = spreads / (spreads.sum() or 1)
        return KernelSummary(
            landmarks=len(kernel.landmarks),
            shares={names[at]: round(float(shares[at]), 2) for at in np.unique(owners)},
        )

    def _summarise_rules(self, rules: WeightedRules) -> RuleSummary:
        sizes, names = rules.feature_sizes(), self.encoder.layout.schema.names
        return RuleSummary(
            trees=len(rules.trees.leaves),
            shares={names[at]: round(sizes[at] / sizes.sum(), 2) for at in np.flatnonzero(sizes)},
        )

    @cached_property
    def _inputs(self) -> Floats:
        return self.encoder.inputs.on_grids(self.encoder)

    @cached_property
    def _grids(self) -> dict[int, _Grid]:
        encoder, layout, grids = self.encoder, self.encoder.layout, {}
        flags = dict(zip(layout.flagged, encoder.centres[layout.n_base_terms :], strict=False))
        for number, feature in enumerate(layout.number_features.tolist()):
            padded, missing = encoder.ramps.knots[number], flags.get(number, 0)
            knots, rows = np.unique(padded, return_index=True)
            shares = np.append(np.full(len(knots), (1 - missing) / len(knots)), missing)
            cells = np.append(layout.schema.features[feature].avoid_codes(knots), np.nan)
            rows = np.append(rows, len(padded))
            grids[feature] = _Grid([*knots.tolist(), None], rows, cells, shares)
        for category in layout.categories + layout.sparse_categories:
            values: Points = list(category.levels)
            cells, shares = category.first_codes, encoder.means[category.terms]
            if category.has_missing:
                values[-1], cells = None, np.append(cells, np.nan)
            rows = np.nan_to_num(cells - LOWEST_SLOT).astype(np.int64)
            shares = shares if shares.any() else shares + 1
            grids[category.feature] = _Grid(values, rows, cells, shares)
        return dict(sorted(grids.items()))


def _shorten(grid: _Grid) -> _Grid:
    """Keep all knots of a number, or the commonest levels of a category."""
    if not any(isinstance(value, str) for value in grid.values):
        return grid
    kept = np.sort(np.argsort(-grid.shares, kind="stable")[:MAX_PAIR_VALUES])
    values = [grid.values[at] for at in kept]
    return _Grid(values, grid.rows[kept], grid.cells[kept], grid.shares[kept])


def _measure_size(effects: Floats, shares: Floats) -> float:
    """Return the root mean square of the difference between two classes' effects."""
    mean_square = shares @ effects.var(axis=0, ddof=1) / (shares.sum() or 1)
    return float(np.sqrt(2 * mean_square))
