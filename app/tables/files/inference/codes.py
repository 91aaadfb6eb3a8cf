"""Telling codes from amounts, where a file stores numbers as text though it could store numbers.

A postcode is stored as text on purpose. But so are amounts, by accident: where one cell of the
column was a word, or where a program wrote every column as text.
"""

import re
from collections.abc import Mapping

from app.tables.files.inference.cell_kinds import CellKind
from app.tables.files.inference.column_types import MAX_GRADES, ColumnStats

MIN_CODE_DIGITS = 3
MIN_CERTAIN_CODE_DIGITS = 5

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CODE_WORDS = {
    *("id", "key", "code", "sku", "phone", "fips", "naics", "mcc"),
    *("zip", "zipcode", "postcode", "postal", "postalcode", "plz", "pincode", "cep"),
}
_AMOUNT_WORDS = {
    *("amount", "amt", "balance", "cost", "income", "price", "revenue", "salary", "total", "wage"),
    *("age", "count", "height", "quantity", "qty", "score", "weight", "usd", "eur", "gbp"),
}


def find_codes(numeric: Mapping[str, ColumnStats]) -> set[str]:
    """Of a table's columns whose cells read as numbers, those that are categories."""
    counted = {name: stats for name, stats in numeric.items() if stats.count(CellKind.NUMBER)}
    texts = {name: stats for name, stats in counted.items() if None not in stats.declared}
    unsure = {name: stats for name, stats in texts.items() if not _are_amounts(name, stats)}
    codes = {name for name, stats in unsure.items() if _are_surely_codes(name, stats)}
    likely = {name for name, stats in unsure.items() if _are_likely_codes(stats)}
    # If the table's amounts are all text too, its writer did not choose the types.
    is_all_text = len(texts) == len(counted) and texts.keys() - codes - likely
    return codes if is_all_text else codes | likely


def are_digits_in_text(stats: ColumnStats) -> bool:
    """Whether the numbers were stored as text, and have no sign, mark or unit."""
    return (
        bool(stats.widths)
        and None not in stats.declared
        and not stats.count(CellKind.NUMBER, but_not=CellKind.INTEGER)
        and not any(value.startswith("-") for value in stats.values)
    )


def _last_word(name: str) -> str:
    return "".join(_WORD.findall(name)[-1:]).lower()


def _are_amounts(name: str, stats: ColumnStats) -> bool:
    """Salaries may all have five digits, as postcodes do. Only the name tells them apart."""
    return "dictionary" not in stats.declared and _last_word(name) in _AMOUNT_WORDS


def _are_surely_codes(name: str, stats: ColumnStats) -> bool:
    if "dictionary" in stats.declared or _last_word(name) in _CODE_WORDS:
        return not stats.units
    return are_digits_in_text(stats) and _common_width(stats) >= MIN_CERTAIN_CODE_DIGITS


def _are_likely_codes(stats: ColumnStats) -> bool:
    """Digits that are equally long, or that take a few values again and again.

    A cell such as ? among them is reason enough for the text, so then they are taken as amounts.
    """
    are_few = len(stats.values) <= min(MAX_GRADES, stats.count(CellKind.NUMBER) // 2)
    are_alike = are_few or _common_width(stats) >= MIN_CODE_DIGITS
    return are_digits_in_text(stats) and are_alike and not stats.markers


def _common_width(stats: ColumnStats) -> int:
    return min(stats.widths) if len(stats.widths) == 1 else 0
