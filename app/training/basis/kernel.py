"""Choose the landmarks of the kernel, and fit its Nyström features."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from app.classifiers.sample import hash_uniform
from app.classifiers.weights import quantiles
from app.compute.arrays import Floats, Ints
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder
from app.pipeline.terms.base import Rows
from app.pipeline.terms.kernel import Kernel
from app.training.data.training_data import Examples, Subset

JITTER = 1e-6
"""Added to the diagonal of the landmarks' kernel matrix, which close landmarks make singular."""
QUANTILES = 64
"""At how many of a number's values its factor of the kernel is averaged."""


@dataclass(frozen=True)
class _Lowest:
    """Up to `count` distinct rows: those with the lowest keys."""

    count: int
    keys: Floats
    batch: Batch

    @classmethod
    def of(cls, count: int, keys: Floats, batch: Batch) -> "_Lowest":
        kept = np.unique(keys, return_index=True)[1][:count]
        return cls(count, keys[kept], batch[kept])

    def __add__(self, other: "_Lowest") -> "_Lowest":
        batch = Batch.concatenate([self.batch, other.batch])
        return _Lowest.of(self.count, np.append(self.keys, other.keys), batch)


def choose_landmarks(subset: Subset, features: Ints, count: int) -> Batch:
    """Draw distinct rows by a hash of their values in these features, in one pass.

    The hash is of each value's place in its feature's range, so neither the order of the rows or
    columns, nor the partitions, nor a feature's unit or offset changes the choice.
    """
    spread, names = subset.summary.features.spread, subset.data.schema.names
    salts = np.array([zlib.crc32(names[feature].encode()) for feature in features], np.int64)
    ranges = spread.lows[features], spread.highs[features]
    find = partial(_find_lowest, count, features, *ranges, salts << 32)
    return subset.chunks(4 * len(names)).map_reduce(find).batch


@np.errstate(invalid="ignore")
def _find_lowest(
    count: int, features: Ints, lows: Floats, highs: Floats, salts: Ints, examples: Examples
) -> _Lowest:
    batch = replace(examples.batch, words=None)
    places = (batch.values[:, features] - lows) / (highs - lows)
    if batch.vectors is not None:
        places = np.hstack([places, batch.vectors])
        salts = np.append(salts, np.arange(batch.vectors.shape[1]) << 32)
    bits = np.where(np.isnan(places), 2, places + 0.0).astype(np.float32).view(np.int32)
    # Whole numbers add up exactly in any order.
    hashes = (hash_uniform(salts + bits) * 2**40).astype(np.int64).sum(axis=1)
    return _Lowest.of(count, hash_uniform(hashes), batch)


def fit_kernel(
    encoder: Encoder, landmarks: Batch, scales: Floats, inputs: Floats, weights: Floats
) -> Kernel:
    """Return the kernel on these landmarks. Its whitening is the inverse of the Cholesky factor of
    their kernel matrix. `inputs` and `weights` are of a sample of the rows."""
    from scipy.linalg.lapack import dtrtri
    from scipy.special import logsumexp

    points = encoder.inputs(Rows(encoder, landmarks))
    points = np.where(np.isnan(points), encoder.centres[: len(scales)], points)
    identity = np.eye(len(points))
    kernel = Kernel(scales, points * scales, identity, np.zeros(points.shape))
    whitening, _ = dtrtri(
        np.linalg.cholesky(np.exp(kernel.exponents(points)) + JITTER * identity).T
    )
    if_missing = np.zeros(points.shape)
    for own, values, shares in _list_distributions(encoder, points, inputs, weights):
        exponents = kernel.on(own).exponents(values)
        if_missing[:, own.start] = logsumexp(exponents, axis=0, b=shares[:, None] / shares.sum())
    return replace(kernel, whitening=np.ascontiguousarray(whitening), if_missing=if_missing)


def _list_distributions(
    encoder: Encoder, points: Floats, inputs: Floats, weights: Floats
) -> Iterator[tuple[slice, Floats, Floats]]:
    """Yield each feature's inputs, some values that they take together, and how often they do."""
    layout, levels = encoder.layout, (np.arange(QUANTILES) + 0.5) / QUANTILES
    for term in layout.number_terms.tolist():
        known = ~np.isnan(inputs[:, term])
        scores = (
            quantiles(inputs[known, term], levels, weights[known]) if known.any() else 0 * levels
        )
        yield slice(term, term + 1), scores[:, None], np.ones(QUANTILES)
    for category in layout.categories:
        yield category.terms, np.eye(len(category.levels)), encoder.means[category.terms]
    for vector in layout.vectors:
        yield vector.terms, points[:, vector.terms], np.ones(len(points))
