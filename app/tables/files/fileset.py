"""Opening a file of any format, and reading several with the same columns as one table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import IO

from app.errors import Invalid
from app.limits import Limits
from app.notices import Notice
from app.tables.files.formats.arff import open_arff
from app.tables.files.formats.delimited import open_delimited
from app.tables.files.formats.detection import detect_format
from app.tables.files.formats.json_records import open_json
from app.tables.files.formats.parquet import open_parquet
from app.tables.files.formats.rows import ends_in_totals
from app.tables.files.formats.xlsx import open_workbook
from app.tables.files.options import ReadOptions
from app.tables.files.source import BlockWarnings, FileSource, RawBlock
from app.values import listed, quoted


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
        self, files: Mapping[str, IO[bytes]], options: ReadOptions, limits: Limits
    ) -> None:
        self._files = files
        self._options = options
        self._limits = limits
        self.first = self._open(next(iter(files)))
        self.warnings: dict[str, Notice] = {}
        """One warning for each code. Complete once `blocks` has been read to its end."""

    def blocks(self) -> Iterator[tuple[FileSource, RawBlock]]:
        """A pass over all the rows, with columns in the first file's order."""
        counted = BlockWarnings()
        for index, name in enumerate(self._files):
            source = self._open(name) if index else self.first
            order = self._order(source)
            for warning in source.warnings:
                self.warnings.setdefault(warning.code, warning)
            for block in self._data_blocks(source, counted):
                done = (index + block.done) / len(self._files)
                yield source, replace(block.select(order), done=done)
        self.warnings |= {warning.code: warning for warning in counted.notices()}

    def _open(self, name: str) -> FileSource:
        if len(self._files) == 1:
            return open_source(self._files[name], self._options, self._limits)
        try:
            source = open_source(self._files[name], self._options, self._limits)
        except Invalid as error:
            raise Invalid(error.code, f"In {quoted(name)}: {error.detail}", error.errors) from None
        return replace(source, file_name=quoted(name))

    def _order(self, source: FileSource) -> list[int]:
        positions = {name: position for position, name in enumerate(source.names)}
        if odd := positions.keys() ^ set(self.first.names):
            raise Invalid(
                "different_columns",
                f"Only one of {self.first.file_name} and {source.file_name} has "
                f"{listed(sorted(odd))}. The files of a dataset must have the same columns.",
            )
        return [positions[name] for name in self.first.names]

    def _data_blocks(self, source: FileSource, counted: BlockWarnings) -> Iterator[RawBlock]:
        """The file's rows without a last row of totals. Refuses a line that has a fault."""
        held = None
        for block in source.blocks():
            counted.add(block, source)
            if block.faults:
                line, fault = min(block.faults.items())
                place = source.place(line)
                raise Invalid("broken_line", f"{place[0].upper()}{place[1:]} {fault}")
            if held and block:
                yield held
            held = block or held
        if held:
            yield self._without_totals(held, source)

    def _without_totals(self, last: RawBlock, source: FileSource) -> RawBlock:
        if not ends_in_totals(last, source):
            return last
        message = f"The last row, {source.place(last.lines[-1])}, was left out as a row of totals."
        self.warnings.setdefault("totals_row", Notice(code="totals_row", message=message))
        return last.filter(last.lines < last.lines[-1])
