"""Files to typed partitions and a profile, in two passes and bounded memory."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import IO

import pyarrow as pa

from app.compute.threads import map_in_threads, prefetch
from app.config.limits import Limits
from app.config.locations import FolderColumns
from app.core.errors import Choice, Invalid
from app.core.values import ColumnType, quoted
from app.tables.casts import NO_NUMBER
from app.tables.files.fileset import FileSet
from app.tables.files.formats.header import find_columns
from app.tables.files.inference.codes import find_codes
from app.tables.files.inference.column_types import ColumnStats, gather_stats, infer_type
from app.tables.files.inference.conventions import Conventions
from app.tables.files.inference.parsers import BadCell, DateParser, choose_parser, parse_columns
from app.tables.files.inference.profiler import (
    ColumnProfiler,
    check_centuries,
    column_warnings,
    needed_options,
    option_warnings,
)
from app.tables.files.options import ReadOptions
from app.tables.files.partition_files import repartition, serialize
from app.tables.files.passes import Blocks, Passes
from app.tables.files.profile import Profile
from app.tables.files.source import FileSource, OnFraction, RawBlock
from app.tables.table import INPUT_ROWS


def convert(
    named: Mapping[str, IO[bytes]],
    options: ReadOptions,
    limits: Limits,
    write_partition: Callable[[pa.Buffer], None],
    progress: OnFraction = lambda done: None,
    needed: Callable[[str], bool] = lambda name: True,
    folder_columns: FolderColumns | None = None,
) -> Profile:
    """Read one file, or several with the same columns, as one table.

    Each partition goes to `write_partition`, in order. A refusal (`Invalid` or `TooLarge`) can come
    after some have been written: the caller then discards them. A column that is not `needed` is
    left as text, so that nothing in it can be a reason to refuse the file.
    """
    files = FileSet(named, options, limits, folder_columns or {})
    passes = Passes(lambda: ((source, replace(x, native=None)) for source, x in files.blocks()))
    blocks = _reporting(passes, lambda done: progress(done / 2))
    columns, conventions = _infer_columns(files, blocks, options, needed)
    blocks = _reporting(passes, lambda done: progress((1 + done) / 2))
    batches = map_in_threads(partial(_parse_block, files, columns, options), blocks)
    categories = {column.name for column in columns if column.type == "categorical"}
    partition_rows = []
    with prefetch(_profile_partitions(repartition(batches, categories), columns)) as partitions:
        for partition in partitions:
            write_partition(serialize(partition))
            partition_rows.append(len(partition))
    if not partition_rows:
        raise Invalid("empty_file", "The file has column names but no rows. Export it again.")
    for column in columns:
        check_centuries(column, options)
    required = needed_options(columns, conventions)
    return Profile(
        rows=sum(partition_rows),
        checksum=_checksum(columns),
        columns=[column.profile() for column in columns],
        layout=files.first.layout,
        warnings=[
            *files.warnings.values(),
            *column_warnings(columns, options),
            *option_warnings(required),
        ],
        partition_rows=partition_rows,
        spellings={column.name: found for column in columns if (found := column.spellings())},
        interpretations=options.interpretations(),
        missing_values=options.missing_values,
        needed_options=required,
        markers={column.name: column.markers for column in columns if column.markers},
        has_input_rows=files.has_gaps,
    )


def _reporting(passes: Passes, progress: OnFraction) -> Blocks:
    for source, block in passes:
        yield source, block
        progress(block.done)


def _infer_columns(
    files: FileSet, blocks: Blocks, options: ReadOptions, needed: Callable[[str], bool]
) -> tuple[list[ColumnProfiler], Conventions]:
    if not files.first.layout.may_omit_nulls:
        _given_types(files, options)  # A wrong name is refused before the rows are read.
    column_stats = gather_stats(blocks, options)
    column_stats += [ColumnStats() for _ in files.names[len(column_stats) :]]
    names, given = files.names, _given_types(files, options)
    kinds = [given[position] or infer_type(stats) for position, stats in enumerate(column_stats)]
    columns_read = zip(names, kinds, column_stats, strict=True)
    codes = find_codes({name: stats for name, kind, stats in columns_read if kind == "numeric"})
    kinds = [
        given[at] or ("categorical" if name in codes else kinds[at])
        for at, name in enumerate(names)
    ]
    conventions = Conventions.of(zip(kinds, column_stats, strict=True), options, files.first.layout)
    kinds = [kind if needed(name) else "text" for name, kind in zip(names, kinds, strict=True)]
    columns = [
        ColumnProfiler(
            name,
            kind,
            stats,
            choose_parser(name, kind, stats, conventions),
            _markers(kind, stats, options),
        )
        for name, kind, stats in zip(names, kinds, column_stats, strict=True)
    ]
    return columns, conventions


def _given_types(files: FileSet, options: ReadOptions) -> list[ColumnType | None]:
    """Each column's type, if the options or the file state it."""
    positions = find_columns(options.types, files.names, "named in `types`")
    named = dict(zip(positions, options.types.values(), strict=True))
    return [named.get(at, files.first.types.get(name)) for at, name in enumerate(files.names)]


def _markers(kind: ColumnType, stats: ColumnStats, options: ReadOptions) -> dict[str, int]:
    """The cells that are taken as missing, though the user did not list them."""
    listed = set(options.missing_values)
    is_given, is_string = (
        "missing_values" in options.interpretations(),
        kind in ("categorical", "text"),
    )
    return {
        text: count
        for text, count in stats.markers.items()
        if (not is_given if text in listed else not is_string and text in NO_NUMBER)
    }


def _parse_block(
    files: FileSet,
    columns: Sequence[ColumnProfiler],
    options: ReadOptions,
    found: tuple[FileSource, RawBlock],
) -> pa.RecordBatch:
    (source, block), parsers = found, [column.parser for column in columns]
    # A later file may have added columns since this block was read.
    block = block.with_constants([None] * (len(columns) - len(block.columns)))
    given = options.missing_values if "missing_values" in options.interpretations() else []
    typed, bad_cells = parse_columns(block.columns, parsers, options.missing_values, given)
    if bad_cells:
        first = bad_cells[0]
        line = int(block.lines[first.row])
        raise _bad_cell_error(first, columns[first.column], source, line, options)
    batch = pa.record_batch(typed, names=files.names)
    return batch.append_column(INPUT_ROWS, pa.array(block.positions)) if files.has_gaps else batch


def _profile_partitions(
    partitions: Iterator[pa.RecordBatch], columns: Sequence[ColumnProfiler]
) -> Iterator[pa.RecordBatch]:
    for partition in partitions:
        for column, values in zip(columns, partition.columns, strict=False):
            column.add(values)
        yield partition


def _bad_cell_error(
    bad_cell: BadCell, column: ColumnProfiler, source: FileSource, line: int, options: ReadOptions
) -> Invalid:
    is_first = line - 1 == source.layout.header_row
    convention = "date_format" if isinstance(column.parser, DateParser) else "decimal"
    as_missing = Choice(
        label=f"{quoted(bad_cell.text)} means no value",
        read_options={"missing_values": [*options.missing_values, bad_cell.text]},
    )
    as_categories = Choice(
        label=f"Read {quoted(column.name)} as categories",
        read_options={"types": {column.name: "categorical"}},
    )
    return Invalid.at(
        ["missing_values"],
        "stray_value",
        f"In {source.place(line)}, {bad_cell.describe(column.name, column.parser)}. Mend the cell, "
        f"list it in `missing_values`, set `{convention}`, or name the column as categorical in "
        f"`types`.{' If the names are on this line, set `header_row`.' * is_first}",
        [as_missing, as_categories],
    )


def _checksum(columns: Sequence[ColumnProfiler]) -> str:
    digest = hashlib.sha256()
    for column in columns:
        digest.update(f"{column.name}\0{column.type}\0".encode() + column.digest.digest())
    return f"sha256:{digest.hexdigest()}"
