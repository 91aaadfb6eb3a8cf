"""What SQL and ONNX need in order to read a category's cell as `pipeline/cells.py` does."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from app.compute.arithmetic import CategoryInput
from app.pipeline.cells import (
    BLANKS,
    MAX_EXACT_INTEGER,
    NO_BREAK_SPACES,
    NUMBER_PATTERN,
    clean_text,
    is_number,
    lower_case,
)

TRIMMED = BLANKS.replace("\0", "")
"""The blanks that an export trims. SQL cannot hold the NUL character."""

_FULL_WIDTH = "０-９％＋-．"
_NUMBER_SIGNS = "-+.,%0-9"


class Pattern(NamedTuple):
    """A test of a whole text."""

    regex: str
    sqlite: str
    """The same for SQLite, which has no regular expressions. The text goes in place of {0}."""


NUMBER = Pattern(
    NUMBER_PATTERN,
    "{0} = CAST({0} AS NUMERIC) AND LTRIM({0}, '+-') NOT GLOB '0[0-9]*' "
    "AND {0} NOT GLOB '*[eE][0-9]*'",
)
_FULL_WIDTH_NUMBER = Pattern(
    f"[{_NUMBER_SIGNS}]*[{_FULL_WIDTH}][{_NUMBER_SIGNS}{_FULL_WIDTH}]*",
    f"{{0}} GLOB '*[{_FULL_WIDTH}]*' AND {{0}} NOT GLOB '*[^{_NUMBER_SIGNS}{_FULL_WIDTH}]*'",
)
_LONG_DECIMAL = Pattern(
    "-?[0-9]{16,}[.]0*",
    "LENGTH(RTRIM(LTRIM({0}, '-'), '0')) > 16 AND RTRIM(LTRIM({0}, '-0123456789'), '0') = '.'",
)


def unreadable(read: CategoryInput) -> Iterator[Pattern]:
    """The cells that may be a level although no table lists them. An export fails on these."""
    levels = list(map(clean_text, read.levels))
    if read.numbers or any(level[:1].isdigit() for level in levels):
        yield _FULL_WIDTH_NUMBER
    if any(is_number(level) and abs(float(level)) >= MAX_EXACT_INTEGER for level in levels):
        yield _LONG_DECIMAL


def exceptions(read: CategoryInput, missing_values: Iterable[str]) -> dict[str, int | None]:
    """The texts that `numbers` and `lower_case` do not give their codes, such as missing markers,
    and levels that differ from each other only in letter case."""
    numbers, codes = dict(read.numbers), dict.fromkeys(missing_values, read.if_missing) | read.codes

    def usual_code(text: str) -> int | None:
        if is_number(text):
            return numbers.get(float(text), read.if_unseen)
        return read.lower_case.get(lower_case(text), read.if_unseen)

    return {text: code for text, code in codes.items() if code != usual_code(text)}


def other_forms(character: str) -> str:
    """The characters that become this one when a text is cleaned and put in lower case."""
    if character == " ":
        return NO_BREAK_SPACES
    forms = dict.fromkeys([character.upper(), character.title(), "İ", "ς", "ẞ"])
    return "".join(each for each in forms if each != character and lower_case(each) == character)
