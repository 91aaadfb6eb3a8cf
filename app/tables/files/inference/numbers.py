"""Numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5; $40,000; 12%; (300)."""

import re
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from app.tables.files.inference.cleaning import fill_nulls
from app.tables.files.options import Decimal

UNITS = [
    *"$€£¥₹₩₽₺₪%",
    *["R$", "US$", "kr", "kr.", "zł", "Kč", "USD", "EUR", "GBP", "CHF", "SEK", "NOK", "DKK", "PLN"],
]
LIKE_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"

_SYNONYMS = [
    {"$", "US$", "USD"},
    {"€", "EUR"},
    {"£", "GBP"},
    {"zł", "PLN"},
    *({"kr", "kr.", code} for code in ("SEK", "NOK", "DKK")),
]
_GAP = "[ \u00a0\u2009\u202f]"
_SIGN = "[-+−]"
_LAKHS = r"[1-9]\d?(?:,\d\d)+,\d{3}"


def pattern(decimal: Decimal, units: Sequence[str] = UNITS) -> str:
    """Matches a number with this decimal mark, and perhaps one of the `units`."""
    mark, group = re.escape(decimal), re.escape("," if decimal == "." else ".")
    thousands = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:(?:{_GAP}|['’])\d{{3}})+)"
    whole = rf"(?:\d+|{thousands}|{_LAKHS})" if decimal == "." else rf"(?:\d+|{thousands})"
    amount = rf"(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    owed = rf"{whole}{mark}\d+-"  # with decimals only, since 2- is a grade
    if not units:
        return rf"^(?:{_SIGN}?{amount}|\({amount}\)|{owed})$"
    before = f"(?:{'|'.join(map(_before, units))})"
    after = f"(?:{_GAP}*{any_of(units)})"
    body = rf"(?:{before}{amount}|{amount}{after}?)"
    negative = rf"(?:{_SIGN}{amount}|\({amount}\)|{owed})"
    zero = rf"{before}-|-{after}"  # in a spreadsheet's accounting format
    return rf"^(?:{_SIGN}?{body}|\({body}\)|{before}{negative}|{negative}{after}?|{zero})$"


def may_be_one_unit(one: str, other: str) -> bool:
    return one == other or any({one, other} <= synonyms for synonyms in _SYNONYMS)


def any_of(units: Sequence[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, sorted(units, key=len, reverse=True)))})"


def _before(unit: str) -> str:
    """Letters need a gap after them, since EUR1 is a code."""
    return re.escape(unit) + _GAP + ("+" if unit.isalpha() else "*")


def find_units(texts: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(texts, f"(?P<unit>{any_of(UNITS)})"), "unit")


def disambiguate(texts: pa.Array) -> pa.Array:
    """Pad a stored number such as 1.234 to 1.2340, so that its point is not read as thousands."""
    return pc.replace_substring_regex(texts, LIKE_THOUSANDS, r"\00")


def read_numbers(texts: pa.Array, decimal: Decimal, unit: str | None) -> pa.Array:
    """Null where a text is no such number. 12% is 12, and a bare 0.5 among percentages is null."""
    if unit == "%":
        return _rewrite_numbers(decimal, unit, texts)
    is_bare = pc.match_substring_regex(texts, rf"^-?\d+(?:[{decimal}]\d+)?$")
    bare = pc.if_else(is_bare, texts, None)
    numbers = (pc.replace_substring(bare, ",", ".") if decimal == "," else bare).cast(pa.float64())
    return fill_nulls(numbers, texts, partial(_rewrite_numbers, decimal, unit))


def _rewrite_numbers(decimal: Decimal, unit: str | None, texts: pa.Array) -> pa.Array:
    fits = pc.match_substring_regex(texts, pattern(decimal, [unit] if unit else []))
    if unit == "%":
        fits = pc.and_(fits, pc.match_substring_regex(texts, "%|^0$"))
    texts = pc.if_else(fits, texts, None)
    signed = pc.replace_substring_regex(texts, "[(−]", "-")
    bare = pc.replace_substring_regex(signed, rf"{any_of(UNITS)}|[^-\deE{decimal}]", "")
    bare = pc.replace_substring_regex(pc.if_else(pc.equal(bare, "-"), "0", bare), "(.+)-$", r"-\1")
    return pc.replace_substring(bare, ",", ".").cast(pa.float64())
