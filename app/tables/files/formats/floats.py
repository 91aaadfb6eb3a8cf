"""Reading float32 and float16 values as the decimals that they print as."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def widen(cells: pa.Array) -> pa.Array:
    """Floats as float64. The float32 0.1 becomes 0.1, where a cast gives 0.10000000149011612.

    Each value becomes the shortest decimal that rounds back to it, as in a CSV export, except that
    a whole number keeps all its digits. Printing and parsing would take several times as long.
    """
    if pa.types.is_float64(cells.type):
        return cells
    narrow = cells.to_numpy(zero_copy_only=False)
    fewer, more = _scales(narrow.dtype)
    exponents = narrow.view(f"u{narrow.itemsize}") >> np.finfo(narrow.dtype).nmant
    with np.errstate(all="ignore"):
        values = exact = narrow.astype(np.float64)
        for scales in more.take(exponents), fewer.take(exponents):
            rounded = np.rint(exact * scales) / scales
            values = np.where(rounded.astype(narrow.dtype) == narrow, rounded, values)
    return pa.array(values, from_pandas=True)  # NaN is null


@cache
def _scales(dtype: np.dtype[Any]) -> NDArray[np.float64]:
    """Two powers of ten for each sign and exponent, which round to fewer and to more decimals.

    The numbers that round to a float lie in an interval as wide as the gap to the next float. It
    holds at most one number with the fewer decimals, and nearly always one with the more.
    """
    info = np.finfo(dtype)
    exponents = np.maximum(np.arange(2 << info.nexp) % (1 << info.nexp), 1) + info.minexp - 1
    decimals = np.floor((info.nmant - exponents) * np.log10(2)).astype(int).tolist()
    return np.array([[float(10 ** max(0, n + extra)) for n in decimals] for extra in (0, 1)])
