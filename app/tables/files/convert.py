"""Files to typed partitions and a profile, in two passes and bounded memory."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

import pyarrow as pa

from app.errors import Invalid
from app.limits import Limits
from app.tables.cells import NO_NUMBER
from app.tables.files.conventions import Conventions
from app.tables.files.fileset import FileSet
from app.tables.files.inference import infer_type
from app.tables.files.names import find_columns
from app.tables.files.options import ReadOptions
from app.tables.files.profile import Profile
from app.tables.files.readers import Dates, Misfit, read_columns, reader_for
from app.tables.files.relay import relayed
from app.tables.files.remarks import needed_options, option_warnings, remarks
from app.tables.files.source import Progress, Source
from app.tables.files.stored import partitioned, serialized
from app.tables.files.summary import Summary
from app.tables.files.survey import Tally, survey
from app.values import ColumnType


def convert(
    named: Mapping[str, IO[bytes]],
    options: ReadOptions,
    limits: Limits,
    write_partition: Callable[[pa.Buffer], None],
    progress: Progress = lambda done: None,
    needed: Callable[[str], bool] = lambda name: True,
) -> Profile:
    """Read one file, or several with the same columns, as one table.

    Each partition goes to `write_partition`, in order. A refusal (`Invalid` or `TooLarge`) can come
    after some have been written: the caller then discards them. A column that is not `needed` is
    left as text, so that nothing in it can be a reason to refuse the file.
    """
    files = FileSet(named, options, limits)
    columns, conventions = _surveyed(files, options, needed, lambda done: progress(done / 2))
    batches = _typed(files, columns, options, lambda done: progress((1 + done) / 2))
    partition_rows = []
    with relayed(_summarised(partitioned(batches), columns)) as partitions:
        for partition in partitions:
            write_partition(serialized(partition))
            partition_rows.append(len(partition))
    if not partition_rows:
        raise Invalid("empty_file", "The file has column names but no rows. Export it again.")
    required = needed_options(columns, conventions)
    return Profile(
        rows=sum(partition_rows),
        checksum=_checksum(columns),
        columns=[column.profile() for column in columns],
        layout=files.first.layout,
        warnings=[
            *files.warnings.values(),
            *remarks(columns, options),
            *option_warnings(required),
        ],
        partition_rows=partition_rows,
        spellings={column.name: found for column in columns if (found := column.spellings())},
        interpretations=options.interpretations(),
        missing_values=options.missing_values,
        needed_options=required,
        markers={column.name: column.markers for column in columns if column.markers},
    )


def _surveyed(
    files: FileSet, options: ReadOptions, needed: Callable[[str], bool], progress: Progress
) -> tuple[list[Summary], Conventions]:
    names = files.first.names
    positions = find_columns(options.types, names, "named in `types`")
    given = {at: files.first.types.get(name) for at, name in enumerate(names)}
    given |= zip(positions, options.types.values(), strict=True)
    tallies = [Tally() for _ in names]
    with relayed(files.blocks()) as blocks:
        for source, block in blocks:
            survey(tallies, block, source, options)
            progress(block.done)
    kinds = [given[position] or infer_type(tally) for position, tally in enumerate(tallies)]
    conventions = Conventions.of(zip(kinds, tallies, strict=True), options, files.first.layout)
    kinds = [kind if needed(name) else "text" for name, kind in zip(names, kinds, strict=True)]
    columns = [
        Summary(
            name,
            kind,
            tally,
            reader_for(name, kind, tally, conventions),
            _markers(kind, tally, options),
        )
        for name, kind, tally in zip(names, kinds, tallies, strict=True)
    ]
    return columns, conventions


def _markers(kind: ColumnType, tally: Tally, options: ReadOptions) -> dict[str, int]:
    """The cells that are taken as missing, though the user did not list them."""
    listed = set(options.missing_values)
    is_given, is_string = (
        "missing_values" in options.interpretations(),
        kind in ("categorical", "text"),
    )
    return {
        text: count
        for text, count in tally.markers.items()
        if (not is_given if text in listed else not is_string and text in NO_NUMBER)
    }


def _typed(
    files: FileSet, columns: Sequence[Summary], options: ReadOptions, progress: Progress
) -> Iterator[pa.RecordBatch]:
    readers = [column.reader for column in columns]
    given = options.missing_values if "missing_values" in options.interpretations() else []
    for source, block in files.blocks():
        typed, misfits = read_columns(block.columns, readers, options.missing_values, given)
        if misfits:
            first = misfits[0]
            raise _stray(first, columns[first.column], source, int(block.lines[first.row]))
        yield pa.record_batch(typed, names=files.first.names)
        progress(block.done)


def _summarised(
    partitions: Iterator[pa.RecordBatch], columns: Sequence[Summary]
) -> Iterator[pa.RecordBatch]:
    for partition in partitions:
        for column, values in zip(columns, partition.columns, strict=True):
            column.add(values)
        yield partition


def _stray(misfit: Misfit, column: Summary, source: Source, line: int) -> Invalid:
    is_first = line - 1 == source.layout.header_row
    convention = "date_format" if isinstance(column.reader, Dates) else "decimal"
    return Invalid(
        "stray_value",
        f"In {source.place(line)}, {misfit.describe(column.name, column.reader)}. Mend the cell, "
        f"list it in `missing_values`, set `{convention}`, or name the column as categorical in "
        f"`types`.{' If the names are on this line, set `header_row`.' * is_first}",
    )


def _checksum(columns: Sequence[Summary]) -> str:
    digest = hashlib.sha256()
    for column in columns:
        digest.update(f"{column.name}\0{column.type}\0".encode() + column.digest.digest())
    return f"sha256:{digest.hexdigest()}"
