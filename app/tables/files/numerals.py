"""Numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5; $40,000; 12%; (300)."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from app.tables.files.options import Decimal

UNITS = "$€£¥₹%"

_GAP = "[ \u00a0\u2009\u202f]"
_SIGN = "[-+−]"
_LAKHS = r"[1-9]\d?(?:,\d\d)+,\d{3}"


def pattern(decimal: Decimal, units: str = UNITS) -> str:
    """Matches a number with this decimal mark, and perhaps one of the `units`."""
    mark, group = re.escape(decimal), re.escape("," if decimal == "." else ".")
    thousands = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:(?:{_GAP}|['’])\d{{3}})+)"
    whole = rf"(?:\d+|{thousands}|{_LAKHS})" if decimal == "." else rf"(?:\d+|{thousands})"
    amount = rf"(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    if not units:
        return rf"^(?:{_SIGN}?{amount}|\({amount}\))$"
    unit = f"[{units}]"
    body = rf"(?:{unit}{_GAP}*{amount}|{amount}(?:{_GAP}*{unit})?)"
    return rf"^(?:{_SIGN}?{body}|\({body}\)|{unit}{_GAP}*(?:{_SIGN}{amount}|\({amount}\)))$"


def read_numbers(texts: pa.Array, decimal: Decimal, unit: str | None) -> pa.Array:
    """Null where a text is no such number. 12% is 12, and a bare 0.5 among percentages is null."""
    fits = pc.match_substring_regex(texts, pattern(decimal, unit or ""))
    if unit == "%":
        fits = pc.and_(fits, pc.match_substring_regex(texts, "%|^0$"))
    signed = pc.replace_substring_regex(pc.if_else(fits, texts, None), "[(−]", "-")
    bare = pc.replace_substring_regex(signed, rf"[^-\deE{decimal}]", "")
    return pc.replace_substring(bare, ",", ".").cast(pa.float64())
