"""The tensors of the Open Inference Protocol, as JSON or as bytes. Bytes are little-endian."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from app.core.errors import Invalid
from app.core.values import quoted

Array = NDArray[Any]

Datatype = Literal[
    "BOOL", "BYTES", "FP16", "FP32", "FP64",
    "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64",
]  # fmt: skip

_LENGTH_BYTES = 4
_MAX_DIMENSION = 2**31


class V2Message(BaseModel):
    """A strict model that ignores unknown fields, since clients add their own."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)


class _InputParameters(V2Message):
    binary_data_size: NonNegativeInt | None = None


class Tensor(V2Message):
    name: str
    shape: list[Annotated[int, Field(ge=1, le=_MAX_DIMENSION)]] = Field(min_length=1, max_length=2)
    datatype: Datatype
    parameters: _InputParameters | None = None
    data: list[Any] | None = None
    """The values: flat in row-major order, or as a list of rows."""

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None

    def from_json(self) -> Array:
        """Return the cells unconverted. The model's row schema validates them later."""
        if (cells := self.data) is None:
            raise self._error("has neither `data` nor a `binary_data_size`")
        if len(self.shape) == 2 and any(type(row) is list for row in cells):
            if any(type(row) is not list or len(row) != self.shape[1] for row in cells):
                raise self._error(f"has rows that do not fit its shape {self.shape}")
            cells = [cell for row in cells for cell in row]
        return self._reshape(np.fromiter(cells, object, len(cells)))

    def from_bytes(self, raw: memoryview) -> Array:
        if self.data is not None:
            raise self._error("has both `data` and a `binary_data_size`")
        if self.datatype == "BYTES":
            return self._reshape(np.fromiter(self._strings(raw), object))
        dtype = np.dtype(self.datatype.lower().replace("fp", "float")).newbyteorder("<")
        if len(raw) != (size := math.prod(self.shape) * dtype.itemsize):
            needed = f"{self.datatype} of shape {self.shape} takes {size:,}"
            raise self._error(f"has {len(raw):,} bytes, but {needed}")
        return np.frombuffer(raw, dtype).reshape(self.shape)

    def _strings(self, raw: memoryview) -> Iterator[str]:
        end = 0
        while end < len(raw):
            start = end + _LENGTH_BYTES
            if (end := start + int.from_bytes(raw[end:start], "little")) > len(raw):
                raise self._error("ends in the middle of a string")
            try:
                yield str(raw[start:end], "utf-8")
            except UnicodeDecodeError:
                raise self._error("holds a string that is not UTF-8") from None

    def _reshape(self, cells: Array) -> Array:
        if len(cells) != math.prod(self.shape):
            raise self._error(f"has {len(cells):,} values, but its shape is {self.shape}")
        return cells.reshape(self.shape)

    def _error(self, problem: str) -> Invalid:
        return Invalid("invalid_request", f"The input {quoted(self.name)} {problem}.")


def pack_string(text: str) -> bytes:
    """Encode one element of a BYTES tensor: its length, then its UTF-8."""
    encoded = text.encode()
    return len(encoded).to_bytes(_LENGTH_BYTES, "little") + encoded
