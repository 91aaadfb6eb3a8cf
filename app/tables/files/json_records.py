"""JSON Lines, and JSON arrays of records, as columns."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.errors import Invalid
from app.limits import Limits
from app.tables.files.json_stream import Entry, array_entries, line_entries
from app.tables.files.names import enforce_width, name_columns
from app.tables.files.numerals import unmistakable
from app.tables.files.options import ReadOptions
from app.tables.files.payload import Payload
from app.tables.files.profile import Layout
from app.tables.files.source import Block, Source, block_bytes
from app.values import as_text


def open_json(
    payload: Payload, shape: Literal["json", "jsonl"], options: ReadOptions, limits: Limits
) -> Source:
    entries = line_entries if shape == "jsonl" else array_entries
    with payload.text(options.encoding) as text:
        keys, nested = _keys(entries(text), limits)
    naming = name_columns(keys, limits, nested)
    kept = [keys[position] for position in naming.positions]

    def blocks() -> Iterator[Block]:
        with payload.text(options.encoding) as text:
            for batch in _batches(entries(text), len(kept)):
                columns = [_column([entry.record.get(key) for entry in batch]) for key in kept]
                faults = {entry.line: entry.fault for entry in batch if entry.fault}
                yield Block(columns, np.array([entry.line for entry in batch]), text.done(), faults)

    layout = Layout(format=shape, gzipped=payload.gzipped, encoding=options.encoding)
    return Source(naming.names, layout, blocks, naming.warnings)


def _keys(entries: Iterator[Entry], limits: Limits) -> tuple[list[str], set[str]]:
    """The keys of all records, and those among them that hold only lists or objects."""
    keys: dict[str, None] = {}
    nested: set[str] = set()
    flat: set[str] = set()
    broken = None
    for entry in entries:
        broken = broken or (entry if entry.fault else None)
        if flat.issuperset(entry.record):
            continue
        keys |= dict.fromkeys(entry.record)
        enforce_width(len(keys), limits)
        for key, cell in entry.record.items():
            if cell is not None:
                (nested if isinstance(cell, list | dict) else flat).add(key)
    if broken and not keys:
        raise Invalid("broken_line", f"Line {broken.line} {broken.fault}")
    return list(keys), nested - flat


def _batches(entries: Iterator[Entry], n_columns: int) -> Iterator[list[Entry]]:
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
        if kinds and kinds <= {int, float}:
            return pa.array(cells, pa.float64() if float in kinds else pa.int64())
    except (OverflowError, pa.ArrowInvalid):
        pass  # integers too long for Arrow are typed as they would be in a text file
    texts = pa.array([None if cell is None else as_text(cell) for cell in cells], pa.string())
    if float not in kinds:
        return texts
    return pc.if_else(pa.array([type(cell) is float for cell in cells]), unmistakable(texts), texts)
