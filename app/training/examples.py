"""Labelled rows in numeric form."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from app.classifiers.arrays import Flags, Ints, row_slices
from app.classifiers.sample import lots
from app.pipeline.batch import Batch
from app.training.splits import Slots


@dataclass(frozen=True)
class Examples:
    batch: Batch
    y: Ints
    rows: Ints
    """Each row's position in the table."""
    slots: Ints
    """Each row's fold id."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, chosen: Flags | Ints | slice) -> "Examples":
        return Examples(self.batch[chosen], self.y[chosen], self.rows[chosen], self.slots[chosen])

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(
            Batch.joined([self.batch, other.batch]),
            np.append(self.y, other.y),
            np.append(self.rows, other.rows),
            np.append(self.slots, other.slots),
        )

    def within(self, slots: Slots) -> "Examples":
        """Select the rows that have one of these fold ids."""
        chosen = reduce(or_, (self.slots == slot for slot in slots))
        return self if chosen.all() else self[np.flatnonzero(chosen)]

    def drawn(self, share: float) -> "Examples":
        """Sample about `share` of the rows. The sample does not depend on partitioning."""
        return self if share >= 1 else self[lots(self.rows) < share]

    def runs(self, most: int) -> Iterator["Examples"]:
        """Split the rows into chunks of at most the given size."""
        return (self[rows] for rows in row_slices(len(self), 1, most))
