"""The first pass: what the cells of each column look like, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables.files.cleaning import clean_texts, without_markers, written
from app.tables.files.forms import Form, Forms, forms_of
from app.tables.files.numerals import count_units
from app.tables.files.options import ReadOptions
from app.tables.files.source import Block, Source
from app.tables.files.stacks import stacks
from app.tables.prose import MANY_DISTINCT, WORD_BREAK

FEW_VALUES = 100


class Sighting(NamedTuple):
    text: str
    place: str


@dataclass
class Tally:
    """One column. Distinct texts are kept, in order, until there is one too many to be few."""

    counts: Counter[int] = field(default_factory=Counter)
    """Cells by their `Form`."""
    doubt: dict[int, Sighting] = field(default_factory=dict)
    """The first cell of each form that reads two ways."""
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

    def count(self, any_of: Form, but_not: Form | None = None) -> int:
        wanted, unwanted = int(any_of), int(but_not or 0)
        return sum(n for form, n in self.counts.items() if form & wanted and not form & unwanted)

    def add(self, cells: pa.Array, forms: Forms, place: Callable[[int], str]) -> None:
        alike = (forms == forms[:1]).all()  # as in most columns, which then need no sorting
        found, firsts, counts = np.unique(
            forms[:1] if alike else forms, return_index=True, return_counts=True
        )
        counts *= len(forms) if alike else 1
        seen = 0
        for form, first, count in zip(found.tolist(), firsts, counts.tolist(), strict=True):
            seen |= form
            self.counts[form] += count
            if form & Form.TWO_WAYS.value and form not in self.doubt:
                self.doubt[form] = Sighting(cells[first].as_py(), place(first))
        self.has_text |= bool(seen) and pa.types.is_string(cells.type)
        if len(self.values) <= FEW_VALUES:
            _remember(self.values, _only(cells, forms, _VALUE, seen), FEW_VALUES)
        if seen & Form.WORD.value:
            self._add_words(_only(cells, forms, Form.WORD.value, seen))
        if seen & Form.UNIT.value:
            self.units.update(count_units(_only(cells, forms, Form.UNIT.value, seen)))

    def _add_words(self, words: pa.Array) -> None:
        self.blanks += pc.sum(pc.count_substring_regex(words, WORD_BREAK)).as_py()
        if len(self.words) <= MANY_DISTINCT:
            _remember(self.words, words, MANY_DISTINCT)


_VALUE = int(Form.NUMBER | Form.DATE)


def _only(cells: pa.Array, forms: Forms, wanted: int, seen: int) -> pa.Array:
    """The cells of the wanted forms, and perhaps missing ones."""
    others = (_VALUE | Form.WORD.value | Form.PLACEHOLDER.value) & ~wanted
    return cells.filter(pa.array(forms & wanted > 0)) if seen & others else cells


def _remember(known: dict[str, None], cells: pa.Array, most: int) -> None:
    distinct = cells.unique()[: most + 2]
    texts = (distinct if pa.types.is_string(cells.type) else written(distinct)).to_pylist()
    known |= dict.fromkeys(text for text in texts if text is not None)


def survey(tallies: Sequence[Tally], block: Block, source: Source, options: ReadOptions) -> None:
    """Add each column of a block to its tally."""

    def place(row: int) -> str:
        return source.place(block.lines[row])

    for _, raw, spans in stacks(block.columns, [None] * len(tallies)):
        texts = clean_texts(raw)
        cells = without_markers(texts, options.missing_values)
        forms = forms_of(cells, options.date_format)
        for position, span in spans.items():
            tallies[position].add(cells[span], forms[span], place)
        if pa.types.is_string(texts.type):
            _count_markers([tallies[position] for position in spans], texts, forms)
    for name, tally in zip(source.names, tallies, strict=True):
        tally.has_fractions |= name in source.percent_columns


def _count_markers(tallies: Sequence[Tally], texts: pa.Array, forms: Forms) -> None:
    """`texts` holds the columns end to end."""
    found = np.flatnonzero((forms == 0) | (forms == Form.PLACEHOLDER.value))
    if len(found):
        markers = pa.table(
            {"column": found // (len(texts) // len(tallies)), "text": texts.take(found)}
        )
        counts = markers.group_by(["column", "text"], use_threads=False).aggregate(
            [([], "count_all")]
        )
        for column, text, count in zip(*counts.to_pydict().values(), strict=True):
            if text:
                tallies[column].markers[text] += count
