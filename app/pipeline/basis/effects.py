"""Read the shapes of features and pairs from a linear method's weights on a fitted basis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.classifiers.arrays import Floats
from app.classifiers.base import Linear
from app.classifiers.effects import KernelSummary, LinearParameters, Points, Shape, Surface
from app.pipeline.basis.encoder import BasisEncoder
from app.pipeline.batch import Batch
from app.pipeline.layout import Category

MAX_PAIR_VALUES = 14
AVERAGED_ROWS = 100


class _Grid(NamedTuple):
    """The values at which one feature is shown."""

    values: Points
    cells: Floats
    """The same values as a batch holds them."""
    shares: Floats
    """Roughly the share of the training rows that each value stands for."""


@dataclass(frozen=True)
class Effects:
    encoder: BasisEncoder
    classifier: Linear

    def describe(self) -> LinearParameters:
        layout = self.encoder.layout
        return LinearParameters(
            base=self.classifier.intercepts.tolist(),
            shapes=self.shapes(),
            pairs=self.surfaces() if len(layout.pairs.left) else None,
            kernel=self._summarise_kernel() if len(layout.kernel.landmarks) else None,
        )

    def shapes(self) -> list[Shape]:
        layout, shapes = self.encoder.layout, []
        x = self.encoder.encode_dense(self._probe)[:, : layout.blocks.ramps.stop]
        for feature, grid in self._grids.items():
            own = np.flatnonzero(layout.owners[: x.shape[1]] == feature)
            effects = x[: len(grid.values), own] @ self.classifier.weights[own]
            shapes.append(self._build_shape(feature, grid, effects.T))
        for category in layout.sparse_categories:
            grid = _list_levels(category, np.ones(len(category.levels)))
            effects = self.classifier.weights[category.terms]
            shapes.append(self._build_shape(category.feature, grid, effects.T))
        return sorted(shapes, key=lambda shape: -shape.size)

    def _build_shape(self, feature: int, grid: _Grid, effects: Floats) -> Shape:
        overall = effects + self._average_kernel(feature, grid)
        return Shape(
            feature=self.encoder.layout.schema.names[feature],
            values=grid.values,
            effects=effects.tolist(),
            overall=overall.tolist(),
            size=_measure_size(overall, grid.shares),
        )

    def _average_kernel(self, feature: int, grid: _Grid) -> Floats:
        """Return the centred partial dependence of the kernel's part, as classes by values."""
        layout = self.encoder.layout
        varied, block = layout.input_owners == feature, layout.blocks.kernel
        if not (self.encoder.has_kernel and varied.any()):
            return np.zeros(1)
        terms = layout.kernel.average_terms(self._inputs[: len(grid.values)], varied, AVERAGED_ROWS)
        parts = (terms * self.encoder.gains[block]) @ self.classifier.weights[block]
        return np.asarray((parts - grid.shares @ parts).T)

    def surfaces(self) -> list[Surface]:
        pairs = dict.fromkeys(zip(*self.encoder.layout.pair_owners, strict=True))
        return sorted((self._build_surface(*pair) for pair in pairs), key=lambda s: -s.size)

    def _build_surface(self, first: int, second: int) -> Surface:
        layout, encoder = self.encoder.layout, self.encoder
        own = np.flatnonzero((layout.pair_owners[0] == first) & (layout.pair_owners[1] == second))
        terms, grids = layout.blocks.products.start + own, (self._grids[first], self._grids[second])
        rows, columns = map(_choose_points, grids)
        left = self._factors[rows][:, layout.pairs.left[own]]
        right = self._factors[columns][:, layout.pairs.right[own]]
        x = (left[:, None] * right - encoder.centres[terms]) * encoder.gains[terms]
        effects = np.moveaxis(x @ self.classifier.weights[terms], -1, 0)
        shares = np.outer(grids[0].shares[rows], grids[1].shares[columns])
        return Surface(
            features=(layout.schema.names[first], layout.schema.names[second]),
            values=([grids[0].values[i] for i in rows], [grids[1].values[i] for i in columns]),
            effects=effects.tolist(),
            size=_measure_size(effects.reshape(len(effects), -1), shares.ravel()),
        )

    def _summarise_kernel(self) -> KernelSummary:
        layout = self.encoder.layout
        spreads = np.bincount(layout.input_owners, layout.kernel.landmarks.var(axis=0))
        shares = spreads / (spreads.sum() or 1)
        return KernelSummary(
            landmarks=len(layout.kernel.landmarks),
            shares={
                layout.schema.names[feature]: round(float(shares[feature]), 2)
                for feature in np.unique(layout.input_owners)
            },
        )

    @cached_property
    def _grids(self) -> dict[int, _Grid]:
        return dict(sorted(self._list_grids(), key=lambda entry: entry[0]))

    def _list_grids(self) -> Iterator[tuple[int, _Grid]]:
        layout, centres = self.encoder.layout, self.encoder.centres
        gaps = dict(zip(layout.flagged, centres[layout.n_base_terms :], strict=False))
        for number, feature in enumerate(layout.number_features.tolist()):
            knots, missing = np.unique(layout.ramps.knots[number]), gaps.get(number, 0)
            shares = np.full(len(knots), (1 - missing) / len(knots))
            grid = [*knots.tolist(), None], np.append(knots, np.nan), np.append(shares, missing)
            yield feature, _Grid(*grid)
        for category in layout.categories:
            yield category.feature, _list_levels(category, self.encoder.means[category.terms])

    @cached_property
    def _probe(self) -> Batch:
        """Rows in which every feature runs through its grid at once."""
        length = max((len(grid.cells) for grid in self._grids.values()), default=1)
        values = np.full((length, len(self.encoder.layout.schema.features)), np.nan)
        for feature, grid in self._grids.items():
            values[: len(grid.cells), feature] = grid.cells
        width = sum(feature.length or 0 for feature in self.encoder.layout.schema.features)
        return Batch(values, vectors=np.zeros((length, width)))

    @cached_property
    def _inputs(self) -> Floats:
        return self.encoder.inputs(self._probe)

    @cached_property
    def _factors(self) -> Floats:
        return self.encoder.layout.pairs.factors(self._inputs)


def _list_levels(category: Category, shares: Floats) -> _Grid:
    values: Points = [*category.levels[:-1], None if category.has_missing else category.levels[-1]]
    codes = np.where([value is None for value in values], np.nan, np.arange(len(values)))
    return _Grid(values, codes, shares)


def _choose_points(grid: _Grid) -> list[int]:
    """Return the positions of all knots, or of a category's commonest levels."""
    if not any(isinstance(value, str) for value in grid.values):
        return list(range(len(grid.values)))
    return sorted(np.argsort(-grid.shares, kind="stable")[:MAX_PAIR_VALUES].tolist())


def _measure_size(effects: Floats, shares: Floats) -> float:
    """Return the root mean square of the difference between two classes' effects."""
    mean_square = shares @ effects.var(axis=0, ddof=1) / (shares.sum() or 1)
    return float(np.sqrt(2 * mean_square))
