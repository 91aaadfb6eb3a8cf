"""Several tables as one, with their columns matched by name.

Each table was typed by itself, so one column may differ between them. Its cells are converted as
each partition is loaded. Where no conversion is sure to be right, loading that column is refused,
so that a column which nothing reads stops nothing.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import ColumnType, PercentScale, quoted
from app.pipeline.cells import USUAL_MISSING, Levels, MissingMarkers
from app.pipeline.schema import Feature
from app.tables import casts, dictionaries
from app.tables.features import scale_to_convert_to
from app.tables.files.inference.numbers import may_be_one_unit
from app.tables.table import Column, Partition, Sources, Table

Convert = Callable[[pa.ChunkedArray], pa.ChunkedArray]


class _Part(NamedTuple):
    """A column, as one of the tables has it."""

    source: str
    table: Table
    column: Column


class _Merged(NamedTuple):
    column: Column
    conversions: Mapping[str, Convert] = {}
    """By source, where its cells cannot stay as they are."""
    warnings: Sequence[Notice] = ()


def concatenate(
    tables: Mapping[str, Table], *, for_training: bool, features: Collection[str] = ()
) -> Table:
    """The rows of the tables, in order. Each key names its table in messages.

    One of the `features` that the first table lacks is a new column. It is missing in the rows of
    every table that lacks it.
    """
    if len(tables) == 1:
        return next(iter(tables.values()))
    merged: list[_Merged] = []
    refusals: dict[str, Invalid] = {}
    groups = _group_by_name(tables)
    for name, parts in groups.items():
        try:
            if name not in features or parts[0].source == next(iter(tables)):
                _check_present(name, parts, tables)
            if for_training:
                _check_markers_agree(parts)
            merged.append(_merge(parts))
        except Invalid as refusal:
            merged.append(_Merged(parts[0].column))
            refusals[name] = refusal.with_traceback(None)
    partitions = []
    for source, table in tables.items():
        names = {n: p.column.name for n, parts in groups.items() for p in parts if p.table is table}
        conversions = {
            m.column.name: m.conversions[source] for m in merged if source in m.conversions
        }
        absent = {m.column.name: m.column for m in merged if m.column.name not in names}
        partitions += [
            Partition(each.rows, _Loader(each, names, conversions, refusals, absent))
            for each in table.partitions
        ]
    every = list(tables.values())
    checksum = hashlib.sha256(" ".join(table.checksum for table in every).encode()).hexdigest()
    warnings = [warning for table in every for warning in table.warnings]
    warnings += [warning for each in merged for warning in each.warnings]
    return Table(
        [each.column for each in merged],
        partitions,
        f"sha256:{checksum}",
        from_file=any(table.from_file for table in every),
        missing_values=list(dict.fromkeys(m for table in every for m in table.missing_values)),
        needed_options={k: v for table in every[::-1] for k, v in table.needed_options.items()},
        warnings=list({warning.message: warning for warning in warnings}.values()),
        sources=Sources(
            datasets=[dataset for table in every for dataset in table.sources.datasets],
            log=next((table.sources.log for table in every if table.sources.log), None),
        ),
    )


@dataclass(frozen=True)
class _Loader:
    partition: Partition
    names: Mapping[str, str]
    """Each column's name in this partition's own table."""
    conversions: Mapping[str, Convert]
    refusals: Mapping[str, Invalid]
    absent: Mapping[str, Column]

    def __call__(self, names: Sequence[str]) -> pa.Table:
        for name in names:
            if name in self.refusals:
                raise self.refusals[name]
        present = [name for name in names if name not in self.absent]
        table = self.partition.load([self.names[name] for name in present])
        loaded = {
            name: self.conversions[name](cells) if name in self.conversions else cells
            for name, cells in zip(present, table.columns, strict=True)
        }
        columns = [loaded[name] if name in loaded else self._nulls(name) for name in names]
        return pa.table(columns, names=list(names)) if names else table

    def _nulls(self, name: str) -> pa.ChunkedArray:
        return casts.nulls(self.absent[name].type, self.partition.rows)


def _group_by_name(tables: Mapping[str, Table]) -> dict[str, list[_Part]]:
    """Letter case matters only where it tells a table's columns apart. The first spelling stays."""
    counts = [Counter(c.name.casefold() for c in table.columns) for table in tables.values()]
    cased = {name for count in counts for name, times in count.items() if times > 1}
    groups: dict[str, list[_Part]] = {}
    for source, table in tables.items():
        for column in table.columns:
            key = column.name if column.name.casefold() in cased else column.name.casefold()
            groups.setdefault(key, []).append(_Part(source, table, column))
    return {parts[0].column.name: parts for parts in groups.values()}


def _check_present(name: str, parts: Sequence[_Part], sources: Collection[str]) -> None:
    having = [part.source for part in parts]
    if lacking := [source for source in sources if source not in having]:
        detail = (
            f"The column {quoted(name)} is in {having[0]}, but not in {lacking[0]}. Add it there, "
            "leave that source out, or in training name the column in `exclude`."
        )
        if lacking[0] == next(iter(sources)):
            detail += " If it is a new feature, name it in `features` with the others."
        raise Invalid.at(["data"], "missing_column", detail)


def _check_markers_agree(parts: Sequence[_Part]) -> None:
    """A cell such as NA must not be a category in one table and a missing value in another."""
    if not any(part.column.levels for part in parts):
        return
    for one, other in permutations(parts, 2):
        given = set(other.table.missing_values) - set(USUAL_MISSING)
        missing = {*other.column.markers, *given} - set(other.column.levels)
        if both := sorted(missing.intersection(one.column.levels)):
            cell = quoted(both[0])
            fault = f"{cell} is a category in {one.source}, but missing in {other.source}"
            raise _mismatch(one, fault, "Upload the files with the same `missing_values`.")


def _merge(parts: Sequence[_Part]) -> _Merged:
    """A column without a value has no type of its own, and takes that of the others."""
    filled = [part for part in parts if not part.column.is_empty] or parts[:1]
    types = {part.column.type for part in filled}
    if types == {"numeric"}:
        merged = _merge_numbers(filled)
    elif types == {"date"}:
        merged = _Merged(filled[0].column.model_copy(update={"spellings": _spellings(filled)}))
    elif len(types) > 1 and types & {"date", "vector"}:
        raise _mismatch(filled[0], _types_of(filled), "Upload the files with the same `types`.")
    else:
        merged = _merge_strings(filled)
    kind, conversions = merged.column.type, dict(merged.conversions)
    for part in parts:
        if part.column.is_empty and part.column.type != kind:
            conversions[part.source] = partial(_nulls, kind)
    markers = sum((Counter(part.column.markers) for part in parts), Counter[str]())
    facts = {
        "name": parts[0].column.name,
        "markers": dict(markers),
        "is_identifier": any(part.column.is_identifier for part in parts),
    }
    return _Merged(merged.column.model_copy(update=facts), conversions, merged.warnings)


def _merge_numbers(parts: Sequence[_Part]) -> _Merged:
    """Percentages are brought to the first table's scale, as they are to a model's in scoring."""
    first = parts[0]
    sources = {unit: p.source for p in parts if (unit := p.column.unit) and unit != "%"}
    for pair in combinations(sources, 2):
        if not may_be_one_unit(*pair):
            units = " and ".join(f"{unit} in {sources[unit]}" for unit in pair)
            raise _mismatch(first, f"the unit is {units}", "Convert them to one unit.")
    conversions: dict[str, Convert] = {}
    ends, warnings = list(first.column.bounds or ()), []
    for part in parts[1:]:
        bounds = list(part.column.bounds or ())
        if scale := _scale_for(part, first):
            conversions[part.source] = partial(_rescale, scale)
            bounds = [end * 100 if scale == "percent" else end / 100 for end in bounds]
            warnings += [] if first.column.percent_scale else [_scale_notice(part, first, scale)]
        ends += bounds
    facts = {"bounds": (min(ends), max(ends)) if ends else None, "spellings": _spellings(parts)}
    return _Merged(first.column.model_copy(update=facts), conversions, warnings)


def _scale_for(part: _Part, first: _Part) -> PercentScale | None:
    column, scale = part.column, first.column.percent_scale
    if scale and column.percent_scale is None:
        largest, usual = (max(map(abs, p.column.bounds or [0])) for p in (part, first))
        if 0 < largest <= 1 if scale == "percent" else largest > max(1, 10 * usual):
            fault = (
                f"{first.source} has percentages, and the bare numbers in {part.source} may be on "
                "another scale"
            )
            raise _mismatch(first, fault, "Write them with a percent sign.")
    like = Feature(name=column.name, type="numeric", range=first.column.bounds, percent_scale=scale)
    return scale_to_convert_to(like, column)


def _spellings(parts: Sequence[_Part]) -> dict[str, str] | None:
    """A label is spelled as it was first written, so that 1 and 1.0 make one class."""
    merged = {k: v for part in parts[::-1] for k, v in (part.column.spellings or {}).items()}
    are_whole = all(text.removeprefix("-").isdecimal() for text in merged)
    return None if are_whole and parts[0].column.spellings is None else merged or None


def _merge_strings(parts: Sequence[_Part]) -> _Merged:
    """Numbers among categories are codes. A value keeps the spelling that it first had."""
    if all(part.column.is_boolean and not part.table.from_file for part in parts):
        return _Merged(parts[0].column)
    strings = [part for part in parts if part.column.type != "numeric"]
    if amounts := [p for p in parts if p.column.unit or p.column.percent_scale]:
        fault = _types_of([amounts[0], strings[0]])
        raise _mismatch(parts[0], fault, "Upload the files with the same `types`.")
    column = max(strings, key=lambda part: part.table.rows).column
    levels: list[str] = []
    for part in strings:
        # A source that has both a and A tells them apart.
        own = dict.fromkeys(part.column.levels)
        pairs = zip(own, _respell(levels, own), strict=True)
        levels += [text if level in own else level for text, level in pairs]
    levels = list(dict.fromkeys(levels))
    facts = {
        "levels": levels,
        "spellings": _spellings(strings),
        "is_boolean": all(part.column.is_boolean for part in parts),
    }
    conversions = {
        part.source: partial(_as_strings, levels)
        for part in parts
        if part.column.type != "text" or column.type != "text"
    }
    warnings = []
    if len({part.column.type for part in parts}) > 1:
        message = f"In {quoted(column.name)}, {_types_of(parts)}. It is read as {column.type}."
        warnings = [Notice(code="column_types_differ", message=message, feature=column.name)]
    return _Merged(column.model_copy(update=facts), conversions, warnings)


def _respell(levels: Sequence[str], texts: Iterable[str]) -> list[str]:
    matcher = Levels({level: at for at, level in enumerate(levels)}, MissingMarkers([]))
    return [levels[int(code)] if (code := matcher.code(text)) >= 0 else text for text in texts]


def _as_strings(levels: Sequence[str], cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if not levels and dictionaries.value_type(cells.type) == pa.string():
        return cells
    values, positions = casts.distinct(cells)
    texts = pa.array(_respell(levels, casts.texts(values)), pa.string())
    return pa.chunked_array([dictionaries.look_up(texts, pa.array(positions, mask=positions < 0))])


def _rescale(scale: PercentScale, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    numbers = cells.cast(pa.float64(), safe=False)
    return pc.multiply(numbers, 100.0) if scale == "percent" else pc.divide(numbers, 100.0)


def _nulls(kind: ColumnType, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return casts.nulls(kind, len(cells))


def _types_of(parts: Sequence[_Part]) -> str:
    sources = {part.column.type: part.source for part in parts[::-1]}
    types = (f"{kind} in {source}" for kind, source in reversed(sources.items()))
    return f"the type is {' and '.join(types)}"


def _mismatch(part: _Part, fault: str, remedy: str) -> Invalid:
    detail = f"In the column {quoted(part.column.name)}, {fault}. {remedy}"
    return Invalid.at(["data"], "column_mismatch", detail)


def _scale_notice(part: _Part, first: _Part, scale: PercentScale) -> Notice:
    twelve = 12 if scale == "percent" else 0.12
    message = (
        f"{quoted(first.column.name)} holds percentages in {part.source}, and bare numbers in "
        f"{first.source}. To suit their range, 12% was read as {twelve}."
    )
    return Notice(code="percent_scale_assumed", message=message, feature=first.column.name)
