"""Recognise a table whose rows are about the same people again and again.

A customer's id is no feature: a model would learn it by heart. A merchant's is a good one. Both are
large categories that recur, so they are told apart by what their rows have in common:

- In a panel an id occurs once at each time, where chance would often repeat it within a time.
- The rows of one customer are alike in most other columns. A merchant's are alike in a few.

Where the signs are weaker the column stays a feature, but its rows stay in one fold, so that it
cannot flatter the metrics.

A first month has each id once, and one date throughout. Its model is for the months that follow.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from app.classifiers.sample import hash_keys, hash_uniform
from app.compute.arrays import Floats, Ints
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.pipeline.dates import are_in_digits
from app.tables import casts
from app.tables.reader import Chunk, TableReader
from app.tables.table import Column, Sources
from app.training.data.columns import (
    ColumnRoles,
    is_identifier,
    is_named_as_key,
    is_named_as_person,
    is_named_as_time,
)
from app.training.data.value_counts import MAX_COUNTED, Frequencies, ValueCounts
from app.training.request import TrainingSpec

MIN_IDS = 30
MIN_RECURRING_SHARE = 0.1
MIN_UNIQUE_SHARE = 0.99
MAX_CANDIDATES = 4
MAX_COMPARED_COLUMNS = 40
SAMPLE_ROWS = 20_000
MIN_CHANCE_REPEATS = 20
"""How many rows chance must give the same id and time as another, for their absence to count."""
MAX_REPEATS = 0.05
"""The share of those that a panel may have, as from a row that was sent twice."""
ALIKE, SOMEWHAT_ALIKE = 0.75, 0.3
MIN_SHARE_AT_MOST_ROWS = 0.1
"""Stacked snapshots give this share of the ids a row in every one. A merchant's rows vary
freely."""
MIN_LATE_SHARE = 0.02
MAX_UNDATED_SHARE = 0.02
MAX_PERIODS_A_YEAR = 366
_YEAR_OR_MONTH = re.compile(
    r"(?<!\d)(19|20)\d\d(?!\d)|^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE
)


@dataclass(frozen=True)
class _Sample:
    """All the rows of some of a column's values. A category's cells are hashed."""

    ids: Ints
    sources: Ints
    """Which dataset each row is in. One that is a panel by itself may repeat another's months."""
    columns: Mapping[str, Floats]

    def __add__(self, other: "_Sample") -> "_Sample":
        columns = {
            name: np.append(mine, other.columns[name]) for name, mine in self.columns.items()
        }
        return _Sample(
            np.append(self.ids, other.ids), np.append(self.sources, other.sources), columns
        )

    @cached_property
    def _sizes(self) -> Ints:
        return np.unique(self.ids, return_counts=True)[1]

    @property
    def recurs(self) -> bool:
        return len(self._sizes) < (1 - MIN_RECURRING_SHARE) * len(self.ids)

    @property
    def has_equal_sizes(self) -> bool:
        return bool((self._sizes == self._sizes.max()).mean() >= MIN_SHARE_AT_MOST_ROWS)

    def is_panel_by(self, time: str) -> bool:
        """An export may stamp each row with a moment of its own, so whole days are tried too."""
        times = self.columns[time]
        if np.isnan(times).mean() > MAX_UNDATED_SHARE:
            return False
        return any(
            _occur_once_at(ids, each)
            for ids in (self.ids, hash_keys(self.ids + self.sources))
            for each in (times, np.floor(times))
        )

    def is_calendar_year(self, name: str) -> bool:
        """A car's year differs between ids, and never within one."""
        years = self.columns[name]
        if not ((years >= 1900) & (years < 2100)).all():
            return False
        pairs = np.unique(self.ids + hash_keys(years.view(np.int64)))
        return bool(np.ptp(years) == 0 or len(pairs) > len(self._sizes))

    def count_on_from(self, year: Column, periods: Sequence[Column]) -> "_Sample":
        """Keep this January apart from the last."""
        years = self.columns[year.name]
        counted = {each.name: 1_000 * years + self.columns[each.name] for each in periods}
        return replace(self, columns={**self.columns, **counted})

    def counts_periods(self, name: str) -> bool:
        """Whether a number has one value for each snapshot, and some ids lack the first.

        A tenure or a visit's number starts alike for everyone, however late they come.
        """
        values = self.columns[name]
        late_share = 1 - np.count_nonzero(values == values.min()) / len(self._sizes)
        return bool(len(np.unique(values)) == self._sizes.max() and late_share >= MIN_LATE_SHARE)

    def moves_with(self, column: Column, time: Column) -> bool:
        """Whether a column tells the time again. A number may be an age, so it must match it."""
        counts = {len(np.unique(self.columns[each.name])) for each in (column, time)}
        return self.is_panel_by(column.name) and (column.type == "date" or len(counts) == 1)

    def likeness(self, columns: Sequence[Column]) -> float:
        """Return how alike two rows of one id are, from 0 as by chance to 1, over these columns.

        Exact copies are left out. They are alike whatever the column means.
        """
        order = np.argsort(self.ids, kind="stable")
        firsts = np.flatnonzero(np.diff(self.ids[order]) == 0)
        strangers = np.random.default_rng(0).integers(len(order), size=len(firsts))
        within, across = np.zeros((2, len(columns), len(firsts)))
        for at, column in enumerate(columns):
            values = np.nan_to_num(self.columns[column.name][order], nan=np.inf)
            ranks = np.searchsorted(np.sort(values), values)
            for distances, seconds in (within, firsts + 1), (across, strangers):
                apart = np.abs(ranks[firsts] - ranks[seconds])
                distances[at] = apart > 0 if column.type in ("categorical", "text") else apart
        differs, varies = within.any(axis=0), across.any(axis=1)
        if not (differs.any() and varies.any()):
            return 0.0
        ratios = within[varies][:, differs].mean(axis=1) / across[varies].mean(axis=1)
        return float(1 - ratios.clip(max=1).mean())


def _occur_once_at(ids: Ints, times: Floats) -> bool:
    """Whether the ids seldom recur at one time, where chance would often make them."""
    found, by_chance = (
        len(each) - len(np.unique(ids + hash_keys(each.view(np.int64))))
        for each in (times, np.random.default_rng(0).permutation(times))
    )
    return by_chance >= MIN_CHANCE_REPEATS and found <= MAX_REPEATS * by_chance


def infer_panel(
    reader: TableReader, roles: ColumnRoles, value_counts: ValueCounts, spec: TrainingSpec
) -> tuple[ColumnRoles, list[Notice]]:
    """Fill in the id and the time that the request does not name, where the table shows them."""
    if roles.id and roles.time:
        return roles, []
    if snapshot := _find_snapshot(reader, roles, value_counts, spec):
        return _adopt(roles, *snapshot, "The rows are about different people or things on one date")
    times = [roles.time] if roles.time else _list_times(roles)
    candidates = _list_candidates(roles, value_counts, spec)
    leading = _list_leading_number(roles, times, spec)
    if not (candidates or leading):
        return roles, []
    compared = [c for c in roles.features if c.type != "vector"][:MAX_COMPARED_COLUMNS]
    samples = _draw_samples(
        reader, roles, [*dict.fromkeys(candidates + leading)], [*times, *compared]
    )
    samples = {name: sample for name, sample in samples.items() if sample.recurs}
    years, within_year = list[Column](), list[Column]()
    if samples and not (roles.time or roles.order):
        first = next(iter(samples.values()))
        values, numbers = first.columns, [c for c in compared if c.type == "numeric"]
        times += [
            c for c in numbers if are_in_digits(values[c.name]) or first.counts_periods(c.name)
        ]
        times += [c for c in compared if _names_periods(c, value_counts, spec)]
        times.sort(key=lambda time: _rank_as_time(time, values[time.name]))
        years, within_year = _find_year_and_periods(times, first)
    if years:
        samples = {name: x.count_on_from(years[0], within_year) for name, x in samples.items()}
    for time in times:
        if ids := [name for name, sample in samples.items() if sample.is_panel_by(time.name)]:
            ids = [name for name in ids if name in candidates] or ids
            others = {each.name for each in times if samples[ids[0]].moves_with(each, time)}
            if time in within_year:
                others |= {year.name for year in years}
            is_usable = time not in within_year and _dates_every_row(reader, roles, time)
            others -= {time.name if is_usable else "", *(spec.features or ())}
            return _adopt(replace(roles, other_times=others), ids, time if is_usable else None)
    if roles.id or roles.group:
        return roles, []
    samples = {name: sample for name, sample in samples.items() if name in candidates}
    likeness = {
        name: sample.likeness([column for column in compared if column.name != name])
        for name, sample in samples.items()
    }
    if ids := [name for name, alike in likeness.items() if alike >= ALIKE]:
        return _adopt(roles, ids, roles.time)
    for name, sample in samples.items():
        if is_named_as_person(name) or (sample.has_equal_sizes and likeness[name] > SOMEWHAT_ALIKE):
            return replace(roles, possible_id=name), []
    return roles, []


def _find_snapshot(
    reader: TableReader, roles: ColumnRoles, counts: ValueCounts, spec: TrainingSpec
) -> tuple[list[str], Column] | None:
    """Return the id and the time of a table that has each id once, all within a day."""
    unique = [column.name for column in roles.features if _names_rows(column, counts, spec)]
    ids = sorted((name for name in unique if roles.id in (None, name)), key=_rank_as_id)[:1]
    times = [roles.time] if roles.time else _list_times(roles)
    if not (ids and times):
        return None
    dated = [
        (not is_named_as_time(time.name), values[0], at)
        for at, (time, values) in enumerate(
            zip(times, _find_extremes(reader, roles, times), strict=True)
        )
        if np.ptp(values) < 1 and (time.type == "date" or are_in_digits(values))
    ]
    return (ids, times[min(dated)[-1]]) if dated else None


def _names_rows(column: Column, counts: ValueCounts, spec: TrainingSpec) -> bool:
    """A number from 0 or 1 may be the row's position, which is someone else's next month."""
    found, rows = counts.columns.get(column.name), counts.label_counts.total()
    if found is None or found.distinct < max(MIN_IDS, MIN_UNIQUE_SHARE * rows):
        return False
    if column.name == spec.id_column:
        return True
    is_position = found.counts.keys() & {"0", "1"} and not is_named_as_person(column.name)
    return not (is_position or column.name in spec.types) and is_identifier(
        column, found.counts, found.distinct, found.cells
    )


def _rank_as_id(name: str) -> tuple[bool, bool]:
    return not is_named_as_person(name), not is_named_as_key(name)


def _find_year_and_periods(
    times: Sequence[Column], sample: _Sample
) -> tuple[list[Column], list[Column]]:
    """The columns such as `year`, and those such as `month` that start again with it, if both."""
    numbers = [time for time in times if time.type == "numeric"]
    years = [time for time in numbers if sample.is_calendar_year(time.name)]
    periods = [time for time in numbers if sample.columns[time.name].max() <= MAX_PERIODS_A_YEAR]
    return (years, periods) if years and periods else ([], [])


def _dates_every_row(reader: TableReader, roles: ColumnRoles, time: Column) -> bool:
    """A `time_column` is a date or a number, with no cell missing."""
    if time in (roles.time, roles.order):
        return True
    return time.type != "categorical" and not np.isnan(_find_extremes(reader, roles, [time])).any()


def _find_extremes(reader: TableReader, roles: ColumnRoles, times: Sequence[Column]) -> Floats:
    """A row for each column, with its least and its greatest value in each chunk."""
    chunks = reader.read(roles.target, [time.name for time in times], roles.relabel)
    return chunks.map_reduce(partial(_read_extremes, times), np.append).reshape(-1, len(times)).T


def _read_extremes(times: Sequence[Column], chunk: Chunk) -> Floats:
    """The least of each column, and then the greatest. A missing cell makes both NaN."""
    values = np.array([casts.parse_numbers(chunk.columns[c.name], c.type)[0] for c in times])
    return np.append(values.min(axis=1), values.max(axis=1)) if values.size else np.zeros(0)


def _rank_as_time(column: Column, values: Floats) -> tuple[bool, int, bool, float]:
    """The snapshot's date has fewer values than the last bill's, and comes before the label's."""
    is_dated = column.type == "date" or are_in_digits(values)
    return column.type == "categorical", len(np.unique(values)), not is_dated, values.mean()


def _list_candidates(roles: ColumnRoles, counts: ValueCounts, spec: TrainingSpec) -> list[str]:
    """Return the columns that may be ids, the likeliest first."""
    if named := roles.id or roles.group:
        return [named]
    found = {
        column.name: counts.columns[column.name]
        for column in roles.features
        if (column.type == "categorical" or column.name in roles.counters)
        and column.name not in spec.types
        and not is_named_as_time(column.name)
    }
    names = sorted(
        (name for name, frequencies in found.items() if _may_recur(frequencies)),
        key=lambda name: (not is_named_as_person(name), -found[name].distinct, name),
    )
    return sorted(names[:MAX_CANDIDATES], key=lambda name: not is_named_as_key(name))


def _list_leading_number(
    roles: ColumnRoles, times: Sequence[Column], spec: TrainingSpec
) -> list[str]:
    """A dated table's first column may be its id whatever it is called, if it has whole numbers."""
    first = next((column for column in roles.features if column not in times), None)
    if not times or roles.id or roles.group or first is None or first.bounds is None:
        return []
    low, high = first.bounds
    is_whole = first.type == "numeric" and low % 1 == high % 1 == 0 and high - low >= MIN_IDS
    return [first.name] if is_whole and first.name not in spec.types else []


def _may_recur(found: Frequencies) -> bool:
    is_exact = found.distinct <= MAX_COUNTED
    return found.distinct >= MIN_IDS and (
        not is_exact or found.distinct < (1 - MIN_RECURRING_SHARE) * found.cells
    )


def _list_times(roles: ColumnRoles) -> list[Column]:
    if roles.order:
        return [roles.order]
    dates = [column for column in roles.features if column.type == "date"]
    numbers = [column for column in roles.features if column.type == "numeric"]
    return dates + [
        column
        for column in numbers
        if is_named_as_time(column.name)
        or (column.bounds is not None and are_in_digits(np.array(column.bounds)))
    ]


def _names_periods(column: Column, counts: ValueCounts, spec: TrainingSpec) -> bool:
    """Whether its categories are such as 2025Q1 or Jan-25. New rows will bring new ones."""
    if column.type != "categorical" or column.name in (*spec.types, *(spec.features or ())):
        return False
    return all(map(_YEAR_OR_MONTH.search, counts.columns[column.name].most_common()))


def _draw_samples(
    reader: TableReader, roles: ColumnRoles, ids: Sequence[str], columns: Sequence[Column]
) -> dict[str, _Sample]:
    chunks = reader.read(roles.target, [*ids, *(column.name for column in columns)], roles.relabel)
    draw = partial(_sample_chunk, ids, columns, reader.table.sources, SAMPLE_ROWS / reader.rows)
    return dict(zip(ids, chunks.map_reduce(draw, _merge), strict=True))


def _sample_chunk(
    ids: Sequence[str], columns: Sequence[Column], sources: Sources, share: float, chunk: Chunk
) -> list[_Sample]:
    samples = []
    for name in ids:
        hashes = casts.hashes(cells := chunk.columns[name])
        kept = (hash_uniform(hashes) < share) & cells.is_valid().to_numpy()
        values = {
            column.name: casts.parse_numbers(chunk.columns[column.name].filter(kept), column.type)[
                0
            ]
            if column.type in ("numeric", "date")
            else hash_uniform(casts.hashes(chunk.columns[column.name].filter(kept)))
            for column in columns
        }
        samples.append(_Sample(hashes[kept], sources.locate(chunk.rows[kept]), values))
    return samples


def _merge(first: list[_Sample], second: list[_Sample]) -> list[_Sample]:
    return [a + b for a, b in zip(first, second, strict=True)]


def _adopt(
    roles: ColumnRoles,
    ids: Sequence[str],
    time: Column | None,
    sign: str = "The rows are about the same people or things again and again",
) -> tuple[ColumnRoles, list[Notice]]:
    found = [] if roles.id else [f"{quoted(ids[0])} was taken as `id_column`"]
    if time and not roles.time:
        found.append(f"{quoted(time.name)} was taken as `time_column`")
    message = (
        f"{sign}, so {' and '.join(found)}. "
        f"If that is wrong, name the right columns, or name {listed(ids)} in `types` to use as a "
        "feature."
    )
    roles = replace(roles, id=ids[0], time=time, identifiers={*ids})
    return roles, [Notice(code="panel_inferred", message=message)] if found else []
