"""Finding the character between cells."""

import re
from collections import Counter
from itertools import islice, zip_longest

from app.errors import Invalid
from app.tables.files.header import SAMPLE_ROWS
from app.tables.files.records import Dialect, Splitter, value_kind

_CANDIDATES = ",;\t|"
_MAX_FIXED_WIDTH = 10_000
_DECLARATION = re.compile(r'"?sep=([ -!#-~\t])"?[,;\t]*\n', re.IGNORECASE)
_QUOTED_NAMES = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n')  # as R's write.table has them
# A single column of amounts, whose commas are decimal marks and no delimiters.
_AMOUNTS_UNDER_A_NAME = re.compile(r"[^,;\t|\n]+\n(?=[^,]*+,)(?:(?:-?[\d.]++(?:,\d++)?|NA)?\n)++")
_GAP = re.compile(r"(?:[^\s.!?]|\d\.)[ \t]{2,}\S")  # not the two spaces after a sentence
_SPACED_NUMBERS = re.compile(r"(?:\A|\n) *[-+.\d]+ {2,}[-+.\d]+ +[-+.\d]+ ")


def declared_delimiter(sample: str) -> str | None:
    """The delimiter in a first line such as `sep=;`, which Excel understands."""
    declaration = _DECLARATION.match(sample)
    return declaration[1] if declaration else None


def find_delimiter(sample: str, quote: str | None) -> str:
    """The candidate that splits the most rows alike, or a space for aligned columns."""
    if _AMOUNTS_UNDER_A_NAME.fullmatch(sample):
        return ";"
    if _QUOTED_NAMES.match(sample):
        return " "
    marks = [mark for mark in _CANDIDATES if mark in sample and mark != quote]
    fits = {mark: _fit(sample, Dialect(mark, quote)) for mark in marks}
    best = max(fits.values(), default=0)
    # Aligned columns may have a tab in one of their gaps.
    may_be_aligned = not best or (fits.get("\t") == best and _SPACED_NUMBERS.search(sample))
    if may_be_aligned and _is_aligned(sample, quote):
        return " "
    if not best:
        return ","
    first, *rivals = (mark for mark, fit in fits.items() if fit == best)
    if rivals:
        raise Invalid(
            "ambiguous_delimiter",
            f"The lines split as well at {first!r} as at {rivals[0]!r}. Set `delimiter`.",
        )
    return first


def find_gutters(sample: str) -> list[int]:
    """The positions between fixed-width columns, if the rows do not split at spaces as names do.

    A column is a run of positions that some line fills, under one name, or none for row names.
    """
    lines = _table_lines(sample)
    if '"' in sample or "\t" in sample or len({len(line.split()) for line in lines}) < 2:
        return []
    if max(map(len, lines)) > _MAX_FIXED_WIDTH:
        return []
    columns = zip_longest(*lines, fillvalue=" ")
    filled = "".join("x" if "".join(characters).strip() else " " for characters in columns)
    gutters, end = [], 0
    for run in re.finditer("x+", filled):
        names, *cells = (line[run.start() : run.end()].split() for line in lines)
        are_words = not any(value_kind(word) for cell in cells for word in cell)
        continues_text = are_words and run.start() == end + 1
        if len(names) > 1 or (end and not names and not continues_text):
            return []
        if end and names:
            gutters.append(run.start() - 1)
        end = run.end()
    return gutters


def _table_lines(sample: str) -> list[str]:
    """The first lines that are neither empty nor comments."""
    return [line for line in sample.split("\n") if line.strip()[:1] not in ("", "#")][:SAMPLE_ROWS]


def _fit(sample: str, dialect: Dialect) -> int:
    """How many rows have the commonest number of cells, if that is more than one."""
    count, width = _commonest_width(_rows(sample, dialect))
    return count if width > 1 else 0


def _is_aligned(sample: str, quote: str | None) -> bool:
    """Whether spaces separate columns, and not the words of a single column of text."""
    lines = _table_lines(sample)
    rows = _rows("".join(f"{line}\n" for line in lines), Dialect(" ", quote))
    count, width = _commonest_width(rows)
    if width < 2 or len(rows) < 2:
        return False
    is_regular = 2 * count >= len(rows)
    if 2 * sum(1 for line in lines if _GAP.search(line)) > len(lines):
        return is_regular or bool(find_gutters(sample))
    if not is_regular:
        return False
    # With single spaces, the first line must fit too. R's has no name for the row numbers.
    body = [row for row in rows[1:] if len(row) == width]
    is_numbered = all(row[0] == str(number) for number, row in enumerate(body, 1))
    if len(rows[0]) != width and not (len(rows[0]) == width - 1 > 1 and is_numbered):
        return False
    has_numbers = any(
        2 * sum(value_kind(cell) == "number" for cell in cells) > len(cells)
        for cells in zip(*body, strict=True)
    )
    return has_numbers or (width > 2 and count == len(rows) > 2)


def _rows(sample: str, dialect: Dialect) -> list[list[str]]:
    records = islice(Splitter(dialect).records(sample), SAMPLE_ROWS)
    return [record.cells for record in records if record.extent]


def _commonest_width(rows: list[list[str]]) -> tuple[int, int]:
    """The number of rows that have it, and the commonest number of cells."""
    widths = Counter(map(len, rows))
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
