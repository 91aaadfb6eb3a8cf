"""The fairness figures of labelled predictions, and the warning `disparity`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from app.classifiers.sample import hash_uniform
from app.core.notices import Notice
from app.core.values import Label, quoted
from app.evaluation.group_rates import GroupRates, compare_groups
from app.evaluation.intervals import measure_uncertainty
from app.evaluation.schemas import FOUR_FIFTHS, GroupFairness
from app.evaluation.scored_rows import ScoredRows
from app.evaluation.segments import SegmentStats, group_key, split_by_segment
from app.evaluation.statistics import PredictionStats
from app.pipeline.protected import ProtectedColumn
from app.pipeline.schema import Schema
from app.tables import casts
from app.tables.files.formats.header import match_columns
from app.tables.reader import Chunk, TableReader

SAMPLED_ROWS = 50_000
MAX_EXACT_VALUES = 1_000
MAX_WARNINGS = 10
CODES = ("disparity", "fairness_not_measured")


def count_cells(reader: TableReader, names: Sequence[str]) -> dict[str, Counter[str]]:
    """The rows of each text, by column. A column of very many values is sampled."""
    count = partial(_count_chunk, SAMPLED_ROWS / max(1, reader.rows))
    return replace(reader, weights=None).read(None, names).map_reduce(count, _add) if names else {}


def _count_chunk(share: float, chunk: Chunk) -> dict[str, Counter[str]]:
    found = {}
    for name, cells in chunk.columns.items():
        values, positions = casts.distinct(cells)
        if len(values) > MAX_EXACT_VALUES:
            positions = positions[hash_uniform(chunk.rows) < share]
        present, sizes = np.unique(positions[positions >= 0], return_counts=True)
        texts = casts.texts(values.take(present))
        found[name] = Counter(dict(zip(texts, sizes.tolist(), strict=True)))
    return found


def _add(mine: dict[str, Counter[str]], theirs: dict[str, Counter[str]]) -> dict[str, Counter[str]]:
    return {name: counts + theirs[name] for name, counts in mine.items()}


def find_protected(
    reader: TableReader, schema: Schema
) -> tuple[list[ProtectedColumn], list[Notice]]:
    """The version's protected columns as this table names them, with its new levels, and a
    warning for each that it lacks."""
    present = [column.name for column in reader.table.columns]
    positions = match_columns([column.name for column in schema.protected], present)
    names = {name: present[at] for name, at in positions.items() if at is not None}
    counts = count_cells(reader, list(names.values()))
    found = [
        column.model_copy(update={"name": name}).with_levels(counts[name], schema.markers)
        for column in schema.protected
        if (name := names.get(column.name)) is not None
    ]
    absent = [name for name in positions if name not in names]
    return found, [not_measured(f"the rows have no column {quoted(name)}") for name in absent]


def measure_fairness(
    protected: Sequence[ProtectedColumn],
    stats: SegmentStats,
    sample: ScoredRows,
    classes: Sequence[Label],
    positive: int | None,
) -> tuple[list[GroupFairness] | None, list[Notice]]:
    """`sample` gives the intervals."""
    if not protected:
        return None, []
    if positive is None:
        needed = "Name the `positive_class`" if len(classes) == 2 else "That needs two classes"
        return None, [not_measured(f"no class is known to be the unfavourable one. {needed}")]
    samples, found, notices = dict(split_by_segment(sample)), list[GroupFairness](), []
    for column in protected:
        keys = {group: group_key(column.name, group) for group in [*column.groups, None]}
        rates = {
            group: _measure_group(stats.by_key[key], samples.get(key), positive)
            for group, key in keys.items()
            if key in stats.by_key
        }
        if rates.keys() <= {None}:
            notices.append(not_measured(f"no tested row has a value for {quoted(column.name)}"))
        else:
            found += (groups := list(compare_groups(column, rates)))
            notices += _warn_of_disparity(groups, classes[1 - positive])
    return found or None, notices[:MAX_WARNINGS]


def not_measured(reason: str) -> Notice:
    return Notice(code="fairness_not_measured", message=f"Fairness is not measured: {reason}.")


def _measure_group(stats: PredictionStats, rows: ScoredRows | None, positive: int) -> GroupRates:
    order = [1 - positive, positive]
    confusion = stats.confusion[np.ix_(order, order)]
    negatives, positives = (
        {} if rows is None else measure_uncertainty(rows, stats.rows, k) for k in order
    )
    # A rate is known exactly as well as its complement.
    sources = {
        "selection_rate": positives.get("predicted_positive"),
        "false_positive_rate": negatives.get("recall"),
        "false_negative_rate": positives.get("recall"),
    }
    known = {name: each for name, each in sources.items() if each}
    in_rows = confusion * stats.rows / stats.total if stats.is_weighted else confusion
    return GroupRates.of(stats.rows, in_rows.sum(axis=0), in_rows, known)


def _warn_of_disparity(groups: Sequence[GroupFairness], favourable: Label) -> Iterator[Notice]:
    best = min((each for each in groups if each.value is not None), key=lambda x: x.selection_rate)
    for group in sorted(groups, key=lambda each: -each.selection_rate):
        if group.is_clearly_under:
            value = "missing" if group.value is None else quoted(group.value)
            interval = group.intervals["favourable_ratio"]
            message = (
                f"Where {quoted(group.column)} is {value} ({group.rows:,} rows), "
                f"{1 - group.selection_rate:.1%} are predicted {quoted(favourable)}, against "
                f"{1 - best.selection_rate:.1%} where it is {quoted(best.value)}. The ratio, "
                f"{group.favourable_ratio:.2f} (95% interval {interval.low:.2f} to "
                f"{interval.high:.2f}), is clearly under {FOUR_FIFTHS}."
            )
            yield Notice(code="disparity", message=message)
