"""A column's type, from the tally of all its cells."""

import re

from app.tables.files.forms import Form
from app.tables.files.survey import Tally
from app.tables.prose import is_prose
from app.values import ColumnType

MAX_GRADES = 20
MAX_STRAY_WORDS = 3

_BAND = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|-\d+|(or )?more)")


def infer_type(tally: Tally) -> ColumnType:
    """Numbers or dates with a stray cell keep their type, so that the reader refuses that cell."""
    numbers, dates = tally.count(Form.NUMBER), tally.count(Form.DATE)
    words = tally.count(Form.WORD)
    if not numbers + dates + words:
        return "categorical" if tally.count(Form.PLACEHOLDER) else "numeric"
    # 2011-12 is no month where 2012-13 stands beside it.
    are_seasons = words + numbers and tally.count(Form.MONTH) == dates
    if dates > numbers and not are_seasons and _are_strays(tally, words + numbers, dates):
        return "date"
    if numbers >= dates and not _are_codes(tally) and _are_strays(tally, words + dates, numbers):
        return "numeric"
    cells = numbers + dates + words
    distinct = len(tally.values) + len(tally.words)
    return "text" if is_prose(cells, distinct, cells + tally.blanks) else "categorical"


def _are_codes(tally: Tally) -> bool:
    """Digits that a number would not keep: 007, or an identifier of 20 digits."""
    all_digits = not tally.count(Form.NUMBER, but_not=Form.INTEGER | Form.LONG)
    return bool(tally.count(Form.PADDED) or (all_digits and tally.count(Form.LONG)))


def _are_strays(tally: Tally, others: int, values: int) -> bool:
    """Whether the `others` are slips among the `values`, and not categories beside them."""
    if not others:
        return True
    few_words = len(tally.words) <= MAX_STRAY_WORDS
    if len(tally.values) > MAX_GRADES:
        return few_words or 10 * others <= values
    if tally.words and all(map(_BAND.fullmatch, tally.words)):  # 1, 2, 3, 4+
        return False
    if 2 * len(tally.values) <= values:  # grades: a word is one of them if it recurs as they do
        return others <= max(1, len(tally.words)) and 5 * others <= values
    return few_words and others < values
