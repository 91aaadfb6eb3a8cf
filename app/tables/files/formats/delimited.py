"""CSV and other delimited text: finding the delimiter, and reading every cell as text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from statistics import mode

import numpy as np
import pyarrow as pa
from pyarrow import csv

from app.config.limits import Limits
from app.core.errors import Invalid
from app.tables.files.formats.header import SAMPLE_ROWS, Header, find_header, name_columns
from app.tables.files.formats.records import (
    Dialect,
    QuoteCheck,
    RecordSplitter,
    TextRecord,
    value_kind,
)
from app.tables.files.formats.rows import ragged_message, table_rows
from app.tables.files.formats.streams import InputFile, TextReader
from app.tables.files.options import ReadOptions
from app.tables.files.profile import Layout
from app.tables.files.source import FileSource, RawBlock, block_bytes

_SAMPLE_CHARS = 1 << 17

_CANDIDATES = ",;\t|"
_MAX_FIXED_WIDTH = 10_000
_DECLARATION = re.compile(r'"?sep=([ -!#-~\t])"?[,;\t]*\n', re.IGNORECASE)
_QUOTED_NAMES = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n')  # as R's write.table has them
# A single column of amounts, whose commas are decimal marks and no delimiters.
_AMOUNTS_UNDER_A_NAME = re.compile(r"[^,;\t|\n]+\n(?=[^,]*+,)(?:(?:-?[\d.]++(?:,\d++)?|NA)?\n)++")
_NUMBER_WITH_COMMAS = re.compile(r"[-+$€£]?[\d.]++(?:,\d++)++(?:\.\d++)?[%€]?")
_GAP = re.compile(r"(?:[^\s.!?]|\d\.)[ \t]{2,}\S")  # not the two spaces after a sentence
_SPACED_NUMBERS = re.compile(r"(?:\A|\n) *[-+.\d]+ {2,}[-+.\d]+ +[-+.\d]+ ")


def open_delimited(input_file: InputFile, options: ReadOptions, limits: Limits) -> FileSource:
    dialect = _find_dialect(input_file, options)
    with input_file.text(options.encoding) as text:
        sample = _read_sample(_read_start(text, options)[0], text, dialect, options)
    header = find_header(sample, options.header_row)
    naming = name_columns(header.names, limits)
    body = _Body.below(header, sample, dialect)

    def blocks() -> Iterator[RawBlock]:
        with input_file.text(options.encoding) as text:
            for block in table_rows(body.blocks(text), header):
                yield block.select(naming.positions)

    layout = Layout(
        format="csv",
        gzipped=input_file.gzipped,
        encoding=options.encoding,
        delimiter=dialect.delimiter,
        header_row=header.line,
    )
    return FileSource(naming.names, layout, blocks, header.warnings + naming.warnings)


def _find_dialect(input_file: InputFile, options: ReadOptions) -> Dialect:
    quote = None if options.quote == "none" else options.quote or '"'
    with input_file.text(options.encoding) as text:
        start, declared = _read_start(text, options)
        dialect = Dialect(options.delimiter or declared or find_delimiter(start, quote), quote)
        if dialect.delimiter == quote:
            raise Invalid("invalid_option", f"`quote` is {quote!r}, which is the delimiter too.")
        if dialect.delimiter == " " and not (options.delimiter or options.quote):
            dialect = replace(dialect, gutters=find_gutters(start))
        if options.quote:
            return dialect
        check = QuoteCheck.from_sample(dialect, start, _read_sample(start, text, dialect, options))
    return replace(dialect, is_stray=check.is_stray)


def _read_start(text: TextReader, options: ReadOptions) -> tuple[str, str | None]:
    """The first lines, and the delimiter that they declare. Its declaration is left blank."""
    start = "".join(text.line() for _ in range(options.header_row or 0))
    start += text.lines(_SAMPLE_CHARS) + text.line() + text.line()
    declared = declared_delimiter(start)
    return start[start.index("\n") :] if declared else start, declared


def _read_sample(
    start: str, text: TextReader, dialect: Dialect, options: ReadOptions
) -> list[TextRecord]:
    records = RecordSplitter(dialect, text.line).records(start)
    return list(islice(records, SAMPLE_ROWS + (options.header_row or 0)))


@dataclass(frozen=True)
class _Body:
    """The lines below the header."""

    dialect: Dialect
    header: Header
    first_line: int
    n_cells: int
    """On most lines: more than the names, where lines end with a delimiter."""

    @classmethod
    def below(cls, header: Header, sample: Sequence[TextRecord], dialect: Dialect) -> "_Body":
        n_names = len(header.names)
        below = [record for record in sample if record.line > header.line]
        after_names = header.line + 1 + sum(name.count("\n") for name in header.names)
        widths = [len(record.cells) for record in below if record.extent] or [n_names]
        first_line = below[0].line if below else after_names
        return cls(dialect, header, first_line, max(n_names, mode(widths)))

    def blocks(self, text: TextReader) -> Iterator[RawBlock]:
        for _ in range(self.first_line - 1):
            text.line()
        splitter = RecordSplitter(self.dialect, text.line, self.first_line)
        count = 0
        while lines := text.lines(block_bytes(self.n_cells)):
            if columns := self._parse_with_arrow(lines):
                first, splitter.line = splitter.line, splitter.line + len(columns[0])
                positions = count + 1 + np.arange(len(columns[0]))
                block = RawBlock(columns, np.arange(first, splitter.line), positions, text.done())
            else:
                block = self._block_from_records(list(splitter.records(lines)), count, text.done())
            count += len(block)
            yield block

    def _parse_with_arrow(self, lines: str) -> list[pa.Array] | None:
        """The columns by Arrow's parser, provided that each line is one whole row."""
        delimiter, quote = self.dialect.delimiter, self.dialect.quote
        if delimiter == " " or (quote and quote in lines and f"{delimiter} {quote}" in lines):
            return None
        data = lines.encode()
        names = [str(position) for position in range(self.n_cells)]
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=quote or False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        n_lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        if len(table) != n_lines or table.column(-1)[-1].as_py().endswith("\n"):
            return None
        return list(table.combine_chunks().to_batches()[0].columns)

    def _block_from_records(
        self, records: Sequence[TextRecord], count: int, done: float
    ) -> RawBlock:
        """`count` is the number of rows before these."""
        width = len(self.header.names)
        faults = {
            record.line: record.fault or ragged_message(len(record.cells), width)
            for record in records
            if record.fault or (record.extent and self._is_ragged(record))
        }
        rows = [record.cells + [""] * (width - len(record.cells)) for record in records]
        return RawBlock(
            [pa.array([row[at] for row in rows], pa.string()) for at in range(width)],
            np.array([record.line for record in records], np.int64),
            count + 1 + np.arange(len(records)),
            done,
            faults,
            unnamed_cells=[r.line for r in records for cell in r.cells[width:] if cell.strip()],
            stray_quotes=[record.line for record in records if record.has_stray_quote],
        )

    def _is_ragged(self, record: TextRecord) -> bool:
        """Whether the line is too short, or has cells past the names and is longer than others."""
        n_names, n_slots = len(self.header.names), self.header.n_slots
        if record.extent <= n_names:
            return len(record.cells) < n_names
        return record.extent > n_slots or len(record.cells) > max(n_slots, self.n_cells)


def declared_delimiter(sample: str) -> str | None:
    """The delimiter in a first line such as `sep=;`, which Excel understands."""
    declaration = _DECLARATION.match(sample)
    return declaration[1] if declaration else None


def find_delimiter(sample: str, quote: str | None) -> str:
    """The candidate that splits the most rows alike, or a space for aligned columns."""
    if _AMOUNTS_UNDER_A_NAME.fullmatch(sample):
        return ";"
    if _QUOTED_NAMES.match(sample):
        return " "
    marks = [mark for mark in _CANDIDATES if mark in sample and mark != quote]
    fits = {mark: _count_regular_rows(sample, Dialect(mark, quote)) for mark in marks}
    best = max(fits.values(), default=0)
    # Aligned columns may have a tab in one of their gaps.
    may_be_aligned = (
        not best
        or (fits.get("\t") == best and _SPACED_NUMBERS.search(sample))
        or (fits.get(",") == best and _are_decimal_commas(sample))
    )
    if may_be_aligned and _is_aligned(sample, quote):
        return " "
    if not best:
        return ","
    first, *rivals = (mark for mark, fit in fits.items() if fit == best)
    if rivals:
        raise Invalid.asking(
            "delimiter",
            "ambiguous_delimiter",
            f"The lines split as well at {first!r} as at {rivals[0]!r}. Set `delimiter`.",
            {f"Split at {mark!r}": mark for mark in (first, *rivals)},
        )
    return first


def _are_decimal_commas(sample: str) -> bool:
    """Whether the first line has no comma, and the other lines have them only inside numbers."""
    names, *rows = _table_lines(sample) or [""]
    words = (word for row in rows for word in row.split() if "," in word)
    return "," not in names and all(map(_NUMBER_WITH_COMMAS.fullmatch, words))


def find_gutters(sample: str) -> list[int]:
    """The positions between fixed-width columns, if the rows do not split at spaces as names do.

    A column is a run of positions that some line fills, under one name, or none for row names.
    """
    lines = _table_lines(sample)
    if '"' in sample or "\t" in sample or len({len(line.split()) for line in lines}) < 2:
        return []
    if max(map(len, lines)) > _MAX_FIXED_WIDTH:
        return []
    columns = zip_longest(*lines, fillvalue=" ")
    filled = "".join("x" if "".join(characters).strip() else " " for characters in columns)
    gutters, end = [], 0
    for run in re.finditer("x+", filled):
        names, *cells = (line[run.start() : run.end()].split() for line in lines)
        are_words = not any(value_kind(word) for cell in cells for word in cell)
        continues_text = are_words and run.start() == end + 1
        if len(names) > 1 or (end and not names and not continues_text):
            return []
        if end and names:
            gutters.append(run.start() - 1)
        end = run.end()
    return gutters


def _table_lines(sample: str) -> list[str]:
    """The first lines that are neither empty nor comments."""
    return [line for line in sample.split("\n") if line.strip()[:1] not in ("", "#")][:SAMPLE_ROWS]


def _count_regular_rows(sample: str, dialect: Dialect) -> int:
    """How many rows have the commonest number of cells, if that is more than one."""
    count, width = _commonest_width(_rows(sample, dialect))
    return count if width > 1 else 0


def _is_aligned(sample: str, quote: str | None) -> bool:
    """Whether spaces separate columns, and not the words of a single column of text."""
    lines = _table_lines(sample)
    rows = _rows("".join(f"{line}\n" for line in lines), Dialect(" ", quote))
    count, width = _commonest_width(rows)
    if width < 2 or len(rows) < 2:
        return False
    is_regular = 2 * count >= len(rows)
    if 2 * sum(1 for line in lines if _GAP.search(line)) > len(lines):
        return is_regular or bool(find_gutters(sample))
    if not is_regular:
        return False
    # With single spaces, the first line must fit too. R's has no name for the row numbers.
    body = [row for row in rows[1:] if len(row) == width]
    is_numbered = all(row[0] == str(number) for number, row in enumerate(body, 1))
    if len(rows[0]) != width and not (len(rows[0]) == width - 1 > 1 and is_numbered):
        return False
    has_numbers = any(
        2 * sum(value_kind(cell) == "number" for cell in cells) > len(cells)
        for cells in zip(*body, strict=True)
    )
    return has_numbers or (width > 2 and count == len(rows) > 2)


def _rows(sample: str, dialect: Dialect) -> list[list[str]]:
    records = islice(RecordSplitter(dialect).records(sample), SAMPLE_ROWS)
    return [record.cells for record in records if record.extent]


def _commonest_width(rows: list[list[str]]) -> tuple[int, int]:
    """The number of rows that have it, and the commonest number of cells."""
    widths = Counter(map(len, rows))
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
