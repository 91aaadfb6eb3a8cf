"""Arrays in NumPy's `.npy` format, from sources that are not trusted."""

import math
from dataclasses import dataclass
from typing import IO, Any, Literal, Self

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from app.core.ast_guard import ast_guard


def write(file: IO[bytes], array: NDArray[Any]) -> None:
    npy.write_array(file, array, version=(1, 0), allow_pickle=False)


@dataclass(frozen=True)
class NpyHeader:
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype[Any]
    offset: int

    @classmethod
    def read(cls, file: IO[bytes], size: int) -> Self:
        """Raises ValueError unless plain numbers follow and fill exactly `size` bytes."""
        file.seek(0)
        if npy.read_magic(file) != (1, 0):
            raise ValueError("it is not in version 1.0 of the .npy format")
        with ast_guard():  # The header is a Python literal.
            shape, fortran, dtype = npy.read_array_header_1_0(file)
        if dtype.kind not in "biuf" or not dtype.isnative:
            raise ValueError(f"it holds {dtype.str}, not numbers in this machine's byte order")
        offset = file.tell()
        if min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"its shape {shape} does not fit its {size:,} bytes")
        return cls(shape, "F" if fortran else "C", dtype, offset)

    def load(self, file: IO[bytes]) -> NDArray[Any]:
        file.seek(self.offset)
        data = file.read(math.prod(self.shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(self.shape, order=self.order)

    def map(self, file: IO[bytes]) -> NDArray[Any]:
        return np.asarray(np.memmap(file, self.dtype, "r", self.offset, self.shape, self.order))
