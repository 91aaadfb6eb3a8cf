"""CSV and its kin, as text: left to guess types, Arrow turns 007 into 7."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import mode

import numpy as np
import pyarrow as pa
from pyarrow import csv

from app.limits import Limits
from app.tables.files.delimiter import declared_delimiter, find_delimiter
from app.tables.files.grid import ragged, squared
from app.tables.files.header import SAMPLE_ROWS, Header, find_header
from app.tables.files.names import name_columns
from app.tables.files.options import ReadOptions
from app.tables.files.payload import Payload, Text
from app.tables.files.profile import Layout
from app.tables.files.records import Record, Splitter
from app.tables.files.source import Block, Source, block_bytes

_SAMPLE_CHARS = 1 << 17


def open_delimited(payload: Payload, options: ReadOptions, limits: Limits) -> Source:
    with payload.text(options.encoding) as text:
        start = "".join(text.line() for _ in range(options.header_row or 0))
        start += text.lines(_SAMPLE_CHARS) + text.line() + text.line()
        declared = declared_delimiter(start)
        if declared:
            start = start[start.index("\n") :]
        delimiter = options.delimiter or declared or find_delimiter(start)
        records = Splitter(delimiter, text.line).records(start)
        sample = list(islice(records, SAMPLE_ROWS + (options.header_row or 0)))
    header = find_header(sample, options.header_row)
    naming = name_columns(header.names, limits)
    body = _Body.below(header, sample, delimiter)

    def blocks() -> Iterator[Block]:
        with payload.text(options.encoding) as text:
            for block in body.blocks(text):
                yield squared(block, header.names).select(naming.positions)

    layout = Layout(
        format="csv",
        gzipped=payload.gzipped,
        encoding=options.encoding,
        delimiter=delimiter,
        header_row=header.line,
    )
    return Source(naming.names, layout, blocks, header.warnings + naming.warnings)


@dataclass(frozen=True)
class _Body:
    """The lines below the header."""

    delimiter: str
    first_line: int
    n_names: int
    n_cells: int
    """On most lines: more than the names, where lines end with a delimiter."""

    @classmethod
    def below(cls, header: Header, sample: Sequence[Record], delimiter: str) -> "_Body":
        n_names = len(header.names)
        rows = [record for record in sample if record.line > header.line and record.extent]
        if not rows:
            first_line = header.line + 1 + sum(name.count("\n") for name in header.names)
            return cls(delimiter, first_line, n_names, n_names)
        return cls(delimiter, rows[0].line, n_names, max(n_names, mode(len(r.cells) for r in rows)))

    def blocks(self, text: Text) -> Iterator[Block]:
        for _ in range(self.first_line - 1):
            text.line()
        splitter = Splitter(self.delimiter, text.line, self.first_line)
        while lines := text.lines(block_bytes(self.n_cells)):
            if columns := self._regular(lines):
                first, splitter.line = splitter.line, splitter.line + len(columns[0])
                yield Block(columns, np.arange(first, splitter.line), text.done())
            else:
                yield self._irregular(list(splitter.records(lines)), text.done())

    def _regular(self, lines: str) -> list[pa.Array] | None:
        """The columns by Arrow's parser, provided that each line is one whole row."""
        if self.delimiter == " " or ('"' in lines and f'{self.delimiter} "' in lines):
            return None
        data = lines.encode()
        names = [str(position) for position in range(self.n_cells)]
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False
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
        width = self.n_names
        records = [record for record in records if record.extent or record.fault]
        faults = {
            record.line: record.fault or ragged(len(record.cells), width)
            for record in records
            if record.fault or not record.extent <= width <= len(record.cells)
        }
        rows = [record.cells + [""] * (width - len(record.cells)) for record in records]
        columns = [pa.array([row[at] for row in rows], pa.string()) for at in range(width)]
        return Block(columns, np.array([record.line for record in records], np.int64), done, faults)
