"""The first pass: statistics of each column's cells in bounded memory, and the inferred type."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.compute.threads import map_in_threads
from app.core.values import ColumnType
from app.tables import dictionaries
from app.tables.files.inference.cell_kinds import CellKind, CellKinds, classify_cells
from app.tables.files.inference.cleaning import (
    clean_texts,
    is_numeric,
    mask_markers,
    stack_columns,
    text_bytes,
    to_text,
)
from app.tables.files.inference.numbers import find_units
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


@dataclass(frozen=True)
class ClassifiedCells:
    """Cells of one column, or its distinct cells, in the order in which they first occur."""

    texts: pa.Array
    """Cleaned, with the missing markers still among them."""
    kinds: CellKinds
    rows: NDArray[np.int64]
    """How many rows have each cell."""
    blanks: NDArray[np.int64]
    """Within each cell that is a word."""

    @classmethod
    def of(cls, cells: pa.Array, rows: NDArray[np.int64], options: ReadOptions) -> Self:
        texts = clean_texts(cells)
        kinds = classify_cells(mask_markers(texts, options.missing_values), options.date_format)
        blanks = np.zeros(len(cells), np.int64)
        if (are_words := kinds == CellKind.WORD.value).any():
            blanks[are_words] = _count_blanks(texts.filter(pa.array(are_words)))
        return cls(texts, kinds, rows, blanks)

    def __getitem__(self, span: slice) -> "ClassifiedCells":
        return ClassifiedCells(
            self.texts[span], self.kinds[span], self.rows[span], self.blanks[span]
        )

    def only(self, wanted: int) -> pa.Array:
        kept = self.kinds & wanted > 0
        return self.texts if kept.all() else self.texts.filter(pa.array(kept))


def _count_blanks(words: pa.Array) -> NDArray[np.int64] | int:
    data = text_bytes(words)
    if (least := data.min()) >= ord(" ") and data.max() < 128:
        if least > ord(" "):  # As in identifiers, which are many.
            return 0
        if not pc.match_substring(words, "  ").true_count:
            return np.asarray(pc.count_substring(words, " "))
    return np.asarray(pc.count_substring_regex(words, WORD_BREAK))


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

    def add(
        self, cells: ClassifiedCells, declared: Declared | None, place: Callable[[int], str]
    ) -> None:
        """`place` says where the cell at a position first occurs."""
        kinds, seen = cells.kinds, 0
        are_alike = (kinds == kinds[:1]).all()  # As in most columns, which then need no sorting.
        for kind in (kinds[:1] if are_alike else np.sort(pa.array(kinds).unique())).tolist():
            seen |= kind
            self.counts[kind] += int((cells.rows if are_alike else cells.rows[kinds == kind]).sum())
            if kind & CellKind.TWO_WAYS.value and kind not in self.ambiguous:
                first = int((kinds == kind).argmax())
                self.ambiguous[kind] = ExampleCell(cells.texts[first].as_py(), place(first))
        is_marker = (kinds == 0) | (kinds == CellKind.PLACEHOLDER.value)
        if is_marker.any() and pa.types.is_string(cells.texts.type):
            self.markers.update(_count_texts(cells.texts.filter(is_marker), cells.rows[is_marker]))
        self.has_text |= bool(seen) and not is_numeric(cells.texts)
        self.blanks += int(cells.blanks @ cells.rows) if seen & CellKind.WORD.value else 0
        if seen & _VALUE and len(self.values) <= FEW_VALUES:
            _remember(self.values, cells.only(_VALUE), FEW_VALUES)
        if seen & CellKind.WORD.value and len(self.words) <= MANY_DISTINCT:
            _remember(self.words, cells.only(CellKind.WORD.value), MANY_DISTINCT)
        if seen & CellKind.UNIT.value:
            rows = cells.rows[kinds & CellKind.UNIT.value > 0]
            self.units.update(_count_texts(find_units(cells.only(CellKind.UNIT.value)), rows))
        if seen & CellKind.NUMBER.value and None not in self.declared:
            self.declared.add(declared)
            if declared:
                lengths = pc.binary_length(to_text(cells.only(CellKind.NUMBER.value)))
                self.widths.update(lengths.unique().to_pylist())


_VALUE = int(CellKind.NUMBER | CellKind.DATE)


def _count_texts(texts: pa.Array, rows: NDArray[np.int64]) -> dict[str, int]:
    """The rows that have each text, unless that is blank or null."""
    encoded = texts.fill_null("").dictionary_encode()
    counts = np.bincount(encoded.indices, rows).astype(np.int64).tolist()
    found = zip(encoded.dictionary.to_pylist(), counts, strict=True)
    return {text: count for text, count in found if text}


def _remember(known: dict[str, None], cells: pa.Array, most: int) -> None:
    known |= dict.fromkeys(to_text(cells.unique()[: most + 2]).to_pylist())


def gather_stats(
    blocks: Iterable[tuple[FileSource, RawBlock]], options: ReadOptions
) -> list[ColumnStats]:
    """The statistics of each column. A later source may have further columns at its end."""
    column_stats: list[ColumnStats] = []
    for source, block, columns in map_in_threads(partial(_classify_block, options), blocks):
        column_stats += [ColumnStats() for _ in source.names[len(column_stats) :]]
        for at, cells, distinct in columns:
            name, place = source.names[at], partial(_place, source, block, at, distinct)
            column_stats[at].add(cells, source.declared.get(name), place)
            column_stats[at].has_fractions |= name in source.percent_columns
    return column_stats


def _classify_block(
    options: ReadOptions, found: tuple[FileSource, RawBlock]
) -> tuple[FileSource, RawBlock, list[tuple[int, ClassifiedCells, pa.Array]]]:
    """For each column: its position, and the cells that stand for it, classified and as written."""
    source, block = found
    once, columns = np.ones(len(block), np.int64), []
    counted = [
        dictionaries.count(cells) if dictionaries.is_worth_encoding(cells) else (cells, once)
        for cells in block.columns
    ]
    for _, cells, spans in stack_columns([cells for cells, _ in counted], [None] * len(counted)):
        rows = np.concatenate([counted[at][1] for at in spans])
        classified = ClassifiedCells.of(cells, rows, options)
        columns += [(at, classified[span], counted[at][0]) for at, span in spans.items()]
    return source, block, columns


def _place(source: FileSource, block: RawBlock, column: int, distinct: pa.Array, at: int) -> str:
    row = dictionaries.decode(block.columns[column]).index(distinct[at]).as_py()
    return source.place(block.lines[row])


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
