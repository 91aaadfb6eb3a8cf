"""Sums of row values by group, which merge across partitions in bounded memory.

Past `capacity` groups, those whose keys differ only in their low bits are joined. Keys are hashes,
so the joined groups are larger clusters that are still independent of one another.
"""

from dataclasses import dataclass

import numpy as np

from app.compute.arrays import Floats, Ints

MAX_CELLS = 2_000_000
MIN_GROUPS = 1_000


@dataclass(frozen=True)
class GroupSums:
    keys: Ints
    sums: Floats
    """Groups by values."""
    dropped_bits: int = 0

    @classmethod
    def of(cls, keys: Ints, values: Floats, dropped_bits: int = 0) -> "GroupSums":
        if not len(keys):
            return cls(keys, values, dropped_bits)
        capacity, order = max(MIN_GROUPS, MAX_CELLS // values.shape[1]), np.argsort(keys)
        keys = keys[order]
        while True:
            coarse = keys >> dropped_bits
            starts = np.flatnonzero(np.append(True, coarse[1:] != coarse[:-1]))
            if len(starts) <= capacity:
                return cls(keys[starts], np.add.reduceat(values[order], starts), dropped_bits)
            dropped_bits = max(dropped_bits + 1, 40)

    def __add__(self, other: "GroupSums") -> "GroupSums":
        bits = max(self.dropped_bits, other.dropped_bits)
        return self.of(np.append(self.keys, other.keys), np.vstack([self.sums, other.sums]), bits)
