"""The decimal mark and the order of day and month: proved by the cells, given, or refused."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from app.core.errors import Invalid
from app.core.values import ColumnType, DateOrder, quoted
from app.tables.files.inference.cell_kinds import CellKind
from app.tables.files.inference.column_types import ColumnStats, ExampleCell
from app.tables.files.inference.date_parsing import read_dates
from app.tables.files.options import Decimal, ReadOptions
from app.tables.files.profile import Layout

MAX_SLIPS = 3

# Where nothing points to a decimal comma, 1.234 and $1.234 are small; 1.234 € may not be.
_AT_FACE_VALUE = re.compile(r"[-+−()\d.$£%eE ]+")
_DATE_FORMATS: dict[DateOrder, tuple[str, str]] = {
    "day_first": ("day", "%d/%m/%Y"),
    "month_first": ("month", "%m/%d/%Y"),
}


@dataclass(frozen=True)
class Conventions:
    """A column's own cells decide. Where they all read two ways, the other columns do."""

    options: ReadOptions
    marks: frozenset[CellKind]
    orders: frozenset[CellKind]
    is_continental: bool
    """Semicolons between cells are the sign of a country where 1.234 may be over a thousand."""
    has_own_numbers: bool
    """The format stores numbers, which stand among a column's text with a point in any country."""
    trained_order: DateOrder | None = None
    """The order of a model's training file, which holds where nothing else settles it."""

    @classmethod
    def of(
        cls, columns: Iterable[tuple[ColumnType, ColumnStats]], options: ReadOptions, layout: Layout
    ) -> Self:
        marks: set[CellKind] = set()
        orders: set[CellKind] = set()
        for kind, stats in columns:
            if kind == "numeric":
                marks.update(_proven_conventions(stats, CellKind.POINT, CellKind.COMMA))
            elif kind == "date":
                orders.update(_proven_conventions(stats, CellKind.DAY_FIRST, CellKind.MONTH_FIRST))
        is_continental, has_own_numbers = layout.delimiter == ";", layout.format != "csv"
        return cls(options, frozenset(marks), frozenset(orders), is_continental, has_own_numbers)

    def decimal(self, name: str, stats: ColumnStats) -> Decimal:
        if self.has_own_numbers and _proven_conventions(stats, CellKind.POINT, CellKind.COMMA) == [
            CellKind.POINT
        ]:
            return "."
        if self.options.decimal:
            return self.options.decimal
        proofs = _proven_conventions(stats, CellKind.POINT, CellKind.COMMA) or self.marks
        ambiguous_cells = _ambiguous_cells(stats, CellKind.NUMBER)
        if not proofs and not self.is_continental:
            ambiguous_cells = [
                ambiguous
                for ambiguous in ambiguous_cells
                if not _AT_FACE_VALUE.fullmatch(ambiguous.text)
            ]
        if ambiguous_cells and len(proofs) != 1:
            raise _ambiguous_number(name, ambiguous_cells[0])
        prevailing = _majority_convention(
            stats, CellKind.POINT, CellKind.COMMA, proofs if ambiguous_cells else ()
        )
        return "." if prevailing == CellKind.POINT else ","

    def leaves_order_open(self, stats: ColumnStats) -> bool:
        """True if some dates read two ways, and neither an option nor another cell settles it."""
        proofs = _proven_conventions(stats, CellKind.DAY_FIRST, CellKind.MONTH_FIRST) or self.orders
        return (
            not self._given_order
            and bool(_ambiguous_cells(stats, CellKind.DATE))
            and len(proofs) != 1
        )

    @property
    def _given_order(self) -> DateOrder | None:
        codes = self.options.date_format or ""
        if "%d" in codes and "%m" in codes and codes.startswith(("%d", "%m")):
            return "day_first" if codes.startswith("%d") else "month_first"
        return None

    def date_order(self, name: str, stats: ColumnStats) -> DateOrder:
        if self._given_order:
            return self._given_order
        own = _proven_conventions(stats, CellKind.DAY_FIRST, CellKind.MONTH_FIRST)
        proofs = own or self.orders
        if self.leaves_order_open(stats):
            if self.trained_order and not own:
                return self.trained_order
            raise _ambiguous_date(name, _ambiguous_cells(stats, CellKind.DATE)[0])
        prevailing = _majority_convention(stats, CellKind.DAY_FIRST, CellKind.MONTH_FIRST, proofs)
        return "day_first" if prevailing == CellKind.DAY_FIRST else "month_first"


def depends_on_other_columns(stats: ColumnStats) -> bool:
    """Whether some cells read two ways, and no cell of their own column settles which."""
    pairs = (CellKind.POINT, CellKind.COMMA), (CellKind.DAY_FIRST, CellKind.MONTH_FIRST)
    return any(
        _ambiguous_cells(stats, one | other) and not _proven_conventions(stats, one, other)
        for one, other in pairs
    )


def _proven_conventions(stats: ColumnStats, one: CellKind, other: CellKind) -> list[CellKind]:
    """The conventions that some cells require. One or two such cells among many are ignored."""
    needs = {one: stats.count(one, but_not=other), other: stats.count(other, but_not=one)}
    slips = min(MAX_SLIPS, max(needs.values()) // 10)
    return [cell_kind for cell_kind, count in needs.items() if count > slips]


def _majority_convention(
    stats: ColumnStats, one: CellKind, other: CellKind, proofs: Iterable[CellKind]
) -> CellKind:
    """The convention that reads more cells; in a tie the proven one, else `one`."""
    lead = stats.count(one) - stats.count(other)
    return other if lead < 0 or (lead == 0 and list(proofs) == [other]) else one


def _ambiguous_cells(stats: ColumnStats, kind: CellKind) -> list[ExampleCell]:
    return [example for cell_kind, example in stats.ambiguous.items() if cell_kind & kind]


def _ambiguous_number(name: str, cell: ExampleCell) -> Invalid:
    remedy = 'Its mark may be a decimal or a thousands mark. Set `decimal` to "." or ",".'
    mark, other = (",", ".") if "," in cell.text else (".", ",")
    whole = cell.text.replace(mark, "", 1)
    marks = {f"{cell.text} has decimals": mark, f"{cell.text} is {whole}": other}
    return Invalid.asking("decimal", "ambiguous_number", _two_ways(name, cell, remedy), marks)


def _ambiguous_date(name: str, cell: ExampleCell) -> Invalid:
    remedy = "Day or month may come first. Set `date_format`, like %d/%m/%Y or %m/%d/%Y."
    formats = {}
    for order, (first, codes) in _DATE_FORMATS.items():
        date = read_dates(pa.array([cell.text]), order, None)[0].as_py()
        example = f"{date.day} {date:%B %Y}: the" if date else "The"
        formats[f"{example} {first} comes first"] = codes
    return Invalid.asking("date_format", "ambiguous_date", _two_ways(name, cell, remedy), formats)


def _two_ways(name: str, cell: ExampleCell, remedy: str) -> str:
    return f"In {cell.place}, column {quoted(name)}: {quoted(cell.text)} reads two ways. {remedy}"
