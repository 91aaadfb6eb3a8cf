"""The training table's identifier of each row, by which neighbours are named."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import orjson

from app.compute.arrays import Bytes, Ints
from app.core.values import Cell


@dataclass(frozen=True)
class Identifiers:
    """Each row's identifier as JSON, end to end, so that millions take no Python objects."""

    text: Annotated[Bytes, "bytes"]
    offsets: Annotated[Ints, "offsets"]
    """Where each row's starts in `text`, and then where the last one ends."""

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "Identifiers":
        encoded = list(map(orjson.dumps, cells))
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets)

    def __add__(self, other: "Identifiers") -> "Identifiers":
        offsets = np.append(self.offsets, other.offsets[1:] + len(self.text))
        return Identifiers(np.append(self.text, other.text), offsets)

    def __getitem__(self, row: int) -> Cell:
        """None also for what a faulty import holds in the place of an identifier."""
        try:
            start, end = self.offsets[row : row + 2]
            cell = orjson.loads(self.text[start:end].tobytes())
        except ValueError:
            return None
        return None if isinstance(cell, list | dict) else cell
