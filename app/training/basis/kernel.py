"""Choose the landmarks of the kernel, and fit its Nyström features."""

import zlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from app.classifiers.arrays import Floats, Ints
from app.classifiers.sample import hash_uniform
from app.pipeline.basis.terms import Kernel
from app.pipeline.batch import Batch
from app.training.data.training_data import Examples, Subset

JITTER = 1e-6
"""Added to the diagonal of the landmarks' kernel matrix, which close landmarks make singular."""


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
    return subset.chunks(4 * len(names)).fold(find).batch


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


def fit_kernel(landmarks: Floats, weights: Floats) -> Kernel:
    """Return the kernel with these inputs as its landmarks. Its whitening is the inverse of the
    Cholesky factor of their kernel matrix."""
    from scipy.linalg.lapack import dtrtri

    identity = np.eye(len(landmarks))
    matrix = np.exp(Kernel(weights, landmarks * weights, identity).exponents(landmarks))
    whitening, _ = dtrtri(np.linalg.cholesky(matrix + JITTER * identity).T)
    return Kernel(weights, landmarks * weights, np.ascontiguousarray(whitening))
