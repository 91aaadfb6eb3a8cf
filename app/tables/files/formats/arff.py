"""ARFF, Weka's format: a declaration for each column, then rows of comma-separated values."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from app.config.limits import Limits
from app.core.errors import Invalid
from app.core.values import ColumnType
from app.tables.files.formats.header import enforce_width, name_columns
from app.tables.files.formats.streams import InputFile, TextReader
from app.tables.files.options import ReadOptions
from app.tables.files.profile import Layout
from app.tables.files.source import Declared, FileSource, RawBlock, block_bytes

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(
    rf"@attribute\s+(?P<name>{_QUOTED}|[^\s{{]++)\s*"
    r"(?P<type>\{|(?:numeric|real|integer|string|date|relational)\b)",
    re.IGNORECASE,
)
_TYPES: dict[str, ColumnType] = {
    "{": "categorical",
    "numeric": "numeric",
    "real": "numeric",
    "integer": "numeric",
}
_TOKEN = re.compile(rf"""{_QUOTED}|%.*|,|['"]|[^\s,%]+""")
_NEEDS_TOKENS = re.compile(r"""['"%\s]""")
_ESCAPE = re.compile(r"\\(.)")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def open_arff(input_file: InputFile, options: ReadOptions, limits: Limits) -> FileSource:
    with input_file.text(options.encoding) as text:
        names, kinds, data_line = _attributes(text, limits)
    naming = name_columns(names, limits)

    def blocks() -> Iterator[RawBlock]:
        with input_file.text(options.encoding) as text:
            for _ in range(data_line):
                text.line()
            first, count = data_line + 1, 0
            while lines := text.lines(block_bytes(len(names))).split("\n")[:-1]:
                block = _block(lines, first, count, len(names), text.done())
                yield block.select(naming.positions)
                first, count = first + len(lines), count + len(block)

    kept = {name: kinds[at] for name, at in zip(naming.names, naming.positions, strict=True)}
    types = {name: _TYPES[kind] for name, kind in kept.items() if kind in _TYPES}
    declared: dict[str, Declared] = {name: "string" for name in kept if kept[name] == "string"}
    layout = Layout(format="arff", gzipped=input_file.gzipped, encoding=options.encoding)
    return FileSource(naming.names, layout, blocks, naming.warnings, types=types, declared=declared)


def _attributes(text: TextReader, limits: Limits) -> tuple[list[str], list[str], int]:
    """The attributes' names, their types, and the line number of @data."""
    names: list[str] = []
    kinds: list[str] = []
    for number, line in enumerate(map(str.strip, iter(text.line, "")), 1):
        if line.lower().startswith("@data"):
            return names, kinds, number
        if not line.lower().startswith("@attribute"):
            continue
        if not (attribute := _ATTRIBUTE.match(line)):
            detail = (
                f"Line {number} is no ARFF attribute. Write a name, in quotes if it has spaces, "
                "and then numeric, string, date or the values in braces."
            )
            raise Invalid("broken_line", detail)
        if attribute["type"].lower() == "relational":
            detail = f"Line {number} declares a relational ARFF attribute. Send a flat table."
            raise Invalid("unsupported_file", detail)
        names.append(_unquote(attribute["name"]))
        kinds.append(attribute["type"].lower())
        enforce_width(len(names), limits)
    raise Invalid("empty_file", "The ARFF file has no @data line. Export it again.")


def _block(lines: list[str], first: int, count: int, width: int, done: float) -> RawBlock:
    """`first` is the number of the first line, and `count` the number of rows before it."""
    rows: dict[int, list[str]] = {}
    faults = {}
    for number, line in enumerate(map(str.strip, lines), first):
        if not line or line.startswith("%"):
            continue
        if line.startswith("{"):
            detail = f"Line {number} is sparse ARFF. Save the data as dense ARFF, CSV or Parquet."
            raise Invalid("unsupported_file", detail)
        try:
            rows[number] = _row(line, width)
        except ValueError as error:
            rows[number], faults[number] = [""] * width, str(error)
    columns = [
        pa.array([None if row[at] == "?" else row[at] for row in rows.values()], pa.string())
        for at in range(width)
    ]
    positions = count + 1 + np.arange(len(rows))
    return RawBlock(columns, np.array(list(rows), np.int64), positions, done, faults)


def _row(line: str, width: int) -> list[str]:
    """The values of one line. A ValueError says what is wrong with the line."""
    cells = _values(line) if _NEEDS_TOKENS.search(line) else line.split(",")
    if len(cells) == width + 1 and cells[-1].startswith("{"):
        raise ValueError("ends with an ARFF instance weight, which is not supported. Remove it.")
    if len(cells) < width or any(cells[width:]):
        raise ValueError(
            f"has {len(cells)} values for {width} attributes. Mend it, quoting any value that "
            "holds a space or a comma."
        )
    return cells


def _values(line: str) -> list[str]:
    """Commas or blanks separate values, and an unquoted % starts a comment."""
    cells, previous = [], ","
    for token in _TOKEN.findall(line):
        if token in ("'", '"'):
            raise ValueError("opens a quote that is not closed. Close it.")
        if token.startswith("%"):
            break
        if token != ",":
            cells.append(_unquote(token))
        elif previous == ",":
            cells.append("")
        previous = token
    return [*cells, ""] if previous == "," else cells


def _unquote(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return _ESCAPE.sub(lambda escape: _CONTROLS.get(escape[1], escape[1]), token[1:-1])
