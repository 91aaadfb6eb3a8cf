"""The rows of a file or a dataset that is to be scored. One bad row does not lose the rest."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.compute.threads import map_in_threads
from app.core.errors import Choice, Invalid
from app.core.notices import Notice
from app.core.values import ColumnType, DateOrder, quoted
from app.pipeline.cells import BOOLEANS, TRUTHS, caseless_key
from app.pipeline.schema import Feature, Schema
from app.tables import casts, dictionaries
from app.tables.features import FeatureColumns
from app.tables.files.formats.header import find_columns, match_columns
from app.tables.files.inference.cell_kinds import CellKind
from app.tables.files.inference.cleaning import clean_cells, to_text
from app.tables.files.inference.column_types import ColumnStats, gather_stats, infer_type
from app.tables.files.inference.conventions import Conventions, depends_on_other_columns
from app.tables.files.inference.parsers import (
    ColumnParser,
    DateParser,
    NumberParser,
    choose_parser,
    parse_columns,
    percent_scale,
)
from app.tables.files.options import ReadOptions
from app.tables.files.passes import Blocks, Passes
from app.tables.files.source import BlockWarnings, FileSource, OnFraction, RawBlock
from app.tables.omitted_keys import omitted_features, omitted_notice
from app.tables.table import INPUT_ROWS, Column, Partition, Table


@dataclass(frozen=True)
class ScannedRows:
    """Consecutive rows. Only a file's empty rows, and notes after its table, are left out."""

    values: pa.Table
    """The features' columns, and the extra ones. A cell that cannot be read is null."""
    kept: pa.Table
    """The `keep` columns, as text."""
    typed: pa.Table | None
    """The same columns in their own types, if the result is to keep those."""
    errors: Mapping[int, str]
    """By row, why it must not be used, naming its line."""
    positions: NDArray[np.int64]
    """See `RawBlock.positions`."""

    def __len__(self) -> int:
        return len(self.positions)

    def cut(self, max_rows: int) -> Iterator["ScannedRows"]:
        for start in range(0, len(self), max_rows):
            span = slice(start, start + max_rows)
            typed = self.typed and self.typed[span]
            errors = {row - start: x for row, x in self.errors.items() if start <= row < span.stop}
            yield ScannedRows(
                self.values[span], self.kept[span], typed, errors, self.positions[span]
            )


class FileScan:
    """Reads a file under a model's column types, in two passes.

    The constructor makes the first, and refuses a file that is ambiguous. `rows` makes the second.
    """

    def __init__(
        self,
        source: FileSource,
        options: ReadOptions,
        schema: Schema,
        progress: OnFraction = lambda done: None,
        extra: Sequence[Feature] = (),
        keep_types: bool = False,
    ) -> None:
        """`extra` columns are read even if the model does not use them. With `keep_types`,
        the columns that `rows` keeps come in their own types too."""
        self._keep_types = keep_types
        omitted = []
        if source.layout.may_omit_nulls:
            known = [*source.names, *source.nested]
            omitted = omitted_features(schema, known, has_nested=bool(source.nested))
        source = source.with_constants(dict.fromkeys(feature.name for feature in omitted))
        self._notices = list(map(omitted_notice, omitted))
        self._source, self._options, self._progress = source, options, progress
        # Markers given with the file always mean missing. The model's do unless they are levels.
        self._given = (
            options.missing_values if "missing_values" in options.interpretations() else []
        )
        self._markers = [*self._given, *schema.missing_values]
        used = {feature.name: feature for feature in schema.features if feature.used}
        positions = find_columns(used, source.names, "which the model needs")
        self._features = dict(zip(positions, used.values(), strict=True))
        for column in extra:
            self._features.setdefault(source.names.index(column.name), column)
        self._passes = Passes(self._blocks, self._features)
        self._stats = [ColumnStats() for _ in source.names]
        # Strings are read alike whatever their columns hold, so only numbers and dates are counted.
        counted = {at for at, f in self._features.items() if f.type in ("numeric", "date")}
        others = set(range(len(source.names))) - self._features.keys()
        self._gather_stats(range(len(source.names)) if keep_types else sorted(counted))
        if others and not keep_types and any(map(depends_on_other_columns, self._stats)):
            self._gather_stats(sorted(others))
        self._types = [
            _read_as(self._features[at], stats) if at in self._features else infer_type(stats)
            for at, stats in enumerate(self._stats)
        ]
        columns = zip(self._types, self._stats, strict=True)
        self._conventions = Conventions.of(columns, options, source.layout)
        self._parsers = [self._parser(at, f.date_order) for at, f in self._features.items()]
        matched = FeatureColumns.match(schema, list(map(self._column, positions, self._parsers)))
        dated = list(self._date_warnings())
        self._notices += [each for each in dated if each.feature not in used]
        of_used = [each for each in dated if each.feature in used]
        self.features = replace(matched, warnings=[*matched.warnings, *of_used])

    @property
    def warnings(self) -> list[Notice]:
        of_file = [*self._source.warnings, *self._block_warnings.notices()]
        return [*of_file, *self._notices, *self.features.warnings]

    def rows(self, keep: Sequence[str] = ()) -> Iterator[ScannedRows]:
        kept = dict(zip(dict.fromkeys(keep), _find_kept(keep, self._source.names), strict=True))
        copiers = [self._copier(at) for at in kept.values() if self._keep_types]

        def scan(block: RawBlock) -> tuple[ScannedRows, float]:
            texts = pa.table({name: to_text(block.columns[at]) for name, at in kept.items()})
            typed = pa.table([copy(block) for copy in copiers], list(kept)) if copiers else None
            values, errors = self._read(block.select(list(self._features)))
            return ScannedRows(values, texts, typed, errors, block.positions), block.done

        for rows, done in map_in_threads(scan, (block for _, block in self._passes if block)):
            yield rows
            self._progress((1 + done) / 2)

    def _blocks(self) -> Blocks:
        for block in self._source.blocks():
            totals = dict.fromkeys(block.totals, "is a row of totals.")
            yield self._source, replace(block, faults={**block.faults, **totals})

    def _gather_stats(self, positions: Sequence[int]) -> None:
        """A pass that counts the cells of these columns, and finds what the file leaves out."""
        source = replace(self._source, names=[self._source.names[at] for at in positions])
        self._block_warnings, rows, last = BlockWarnings(), 0, 0

        def sound_rows() -> Blocks:
            nonlocal rows, last
            for _, block in self._passes:
                yield source, block.select(positions).filter(block.sound())
                self._block_warnings.add(block, source)
                rows, last = rows + len(block), int(block.positions.max(initial=last))
                self._progress(block.done / 2)

        options = self._options.model_copy(update={"missing_values": self._markers})
        column_stats = gather_stats(sound_rows(), options)
        if not rows:
            raise Invalid("empty_file", "The file has column names but no rows. Export it again.")
        for at, stats in zip(positions, column_stats, strict=True):
            self._stats[at] = stats
        self.has_gaps = last > rows

    def _parser(self, at: int, trained_order: DateOrder | None = None) -> ColumnParser:
        conventions = replace(self._conventions, trained_order=trained_order)
        return choose_parser(self._source.names[at], self._types[at], self._stats[at], conventions)

    def _column(self, at: int, parser: ColumnParser) -> Column:
        feature, stats = self._features[at], self._stats[at]
        unit, bounds = parser.unit if isinstance(parser, NumberParser) else None, None
        scale = percent_scale(parser, stats)
        if feature.type == "numeric" and (scale or feature.percent_scale):
            sample = pa.array(list(stats.values), pa.string())
            [numbers], _ = parse_columns([sample], [parser], self._markers, [])
            extremes = pc.min_max(numbers.cast(pa.float64(), safe=False)).as_py()
            bounds = None if extremes["min"] is None else (extremes["min"], extremes["max"])
        return Column(
            name=feature.name, type=feature.type, unit=unit, percent_scale=scale, bounds=bounds
        )

    def _date_warnings(self) -> Iterator[Notice]:
        for at, feature in self._features.items():
            if feature.type == "date" and self._conventions.leaves_order_open(self._stats[at]):
                yield _date_order_notice(feature)

    def _read(self, block: RawBlock) -> tuple[pa.Table, dict[int, str]]:
        source, columns = self._source, block.columns
        names = [feature.name for feature in self._features.values()]
        errors: dict[int, str] = {}
        if block.faults:
            sound = block.sound()
            columns = [_null_except(sound, column) for column in columns]
            for row in np.flatnonzero(~sound).tolist():
                line = block.lines[row]
                errors[row] = f"{source.place(line).capitalize()} {block.faults[line]}"
        typed, bad_cells = parse_columns(columns, self._parsers, self._markers, self._given)
        for bad_cell in bad_cells:
            fault = bad_cell.describe(names[bad_cell.column], self._parsers[bad_cell.column])
            errors[bad_cell.row] = f"In {source.place(block.lines[bad_cell.row])}, {fault}."
        return pa.table(typed, names=names), errors

    def _copier(self, at: int) -> Callable[[RawBlock], pa.Array]:
        """Gives a kept column in its own type."""
        read = self._lossless_parser(at)
        is_plain = self._source.declared.get(self._source.names[at]) == "string"

        def copy(block: RawBlock) -> pa.Array:
            if block.native is not None:
                return dictionaries.decode(block.native[at]) if is_plain else block.native[at]
            # The cells of a broken line took no part in inference, so they are kept only as text.
            column = block.columns[at]
            return read(column if read is to_text else _null_except(block.sound(), column))

        return copy

    def _lossless_parser(self, at: int) -> Callable[[pa.Array], pa.Array]:
        """The parser of a kept column. It stays text if typing would lose a cell or be a guess."""
        stats, kind = self._stats[at], self._types[at]
        present = stats.count(CellKind.NUMBER | CellKind.DATE | CellKind.WORD)
        only_words = 0 < stats.count(CellKind.WORD) == present + stats.count(CellKind.PLACEHOLDER)
        if only_words and all(word.lower() in BOOLEANS for word in stats.words):
            return partial(_booleans, self._markers)
        is_json_text = self._source.layout.format in ("json", "jsonl") and stats.has_text
        is_text = is_json_text or self._source.names[at] in self._source.declared
        if kind == "date" or (kind == "numeric" and not is_text and len(stats.units) < 2):
            with suppress(Invalid):
                if stats.count(_kind_read_by(parser := self._parser(at))) == present:
                    return partial(_parse_column, parser, self._markers)
        return to_text


def _read_as(feature: Feature, stats: ColumnStats) -> ColumnType:
    """A flag of 0 and 1 that is written in words stays text, for `FeatureColumns` to read."""
    has_flags = feature.is_flag and any(caseless_key(word) in TRUTHS for word in stats.words)
    return "categorical" if has_flags else feature.type


def _find_kept(keep: Sequence[str], names: Sequence[str]) -> list[int]:
    """The positions of the `keep` columns. A refusal offers to do without the absent ones."""
    wanted = dict.fromkeys(keep)
    try:
        return find_columns(wanted, names, "named in `keep`")
    except Invalid as error:
        present = [name for name, at in match_columns(wanted, names).items() if at is not None]
        label = "Go on without " + ("it" if len(wanted) - len(present) == 1 else "them")
        choice = Choice(label=label, fields={"keep": present})
        raise Invalid.at(["keep"], error.code, error.detail, [choice]) from None


def _null_except(rows: NDArray[np.bool_], column: pa.Array) -> pa.Array:
    return pc.if_else(pa.array(rows), dictionaries.decode(column), None)


def _kind_read_by(parser: ColumnParser) -> CellKind:
    if isinstance(parser, DateParser):
        return CellKind.DAY_FIRST if parser.order == "day_first" else CellKind.MONTH_FIRST
    return (
        CellKind.COMMA
        if isinstance(parser, NumberParser) and parser.decimal == ","
        else CellKind.POINT
    )


def _parse_column(parser: ColumnParser, markers: Sequence[str], column: pa.Array) -> pa.Array:
    return parse_columns([column], [parser], markers, [])[0][0]


def _booleans(markers: Sequence[str], column: pa.Array) -> pa.Array:
    return clean_cells(to_text(column), markers).cast(pa.bool_())


def _date_order_notice(feature: Feature) -> Notice:
    first = "day" if feature.date_order == "day_first" else "month"
    message = (
        f"The dates in {quoted(feature.name)} read two ways, so the {first} was taken to come "
        "first, as in training. If that is wrong, set `date_format`."
    )
    return Notice(code="date_order_assumed", message=message, feature=feature.name)


def dataset_rows(
    table: Table, read: Sequence[str], keep: Sequence[str], keep_types: bool, max_rows: int
) -> list[Callable[[], ScannedRows]]:
    """Loaders, which pickle, of at most `max_rows` rows each. `read` names the `values`."""
    names = [column.name for column in table.columns]
    positions = _find_kept(keep, names)
    kept = {name: table.columns[at] for name, at in zip(keep, positions, strict=True)}
    load = partial(_load_rows, read, kept, keep_types, table.has_input_rows)
    loaders: list[Callable[[], ScannedRows]] = []
    before = 0
    for partition in table.partitions:
        for start in range(0, partition.rows, max_rows):
            loaders.append(partial(load, partition, slice(start, start + max_rows), before))
        before += partition.rows
    return loaders


def _load_rows(
    names: Sequence[str],
    kept: Mapping[str, Column],
    keep_types: bool,
    has_input_rows: bool,
    partition: Partition,
    span: slice,
    before: int,
) -> ScannedRows:
    wanted = {*names, *(column.name for column in kept.values())}
    stored = partition.load([*wanted, INPUT_ROWS] if has_input_rows else list(wanted))[span]
    positions = before + span.start + 1 + np.arange(len(stored))
    if has_input_rows:
        positions = stored[INPUT_ROWS].to_numpy()

    def copies(with_types: bool) -> pa.Table:
        return pa.table({n: _stored_copy(stored[c.name], c, with_types) for n, c in kept.items()})

    typed = copies(True) if keep_types else None
    return ScannedRows(stored.select(names), copies(False), typed, {}, positions)


def _stored_copy(stored: pa.ChunkedArray, column: Column, keep_types: bool) -> pa.Array:
    if keep_types and column.is_boolean:
        return _booleans(list(column.markers), stored.combine_chunks())
    if keep_types and column.type in ("numeric", "date"):
        return stored
    if not column.spellings and dictionaries.value_type(stored.type) in (pa.string(), pa.int64()):
        return to_text(stored.combine_chunks())
    spellings, distinct = column.spellings or {}, dictionaries.encode(stored.combine_chunks())
    texts = [spellings.get(text, text) for text in casts.texts(distinct.dictionary)]
    return pa.array(texts, pa.string()).take(distinct.indices)
