"""Like columns end to end, so that a call to Arrow serves 7,000 of them as cheaply as one."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa

Key = TypeVar("Key", bound=Hashable)


def stacks(
    columns: Sequence[pa.Array], keys: Sequence[Key]
) -> Iterator[tuple[Key, pa.Array, dict[int, slice]]]:
    """For each key and Arrow type: the columns' cells, and each column's span by its position."""
    groups: dict[tuple[Key, int], list[int]] = defaultdict(list)
    for position, (cells, key) in enumerate(zip(columns, keys, strict=True)):
        groups[key, cells.type.id].append(position)
    for (key, _), positions in groups.items():
        rows = len(columns[positions[0]])
        spans = {at: slice(i * rows, (i + 1) * rows) for i, at in enumerate(positions)}
        yield key, pa.concat_arrays([columns[at] for at in positions]), spans
