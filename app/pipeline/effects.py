"""Read the shapes of features and pairs from a linear method's weights on a fitted basis."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.classifiers.base import Linear
from app.classifiers.effects import KernelSummary, LinearParameters, Points, Shape, Surface
from app.compute.arrays import Floats, Ints
from app.pipeline.encoder import Encoder
from app.pipeline.layout import LOWEST_SLOT
from app.pipeline.scorer import LinearScorer
from app.pipeline.terms.categories import Lookups
from app.pipeline.terms.kernel import Kernel, Similarities
from app.pipeline.terms.pairs import Pairs
from app.pipeline.terms.ramps import Shapes

MAX_PAIR_VALUES = 14
AVERAGED_ROWS = 100


class _Grid(NamedTuple):
    """The values at which one feature is shown."""

    values: Points
    rows: Ints
    """Where each value is in the feature's tables: a number's knots, or a category's slots."""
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
        )

    def shapes(self) -> list[Shape]:
        parts = LinearScorer(
            self.encoder, self.classifier.weights, self.classifier.intercepts
        ).parts
        kernel = next((part for part in parts if isinstance(part, Similarities)), None)
        tables = {
            feature: table
            for part in parts
            if isinstance(part, Shapes | Lookups)
            for feature, table in part.tables.items()
        }
        shapes = []
        for feature, grid in self._grids.items():
            effects = overall = tables[feature][grid.rows].T
            if kernel and feature in self.encoder.inputs.grids:
                dependence = kernel.dependence(feature, self._inputs[grid.rows], AVERAGED_ROWS)
                overall = effects + (dependence - grid.shares @ dependence).T
            shape = Shape(
                feature=self.encoder.layout.schema.names[feature],
                values=grid.values,
                effects=effects.tolist(),
                overall=overall.tolist(),
                size=_measure_size(overall, grid.shares),
            )
            shapes.append(shape)
        return sorted(shapes, key=lambda shape: -shape.size)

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

    @cached_property
    def _inputs(self) -> Floats:
        return self.encoder.inputs.on_grids(self.encoder)

    @cached_property
    def _grids(self) -> dict[int, _Grid]:
        encoder, layout, grids = self.encoder, self.encoder.layout, {}
        flags = dict(zip(layout.flagged, encoder.centres[layout.n_base_terms :], strict=False))
        for number, feature in enumerate(layout.number_features.tolist()):
            padded, missing = encoder.inputs.ramps.knots[number], flags.get(number, 0)
            knots, rows = np.unique(padded, return_index=True)
            shares = np.append(np.full(len(knots), (1 - missing) / len(knots)), missing)
            grids[feature] = _Grid([*knots.tolist(), None], np.append(rows, len(padded)), shares)
        for category in layout.categories + layout.sparse_categories:
            values: Points = list(category.levels)
            rows, shares = np.arange(len(values)) - LOWEST_SLOT, encoder.means[category.terms]
            if category.has_missing:
                values[-1], rows[-1] = None, 0
            grids[category.feature] = _Grid(values, rows, shares if shares.any() else shares + 1)
        return dict(sorted(grids.items()))


def _shorten(grid: _Grid) -> _Grid:
    """Keep all knots of a number, or the commonest levels of a category."""
    if not any(isinstance(value, str) for value in grid.values):
        return grid
    kept = np.sort(np.argsort(-grid.shares, kind="stable")[:MAX_PAIR_VALUES])
    return _Grid([grid.values[at] for at in kept], grid.rows[kept], grid.shares[kept])


def _measure_size(effects: Floats, shares: Floats) -> float:
    """Return the root mean square of the difference between two classes' effects."""
    mean_square = shares @ effects.var(axis=0, ddof=1) / (shares.sum() or 1)
    return float(np.sqrt(2 * mean_square))
