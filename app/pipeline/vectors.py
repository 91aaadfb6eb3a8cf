"""Vector features, such as embeddings: a fixed number of numbers in one cell."""

from collections.abc import Sequence

import numpy as np

from app.compute.arrays import Floats


def as_matrix(cells: Floats | Sequence[Sequence[float] | None], length: int) -> Floats:
    """Return the vectors as rows. A missing one is a row of NaN."""
    if isinstance(cells, np.ndarray):
        return cells
    missing = [np.nan] * length
    return np.array([missing if cell is None else cell for cell in cells], np.float64)


@np.errstate(all="ignore")
def summarise(matrix: Floats) -> Floats:
    """Project each vector on one fixed direction, which gives drift a number to put in bins.

    The norm would not do, since most embeddings are normalised. Equal rows get equal numbers.
    """
    direction = np.sin(np.arange(1, matrix.shape[1] + 1))
    bounded = np.ascontiguousarray(matrix).clip(-1e300, 1e300)
    return np.asarray((bounded * direction).sum(axis=1) / np.linalg.norm(direction))
