"""The first pass: statistics of each column's cells in bounded memory, and the inferred type."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.values import ColumnType
from app.tables.files.inference.cell_kinds import CellKind, CellKinds, classify_cells
from app.tables.files.inference.cleaning import clean_texts, mask_markers, stack_columns, to_text
from app.tables.files.inference.numbers import count_units
from app.tables.files.options import ReadOptions
from app.tables.files.source import Declared, FileSource, RawBlock
from app.tables.text_detection import MANY_DISTINCT, WORD_BREAK, is_free_text

FEW_VALUES = 100

MAX_GRADES = 20
MAX_STRAY_WORDS = 3

_BAND = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|-\d+|(or )?more)")


class ExampleCell(NamedTuple):
    text: str
    place: str


@dataclass
class ColumnStats:
    """Statistics of one column. Distinct texts are kept in order, up to a limit."""

    counts: Counter[int] = field(default_factory=Counter)
    """Cells by their `CellKind`."""
    ambiguous: dict[int, ExampleCell] = field(default_factory=dict)
    """The first ambiguous cell of each kind."""
    values: dict[str, None] = field(default_factory=dict)
    """The distinct numbers and dates."""
    words: dict[str, None] = field(default_factory=dict)
    """The distinct cells that are neither."""
    blanks: int = 0
    """Within the cells that are words."""
    units: Counter[str] = field(default_factory=Counter)
    has_text: bool = False
    """Whether any cell was text, and not a number of the format's own."""
    has_fractions: bool = False
    """Whether the format showed any of the numbers as percentages."""
    markers: Counter[str] = field(default_factory=Counter)
    """The cells that are missing markers, or would be missing among numbers."""
    declared: set[Declared | None] = field(default_factory=set)
    """How the files stored the numbers: see `FileSource.declared`. None is any other way."""
    widths: set[int] = field(default_factory=set)
    """The lengths of the numbers that were stored as text."""

    def count(self, any_of: CellKind, but_not: CellKind | None = None) -> int:
        wanted, unwanted = int(any_of), int(but_not or 0)
        return sum(
            n
            for cell_kind, n in self.counts.items()
            if cell_kind & wanted and not cell_kind & unwanted
        )

    def add(self, cells: pa.Array, cell_kinds: CellKinds, place: Callable[[int], str]) -> None:
        alike = (
            cell_kinds == cell_kinds[:1]
        ).all()  # as in most columns, which then need no sorting
        found, firsts, counts = np.unique(
            cell_kinds[:1] if alike else cell_kinds, return_index=True, return_counts=True
        )
        counts *= len(cell_kinds) if alike else 1
        seen = 0
        for cell_kind, first, count in zip(found.tolist(), firsts, counts.tolist(), strict=True):
            seen |= cell_kind
            self.counts[cell_kind] += count
            if cell_kind & CellKind.TWO_WAYS.value and cell_kind not in self.ambiguous:
                self.ambiguous[cell_kind] = ExampleCell(cells[first].as_py(), place(first))
        self.has_text |= bool(seen) and pa.types.is_string(cells.type)
        if len(self.values) <= FEW_VALUES:
            _remember(self.values, _only(cells, cell_kinds, _VALUE, seen), FEW_VALUES)
        if seen & CellKind.WORD.value:
            self._add_words(_only(cells, cell_kinds, CellKind.WORD.value, seen))
        if seen & CellKind.UNIT.value:
            self.units.update(count_units(_only(cells, cell_kinds, CellKind.UNIT.value, seen)))

    def add_declared(self, declared: Declared | None, cells: pa.Array, kinds: CellKinds) -> None:
        if (is_number := kinds & CellKind.NUMBER.value > 0).any():
            self.declared.add(declared)
            if declared:
                lengths = pc.binary_length(to_text(cells)).filter(is_number)
                self.widths.update(lengths.unique().to_pylist())

    def _add_words(self, words: pa.Array) -> None:
        self.blanks += pc.sum(pc.count_substring_regex(words, WORD_BREAK)).as_py()
        if len(self.words) <= MANY_DISTINCT:
            _remember(self.words, words, MANY_DISTINCT)


_VALUE = int(CellKind.NUMBER | CellKind.DATE)


def _only(cells: pa.Array, cell_kinds: CellKinds, wanted: int, seen: int) -> pa.Array:
    """The cells of the wanted kinds, and perhaps missing ones."""
    others = (_VALUE | CellKind.WORD.value | CellKind.PLACEHOLDER.value) & ~wanted
    return cells.filter(pa.array(cell_kinds & wanted > 0)) if seen & others else cells


def _remember(known: dict[str, None], cells: pa.Array, most: int) -> None:
    distinct = cells.unique()[: most + 2]
    texts = (distinct if pa.types.is_string(cells.type) else to_text(distinct)).to_pylist()
    known |= dict.fromkeys(text for text in texts if text is not None)


def update_stats(
    column_stats: Sequence[ColumnStats], block: RawBlock, source: FileSource, options: ReadOptions
) -> None:
    """Add each column of a block to its statistics."""

    def place(row: int) -> str:
        return source.place(block.lines[row])

    for _, raw, spans in stack_columns(block.columns, [None] * len(column_stats)):
        texts = clean_texts(raw)
        cells = mask_markers(texts, options.missing_values)
        cell_kinds = classify_cells(cells, options.date_format)
        for position, span in spans.items():
            stats, declared = column_stats[position], source.declared.get(source.names[position])
            stats.add(part := cells[span], cell_kinds[span], place)
            if None not in stats.declared:
                stats.add_declared(declared, part, cell_kinds[span])
        if pa.types.is_string(texts.type):
            _count_markers([column_stats[position] for position in spans], texts, cell_kinds)
    for name, stats in zip(source.names, column_stats, strict=True):
        stats.has_fractions |= name in source.percent_columns


def _count_markers(
    column_stats: Sequence[ColumnStats], texts: pa.Array, cell_kinds: CellKinds
) -> None:
    """`texts` holds the columns end to end."""
    found = np.flatnonzero((cell_kinds == 0) | (cell_kinds == CellKind.PLACEHOLDER.value))
    if len(found):
        markers = pa.table(
            {"column": found // (len(texts) // len(column_stats)), "text": texts.take(found)}
        )
        counts = markers.group_by(["column", "text"], use_threads=False).aggregate(
            [([], "count_all")]
        )
        for column, text, count in zip(*counts.to_pydict().values(), strict=True):
            if text:
                column_stats[column].markers[text] += count


def infer_type(stats: ColumnStats) -> ColumnType:
    """Numbers or dates with a stray cell keep their type, so that the reader refuses that cell."""
    numbers, dates = stats.count(CellKind.NUMBER), stats.count(CellKind.DATE)
    words = stats.count(CellKind.WORD)
    if not numbers + dates + words:
        return "categorical" if stats.count(CellKind.PLACEHOLDER) else "numeric"
    # 2011-12 is a season, and not a month, in a column that also holds 2012-13.
    are_seasons = words + numbers and stats.count(CellKind.MONTH) == dates
    if dates > numbers and not are_seasons and _are_strays(stats, words + numbers, dates):
        return "date"
    if numbers >= dates and not _are_codes(stats) and _are_strays(stats, words + dates, numbers):
        return "numeric"
    cells = numbers + dates + words
    distinct = len(stats.values) + len(stats.words)
    return "text" if is_free_text(cells, distinct, cells + stats.blanks) else "categorical"


def _are_codes(stats: ColumnStats) -> bool:
    """Digits that a number would not keep: 007, or an identifier of 20 digits."""
    all_digits = not stats.count(CellKind.NUMBER, but_not=CellKind.INTEGER | CellKind.LONG)
    return bool(stats.count(CellKind.PADDED) or (all_digits and stats.count(CellKind.LONG)))


def _are_strays(stats: ColumnStats, others: int, values: int) -> bool:
    """Whether the `others` are typos among the `values`, and not categories of their own."""
    if not others:
        return True
    few_words = len(stats.words) <= MAX_STRAY_WORDS
    if len(stats.values) > MAX_GRADES:
        return few_words or 10 * others <= values
    if stats.words and all(map(_BAND.fullmatch, stats.words)):  # 1, 2, 3, 4+
        return False
    if 2 * len(stats.values) <= values:  # grades: a word is one of them if it recurs as they do
        return others <= max(1, len(stats.words)) and 5 * others <= values
    return few_words and others < values
