"""k-nearest neighbours. A class's probability is its share of the votes.

Every row tied with the k-th distance votes, so predictions do not depend on row order. A tied vote
goes to the class with the smaller summed distance, and then to the larger class.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from app.classifiers.base import Classifier, Params
from app.classifiers.design import Design, Encoding, TermKind
from app.classifiers.knn.distances import Distance, DistanceMetric, on_unit_sphere
from app.classifiers.knn.gower import GAP
from app.classifiers.knn.neighbourhood import Neighbourhood, Weights
from app.classifiers.knn.search import NeighbourIndex
from app.classifiers.predictions import Neighbours, Predictions
from app.classifiers.sample import Block, ParamPath, Sample
from app.compute.arithmetic import FittedParameters
from app.compute.arrays import Flags, Floats, Ints, Matrix
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import ColumnType

HIGH_DISTANCE_RATIO = 0.7
"""A ratio of nearest to mean distance above this gives the high-dimensionality warning."""


class KnnParams(Params):
    """Settings of `knn`."""

    k: Annotated[int, Field(ge=1)] | Literal["auto"] = "auto"
    """How many neighbours vote. `auto` takes the best leave-one-out score."""
    metric: Literal["auto", DistanceMetric] = "auto"
    """`auto` is `gower` where there are categories, else `euclidean`."""
    q: Annotated[float, Field(ge=1)] | None = None
    """The exponent of `minkowski`. Default: 2."""
    weights: Weights = "uniform"
    """`distance` weighs each vote by 1/distance."""
    gaps: Literal["skip", "impute"] = "skip"
    """Under `gower`: leave out a feature that either row lacks, or impute it as the others do."""

    @model_validator(mode="after")
    def _q_needs_minkowski(self) -> Self:
        if self.q is not None and self.metric != "minkowski":
            raise ValueError("`q` is the exponent of the `minkowski` metric, and of no other")
        return self


class KnnParameters(FittedParameters):
    terms: list[str]
    rows: int
    class_counts: list[int]
    distance_ratio: float
    """The ratio of nearest-neighbour distance to mean distance, on a sample. Near 1, neighbours
    are no closer than other rows."""


@dataclass(frozen=True)
class Knn(Classifier):
    name = "knn"
    summary = "The k nearest neighbours vote. Exact search under seven distances."
    Params = KnnParams
    Parameters = KnnParameters
    probabilistic = True
    keeps_rows = True
    unweighted_because = "its k counts rows"

    params: KnnParams
    points: Annotated[Floats, "rows", "width"]
    labels: Annotated[Ints, "rows"]
    rows: Annotated[Ints, "rows"]
    counts: Annotated[Ints, "classes"]
    coded: Annotated[Flags, "terms"]

    @classmethod
    def encoding(cls, params: KnnParams, types: set[ColumnType]) -> Encoding:
        if params.metric == "gower" or (params.metric == "auto" and "categorical" in types):
            skips = params.gaps == "skip"
            return Encoding(scale="minmax", centred=False, categories="codes", keeps_missing=skips)
        if params.metric == "hamming":
            return Encoding(scale="none", centred=False, categories="codes")
        return Encoding(
            scale=None, centred=False, categories="indicators", angular=params.metric == "cosine"
        )

    @classmethod
    def memory(cls, params: KnnParams, rows: int, terms: int, classes: int) -> int:
        return rows * (20 * terms + 32)

    @classmethod
    def fit(cls, sample: Sample, params: KnnParams) -> tuple[Self, list[Notice]]:
        if params.metric == "auto":
            # The table has a category, even if `select` has left it out.
            mixed = sample.design.encoding.categories == "codes"
            params = params.replace(metric="gower" if mixed else "euclidean")
        if params.metric == "minkowski":
            params = params.replace(q=params.q or 2.0)
        if params.k == "auto":
            params = params.replace(k=int(sample.choose(_build_k_path(params, sample.n_rows))))
        elif params.k > sample.n_rows:
            detail = f"k is {params.k}, but there are only {sample.n_rows} training rows. Lower k."
            raise Invalid.at(["params", "k"], "k_too_large", detail)
        return cls._store_rows(sample, params), []

    @classmethod
    def _store_rows(cls, sample: Sample, params: KnnParams) -> Self:
        block = sample.gather()
        points = _as_points(block.x, params, queries=False)
        coded = sample.design.terms.of_kind(TermKind.CODE)
        return cls(params, np.ascontiguousarray(points), block.y, block.rows, sample.counts, coded)

    def predict(self, x: Matrix) -> Predictions:
        k = int(self.params.k)
        neighbours = self._find_neighbours(x, k)
        predictions = self._vote(neighbours, k)
        nearest = Neighbours(
            self.rows[neighbours.positions], self.labels[neighbours.positions], neighbours.distances
        )
        # Overflowed distances would look like ties, so those rows get NaN scores.
        scores = np.where(np.isfinite(neighbours.distances[:, -1:]), predictions.scores, np.nan)
        return Predictions(scores, predictions.choices, predictions.probabilities, nearest)

    @cached_property
    def _index(self) -> NeighbourIndex:
        assert self.params.metric != "auto"
        distance = Distance(self.params.metric, self.params.q, self.coded)
        return NeighbourIndex(
            self.points, self.labels, len(self.counts), distance, int(self.params.k)
        )

    def _find_neighbours(self, x: Matrix, k: int) -> Neighbourhood:
        return self._index.nearest(_as_points(x, self.params, queries=True), k)

    def _vote(self, neighbours: Neighbourhood, k: int) -> Predictions:
        shares, winners = neighbours.vote(k, self.params.weights, self.labels, self.counts)
        return Predictions(shares, winners, shares)

    @property
    def search_work(self) -> int:
        return int(self.points.size)

    @property
    def values_per_row(self) -> int:
        return int(self.params.k)

    def check(self) -> None:
        if self.params.metric == "auto" or self.params.k not in range(1, len(self.points) + 1):
            raise ValueError("k or the metric does not fit the stored rows")
        if not np.array_equal(np.unique(self.labels), np.arange(len(self.counts))):
            raise ValueError("the stored rows' classes are not the model's")

    def final_warnings(self) -> list[Notice]:
        ratio = self._compute_distance_ratio()
        message = (
            f"A row's nearest neighbour is {ratio:.0%} as far as the average row. In so many "
            "dimensions, distances are uninformative. Use fewer features, or a linear method."
        )
        # In a small table the ratio is high even in few dimensions.
        many_dimensions = len(self.coded) >= 10
        applies = ratio > HIGH_DISTANCE_RATIO and many_dimensions
        return [Notice(code="high_dimensionality", message=message)] if applies else []

    def _compute_distance_ratio(self) -> float:
        queries, others = (self.points[:: -(-len(self.points) // n)] for n in (64, 256))
        nearest = self._index.brute_force(queries, 2).distances[:, 1].mean()
        distances = self._index.distance.between(queries, others)
        # Exclude each row's zero distance to itself.
        mean = distances.mean() * len(self.points) / (len(self.points) - 1)
        return min(1.0, float(nearest / mean)) if mean else 1.0

    def parameters(self, design: Design) -> KnnParameters:
        return KnnParameters(
            terms=list(design.terms.names),
            rows=len(self.points),
            class_counts=self.counts.tolist(),
            distance_ratio=self._compute_distance_ratio(),
        )


def _as_points(x: Floats, params: KnnParams, *, queries: bool) -> Floats:
    if params.metric == "cosine":
        return on_unit_sphere(x, queries=queries)
    return np.where(np.isnan(x), GAP, x) if params.metric == "gower" else x


def _build_k_path(params: KnnParams, n_rows: int) -> ParamPath:
    """List the values of k to try: every k up to 25, then steps of 20% up to twice the square
    root of the row count, and at most 200."""
    max_k = min(n_rows - 1, max(25, min(2 * n_rows**0.5, 200)))
    ks = [k for k in [*range(1, 25), *(round(25 * 1.2**i) for i in range(12))] if k <= max_k]

    def predict_each(sample: Sample, x: Matrix) -> Iterator[Predictions]:
        model = Knn._store_rows(sample, params.replace(k=ks[-1]))
        neighbours = model._find_neighbours(x, min(ks[-1], sample.n_rows))
        return (model._vote(neighbours, min(k, sample.n_rows)) for k in ks)

    def leave_one_out(sample: Sample, test_rows: Block) -> Iterator[Predictions]:
        model = Knn._store_rows(sample, params.replace(k=ks[-1]))
        positions = np.searchsorted(model.rows, test_rows.rows)
        with_self = model._index.nearest(model.points[positions], ks[-1] + 1)
        neighbours = with_self.without(positions, model.labels)
        return (model._vote(neighbours, k) for k in ks)

    return ParamPath("k", ks, 1, predict_each, leave_one_out)
