"""How many of each category's levels a model tells apart. The rarer ones are pooled as one."""

from collections import Counter
from collections.abc import Mapping

from app.classifiers.catalogue import CLASSIFIERS
from app.pipeline.layout import MAX_DENSE_LEVELS
from app.training.data.value_counts import Frequencies
from app.training.request import TrainingSpec, combinations

MIN_SPARSE_ROWS, MAX_SPARSE_EXTRA, MAX_SPARSE_WEIGHTS = 2, 60_000, 1_000_000
"""Levels of one row are pooled, since together they show what to expect of an unseen level."""
MIN_DENSE_ROWS, MAX_DENSE_EXTRA, MAX_DENSE_CELLS = 20, 800, 50_000_000


def count_levels(
    categories: Mapping[str, Frequencies], spec: TrainingSpec, rows: int, classes: int
) -> dict[str, int]:
    """Return the number of levels to keep, by feature.

    Each keeps its commonest `MAX_DENSE_LEVELS`. The further levels of all features share one
    allowance in equal parts, so that a column of noise cannot take it all. It is far larger where a
    level costs no dense column.
    """
    if cheap := _has_cheap_levels(spec):
        min_rows, allowance = MIN_SPARSE_ROWS, min(MAX_SPARSE_EXTRA, MAX_SPARSE_WEIGHTS // classes)
    else:
        min_rows, allowance = MIN_DENSE_ROWS, min(MAX_DENSE_EXTRA, MAX_DENSE_CELLS // rows)
        allowance = allowance if classes <= 20 else 0
    further = sorted(
        (rank, name)
        for name, found in categories.items()
        for rank, count in enumerate(sorted(found.counts.values(), reverse=True)[MAX_DENSE_LEVELS:])
        # One further level, however rare, spares a category its hundreds of dense columns.
        if count >= min_rows or (cheap and rank == 0)
    )
    granted = Counter(name for _, name in further[:allowance])
    return {name: MAX_DENSE_LEVELS + granted[name] for name in categories}


def _has_cheap_levels(spec: TrainingSpec) -> bool:
    if (method := CLASSIFIERS.get(spec.algorithm)) is None:
        return True  # `auto` leaves out the methods that would need dense columns.
    settings = combinations(spec.params, spec.search or {})
    encodings = [method.encoding(params, {"categorical"}) for params in settings]
    return all(each.sparse_levels or each.categories == "codes" for each in encodings)
