"""CSV, TSV and aligned columns. Cells stay text, since Arrow's own inference turns 007 into 7."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import mode

import numpy as np
import pyarrow as pa
from pyarrow import csv

from app.errors import Invalid
from app.limits import Limits
from app.tables.files.delimiter import declared_delimiter, find_delimiter, find_gutters
from app.tables.files.grid import fit_to_header, ragged
from app.tables.files.header import SAMPLE_ROWS, Header, find_header
from app.tables.files.names import name_columns
from app.tables.files.options import ReadOptions
from app.tables.files.payload import Payload, Text
from app.tables.files.profile import Layout
from app.tables.files.quotes import QuoteCheck
from app.tables.files.records import Dialect, Record, Splitter
from app.tables.files.source import Block, Source, block_bytes

_SAMPLE_CHARS = 1 << 17


def open_delimited(payload: Payload, options: ReadOptions, limits: Limits) -> Source:
    dialect = _find_dialect(payload, options)
    with payload.text(options.encoding) as text:
        sample = _sample(_start(text, options)[0], text, dialect, options)
    header = find_header(sample, options.header_row)
    naming = name_columns(header.names, limits)
    body = _Body.below(header, sample, dialect)

    def blocks() -> Iterator[Block]:
        with payload.text(options.encoding) as text:
            for block in fit_to_header(body.blocks(text), header):
                yield block.select(naming.positions)

    layout = Layout(
        format="csv",
        gzipped=payload.gzipped,
        encoding=options.encoding,
        delimiter=dialect.delimiter,
        header_row=header.line,
    )
    return Source(naming.names, layout, blocks, header.warnings + naming.warnings)


def _find_dialect(payload: Payload, options: ReadOptions) -> Dialect:
    quote = None if options.quote == "none" else options.quote or '"'
    with payload.text(options.encoding) as text:
        start, declared = _start(text, options)
        dialect = Dialect(options.delimiter or declared or find_delimiter(start, quote), quote)
        if dialect.delimiter == quote:
            raise Invalid("invalid_option", f"`quote` is {quote!r}, which is the delimiter too.")
        if dialect.delimiter == " " and not (options.delimiter or options.quote):
            dialect = replace(dialect, gutters=find_gutters(start))
        if options.quote:
            return dialect
        check = QuoteCheck.from_sample(dialect, start, _sample(start, text, dialect, options))
    return replace(dialect, is_stray=check.is_stray)


def _start(text: Text, options: ReadOptions) -> tuple[str, str | None]:
    """The first lines, and the delimiter that they declare. Its declaration is left blank."""
    start = "".join(text.line() for _ in range(options.header_row or 0))
    start += text.lines(_SAMPLE_CHARS) + text.line() + text.line()
    declared = declared_delimiter(start)
    return start[start.index("\n") :] if declared else start, declared


def _sample(start: str, text: Text, dialect: Dialect, options: ReadOptions) -> list[Record]:
    records = Splitter(dialect, text.line).records(start)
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
    def below(cls, header: Header, sample: Sequence[Record], dialect: Dialect) -> "_Body":
        n_names = len(header.names)
        rows = [record for record in sample if record.line > header.line and record.extent]
        if not rows:
            first_line = header.line + 1 + sum(name.count("\n") for name in header.names)
            return cls(dialect, header, first_line, n_names)
        return cls(dialect, header, rows[0].line, max(n_names, mode(len(r.cells) for r in rows)))

    def blocks(self, text: Text) -> Iterator[Block]:
        for _ in range(self.first_line - 1):
            text.line()
        splitter = Splitter(self.dialect, text.line, self.first_line)
        while lines := text.lines(block_bytes(self.n_cells)):
            if columns := self._regular(lines):
                first, splitter.line = splitter.line, splitter.line + len(columns[0])
                yield Block(columns, np.arange(first, splitter.line), text.done())
            else:
                yield self._irregular(list(splitter.records(lines)), text.done())

    def _regular(self, lines: str) -> list[pa.Array] | None:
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
        if len(table) != data.count(b"\n") or table.column(-1)[-1].as_py().endswith("\n"):
            return None
        return list(table.combine_chunks().to_batches()[0].columns)

    def _irregular(self, records: Sequence[Record], done: float) -> Block:
        width = len(self.header.names)
        records = [record for record in records if record.extent or record.fault]
        faults = {
            record.line: record.fault or ragged(len(record.cells), width)
            for record in records
            if record.fault or self._is_ragged(record)
        }
        rows = [record.cells + [""] * (width - len(record.cells)) for record in records]
        return Block(
            [pa.array([row[at] for row in rows], pa.string()) for at in range(width)],
            np.array([record.line for record in records], np.int64),
            done,
            faults,
            unnamed_cells=[r.line for r in records for cell in r.cells[width:] if cell.strip()],
            stray_quotes=[record.line for record in records if record.has_stray_quote],
        )

    def _is_ragged(self, record: Record) -> bool:
        """Whether the line is too short, or has cells past the names and is longer than others."""
        n_names, n_slots = len(self.header.names), self.header.n_slots
        if record.extent <= n_names:
            return len(record.cells) < n_names
        return record.extent > n_slots or len(record.cells) > max(n_slots, self.n_cells)
