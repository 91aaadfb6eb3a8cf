"""Opening a file of any format, and reading several as one table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import IO

import numpy as np

from app.config.limits import Limits
from app.config.locations import FolderColumns
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.tables.files.formats.arff import open_arff
from app.tables.files.formats.delimited import open_delimited
from app.tables.files.formats.detection import detect_format
from app.tables.files.formats.header import enforce_width, match_columns
from app.tables.files.formats.json_records import open_json
from app.tables.files.formats.parquet import open_parquet
from app.tables.files.formats.xlsx import open_workbook
from app.tables.files.options import ReadOptions
from app.tables.files.source import BlockWarnings, FileSource, RawBlock


def open_source(file: IO[bytes], options: ReadOptions, limits: Limits) -> FileSource:
    """Find the file's format, layout and column names, or refuse it."""
    found, input_file = detect_format(file, options.encoding, limits)
    if found == "parquet":
        return open_parquet(file, options, limits)
    if found == "xlsx":
        return open_workbook(file, options, limits)
    if found == "csv":
        return open_delimited(input_file, options, limits)
    if found == "arff":
        return open_arff(input_file, options, limits)
    return open_json(input_file, found, options, limits)


class FileSet:
    """Reads files given by name. Only the first and the current one are held in memory."""

    def __init__(
        self,
        files: Mapping[str, IO[bytes]],
        options: ReadOptions,
        limits: Limits,
        folder_columns: FolderColumns,
    ) -> None:
        self._files = files
        self._options = options
        self._limits = limits
        self._folder_columns = folder_columns
        self.first = self._open(next(iter(files)))
        self.names = list(self.first.names)
        """Later files may add to them. Complete once `blocks` has been read to its end."""
        self.warnings: dict[str, Notice] = {}
        """One warning for each code. Complete once `blocks` has been read to its end."""
        self.has_gaps = False
        """Whether empty rows were left out. Known once `blocks` has been read to its end."""
        self._first_with = {frozenset(self.names): self.first.file_name}
        """For each set of columns, the first file that has it."""

    def blocks(self) -> Iterator[tuple[FileSource, RawBlock]]:
        """A pass over all the rows, with columns in the order of `names`."""
        counted, rows, last = BlockWarnings(), 0, 0
        for index, source in enumerate(self._sources()):
            before = last
            for block in filter(len, self._data_blocks(source, counted)):
                done = (index + block.done) / len(self._files)
                rows, last = rows + len(block), before + int(block.positions[-1])
                yield source, replace(block, positions=before + block.positions, done=done)
        self.warnings |= {warning.code: warning for warning in counted.notices()}
        self.has_gaps = last > rows

    def as_source(self) -> FileSource:
        """The files as one, with their faulty lines and totals still in it."""
        if len(self._files) == 1:
            return self.first
        for _ in self._sources():  # This completes `names` and `warnings`.
            pass

        def blocks() -> Iterator[RawBlock]:
            last = 0
            for index, source in enumerate(self._sources()):
                before = last
                for block in source.blocks():
                    done, positions = (
                        (index + block.done) / len(self._files),
                        before + block.positions,
                    )
                    last = int(positions.max(initial=last))
                    # Files may store one column in different types, so it is read from its cells.
                    yield replace(block, positions=positions, done=done, native=None)

        warnings = list(self.warnings.values())
        return replace(
            self.first, names=self.names, blocks=blocks, warnings=warnings, file_name="its file"
        )

    def _sources(self) -> Iterator[FileSource]:
        are_all_json = True
        for index, name in enumerate(self._files):
            source = self._open(name) if index else self.first
            are_all_json &= source.layout.may_omit_nulls
            source = self._align(source, are_all_json)
            for warning in source.warnings:
                self.warnings.setdefault(warning.code, warning)
            yield source

    def _open(self, name: str) -> FileSource:
        """A column that the file has itself is not taken from its folders."""
        file_name = quoted(name) if len(self._files) > 1 else None
        try:
            source = open_source(self._files[name], self._options, self._limits)
        except Invalid as error:
            if file_name is None:
                raise
            raise Invalid(error.code, f"In {file_name}: {error.detail}", error.errors) from None
        cells = self._folder_columns.get(name, {})
        absent = [key for key, at in match_columns(cells, source.names).items() if at is None]
        source = source.with_constants({key: cells[key] for key in absent})
        return replace(source, file_name=file_name)

    def _align(self, source: FileSource, are_all_json: bool) -> FileSource:
        """The source with `names` as its columns. JSON may omit those that are all null."""
        own = set(source.names)
        if not (are_all_json and own.intersection(self.names)):
            self._check_columns(source)
        known = set(self.names)
        self.names += [name for name in source.names if name not in known]
        enforce_width(len(self.names), self._limits)
        source = source.with_constants({name: None for name in self.names if name not in own})
        positions = {name: position for position, name in enumerate(source.names)}
        order, blocks = [positions[name] for name in self.names], source.blocks
        return replace(
            source, names=list(self.names), blocks=lambda: (b.select(order) for b in blocks())
        )

    def _check_columns(self, source: FileSource) -> None:
        """A table may gain a few columns over time. Any other difference is likelier to be a
        renamed column, or the file of another table."""
        own = frozenset(source.names)
        if own in self._first_with:
            return
        for other, file_name in self._first_with.items():
            fewer, more = sorted([own, other], key=len)
            odd = (
                f"Only one of {file_name} and {source.file_name} has {listed(sorted(own ^ other))}."
            )
            if not fewer < more or 2 * len(fewer) <= len(more):
                raise Invalid(
                    "different_columns",
                    f"{odd} The files of a dataset must have the same columns, though some may "
                    "have a few more. Leave the others out with a glob, or rename the columns.",
                )
            message = f"{odd} In a file without a column, its values are missing."
            self.warnings.setdefault("added_columns", Notice(code="added_columns", message=message))
        self._first_with[own] = source.file_name

    def _data_blocks(self, source: FileSource, counted: BlockWarnings) -> Iterator[RawBlock]:
        """The file's rows without their totals. Refuses a line that has a fault."""
        for block in source.blocks():
            counted.add(block, source)
            if block.faults:
                line, fault = min(block.faults.items())
                place = source.place(line)
                raise Invalid("broken_line", f"{place[0].upper()}{place[1:]} {fault}")
            if block.totals:
                message = (
                    f"Left out the totals after the table, in {source.place(block.totals[0])}."
                )
                self.warnings.setdefault("totals_row", Notice(code="totals_row", message=message))
                block = block.filter(~np.isin(block.lines, block.totals))
            yield block
