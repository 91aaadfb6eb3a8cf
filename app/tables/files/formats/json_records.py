"""JSON Lines and JSON arrays of records, streamed one record at a time into columns."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.config.limits import MB, Limits
from app.core.errors import Invalid
from app.core.values import as_text, quoted
from app.tables.files.formats.header import enforce_width, name_columns
from app.tables.files.formats.streams import MAX_RECORD_CHARS, InputFile, TextReader
from app.tables.files.inference.numbers import disambiguate
from app.tables.files.options import ReadOptions
from app.tables.files.profile import Layout
from app.tables.files.source import Declared, FileSource, RawBlock, block_bytes

_NUMBERS = frozenset({int, float})
_BLANKS = re.compile(r"\s*")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class JsonRecord(NamedTuple):
    line: int
    chars: int
    record: dict[str, Any]
    fault: str | None = None


def line_entries(text: TextReader) -> Iterator[JsonRecord]:
    for number, line in enumerate(iter(text.line, ""), 1):
        if not line.isspace():
            try:
                yield JsonRecord(number, len(line), _record(_DECODER.decode(line), line))
            except (ValueError, RecursionError) as error:
                yield JsonRecord(number, len(line), {}, _fault(error))


def array_entries(text: TextReader) -> Iterator[JsonRecord]:
    """The array's records. A broken one refuses the file, since its end cannot be found."""
    cursor = _Cursor(text)
    try:
        cursor.skip("[")
        more = not cursor.skip("]")
        while more:
            yield cursor.entry()
            more = cursor.skip(",")
            if not more and not cursor.skip("]"):
                raise ValueError("the array is not closed")
        if cursor.peek():
            raise ValueError("text follows the array")
    except (ValueError, RecursionError) as error:
        if isinstance(error, UnicodeDecodeError):
            raise
        raise Invalid("broken_line", f"Line {cursor.line} {_fault(error)}") from None


class _Cursor:
    """A position in a window that slides over the text."""

    def __init__(self, text: TextReader) -> None:
        self.line = 1
        self._text = text
        self._window = ""
        self._at = 0

    def peek(self) -> str:
        """The next character that is no blank, or "" at the end."""
        while True:
            blanks = _BLANKS.match(self._window, self._at)
            self._advance(blanks.end() if blanks else self._at)
            if self._at < len(self._window) or not self._slide():
                return self._window[self._at : self._at + 1]

    def skip(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def entry(self) -> JsonRecord:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._at)
                break
            except json.JSONDecodeError:
                if len(self._window) - self._at > MAX_RECORD_CHARS or not self._slide():
                    raise
        entry = JsonRecord(self.line, end - self._at, _record(value, self._window[self._at : end]))
        self._advance(end)
        return entry

    def _advance(self, end: int) -> None:
        self.line += self._window.count("\n", self._at, end)
        self._at = end

    def _slide(self) -> bool:
        more = self._text.read(MB)
        self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it repeats the key {quoted(key)}")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _record(value: object, written: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{quoted(value)} is no object")
    if _ESCAPED_SURROGATE.search(written):
        json.dumps(value, ensure_ascii=False).encode()  # raises on half of a surrogate pair
    return value


def _fault(error: Exception) -> str:
    reason = error.msg if isinstance(error, json.JSONDecodeError) else error
    return (
        f"is no sound JSON record ({reason}). Send one object per row: each on a line of its own, "
        "or all in one array."
    )


def open_json(
    input_file: InputFile, shape: Literal["json", "jsonl"], options: ReadOptions, limits: Limits
) -> FileSource:
    entries = line_entries if shape == "jsonl" else array_entries
    with input_file.text(options.encoding) as text:
        keys, nested, strings = _keys(entries(text), limits)
    nested = {key for key in nested if not options.names_vector(key)}
    naming = name_columns(keys, limits, nested)
    kept = [keys[position] for position in naming.positions]

    def blocks() -> Iterator[RawBlock]:
        with input_file.text(options.encoding) as text:
            count = 0
            for batch in _batches(entries(text), len(kept)):
                columns = [_column([entry.record.get(key) for entry in batch]) for key in kept]
                faults = {entry.line: entry.fault for entry in batch if entry.fault}
                lines = np.array([entry.line for entry in batch])
                positions = count + 1 + np.arange(len(batch))
                yield RawBlock(columns, lines, positions, text.done(), faults)
                count += len(batch)

    layout = Layout(format=shape, gzipped=input_file.gzipped, encoding=options.encoding)
    named = zip(naming.names, kept, strict=True)
    declared: dict[str, Declared] = {name: "string" for name, key in named if key in strings}
    return FileSource(
        naming.names, layout, blocks, naming.warnings, declared=declared, nested=nested
    )


def _keys(entries: Iterator[JsonRecord], limits: Limits) -> tuple[list[str], set[str], set[str]]:
    """The keys of all records, those that hold only lists or objects, and only strings."""
    keys: dict[str, None] = {}
    nested: set[str] = set()
    flat: set[str] = set()
    strings: set[str] = set()
    broken = None
    for entry in entries:
        broken = broken or (entry if entry.fault else None)
        if not _NUMBERS.isdisjoint(map(type, map(entry.record.get, strings))):
            strings = {key for key in strings if type(entry.record.get(key)) not in _NUMBERS}
        if flat.issuperset(entry.record):
            continue
        keys |= dict.fromkeys(entry.record)
        enforce_width(len(keys), limits)
        for key, cell in entry.record.items():
            if isinstance(cell, str) and key not in flat:
                strings.add(key)
            if cell is not None:
                (nested if isinstance(cell, list | dict) else flat).add(key)
    if broken and not keys:
        raise Invalid("broken_line", f"Line {broken.line} {broken.fault}")
    return list(keys), nested - flat, strings


def _batches(entries: Iterator[JsonRecord], n_columns: int) -> Iterator[list[JsonRecord]]:
    batch, room = [], block_bytes(n_columns)
    for entry in entries:
        batch.append(entry)
        room -= max(entry.chars, 8 * n_columns)
        if room <= 0:
            yield batch
            batch, room = [], block_bytes(n_columns)
    if batch:
        yield batch


def _column(cells: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, cells)) - {type(None)}
    try:
        if kinds and kinds <= _NUMBERS:
            return pa.array(cells, pa.float64() if float in kinds else pa.int64())
    except (OverflowError, pa.ArrowInvalid):
        pass  # integers too long for Arrow are typed as they would be in a text file
    texts = pa.array([None if cell is None else as_text(cell) for cell in cells], pa.string())
    if float not in kinds:
        return texts
    return pc.if_else(pa.array([type(cell) is float for cell in cells]), disambiguate(texts), texts)
