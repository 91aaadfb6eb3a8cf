"""Finding the character between cells."""

import re
from collections import Counter
from itertools import islice

from app.errors import Invalid
from app.tables.files.header import SAMPLE_ROWS
from app.tables.files.records import Splitter

_CANDIDATES = ",;\t|"
_DECLARATION = re.compile(r'"?sep=([ -!#-~\t])"?[,;\t]*\n', re.IGNORECASE)
_QUOTED_NAMES = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n')  # as R's write.table has them
# One column has no delimiter to be found, and its commas are then decimal.
_AMOUNTS_UNDER_A_NAME = re.compile(r"[^,;\t|\n]+\n(?=[^,]*+,)(?:(?:-?[\d.]++(?:,\d++)?|NA)?\n)++")


def declared_delimiter(sample: str) -> str | None:
    """From the first line that Excel understands, such as `sep=;`."""
    declaration = _DECLARATION.match(sample)
    return declaration[1] if declaration else None


def find_delimiter(sample: str) -> str:
    """The candidate that splits the most rows alike."""
    if _AMOUNTS_UNDER_A_NAME.fullmatch(sample):
        return ";"
    if _QUOTED_NAMES.match(sample):
        return " "
    fits = {mark: _fit(sample, mark) for mark in _CANDIDATES if mark in sample}
    best = max(fits.values(), default=0)
    if not best:
        return ","
    first, *rivals = (mark for mark, fit in fits.items() if fit == best)
    if rivals:
        raise Invalid(
            "ambiguous_delimiter",
            f"The lines split as well at {first!r} as at {rivals[0]!r}. Set `delimiter`.",
        )
    return first


def _fit(sample: str, delimiter: str) -> int:
    """How many rows have the commonest number of cells. More cells make no better fit."""
    records = islice(Splitter(delimiter).records(sample), SAMPLE_ROWS)
    rows = [record.cells for record in records if record.extent]
    widths = Counter(map(len, rows))
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return count if width > 1 else 0
