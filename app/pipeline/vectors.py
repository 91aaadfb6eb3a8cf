"""Vector features, such as embeddings: a fixed number of numbers in one cell."""

import struct
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from app.compute.arrays import Floats


def as_matrix(cells: Floats | Sequence[Sequence[float] | None], length: int) -> Floats:
    """Return the vectors as rows. A missing one is a row of NaN."""
    if isinstance(cells, np.ndarray):
        return cells
    # Packing a list takes a third of the time that NumPy needs to read it.
    pack, missing = struct.Struct(f"{length}d").pack, [np.nan] * length
    packed = bytearray().join(pack(*(missing if cell is None else cell)) for cell in cells)
    return np.frombuffer(packed).reshape(-1, length)


@lru_cache(maxsize=32)
def _direction(length: int) -> tuple[Floats, float]:
    direction = np.sin(np.arange(1, length + 1))
    return direction, float(np.linalg.norm(direction))


@np.errstate(all="ignore")
def summarise(matrix: Floats) -> Floats:
    """Project each vector on one fixed direction, which gives drift a number to put in bins.

    The norm would not do, since most embeddings are normalised. Equal rows get equal numbers.
    """
    direction, norm = _direction(matrix.shape[1])
    bounded = np.maximum(np.minimum(matrix, 1e300, order="C"), -1e300)
    return np.asarray((bounded * direction).sum(axis=1) / norm)
