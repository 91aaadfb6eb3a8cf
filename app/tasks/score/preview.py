"""The first rows of a scored table, kept with its job so that a page need not read the file."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from app.jobs.job import ResultPreview

ROWS = 10
COLUMNS_BEFORE, COLUMNS_AFTER = 6, 8
"""How many columns are shown on each side of the prediction, besides the warnings and the error."""
LETTERS = 200


@dataclass
class PreviewCollector:
    _columns: list[str] = field(default_factory=list)
    _hidden: int = 0
    _rows: list[list[str | None]] = field(default_factory=list)

    def watch(self, results: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for result in results:
            if len(self._rows) < ROWS:
                self._add(result.slice(0, ROWS - len(self._rows)))
            yield result

    def preview(self) -> ResultPreview:
        return ResultPreview(columns=self._columns, hidden_columns=self._hidden, rows=self._rows)

    def _add(self, head: pa.Table) -> None:
        names = _shown_columns(head.column_names)
        self._columns, self._hidden = names, head.num_columns - len(names)
        self._rows += map(list, zip(*(_texts(head[name]) for name in names), strict=True))


def _shown_columns(names: list[str]) -> list[str]:
    """Where there are many classes, their probabilities give way to the reasons."""
    at = names.index("prediction")
    before, after = names[:at], names[at + 1 : -2]
    if len(after) > COLUMNS_AFTER:
        after = [name for name in after if not name.startswith("probability_")]
    return [*before[:COLUMNS_BEFORE], "prediction", *after[:COLUMNS_AFTER], *names[-2:]]


def _texts(cells: pa.ChunkedArray) -> list[str | None]:
    if pa.types.is_floating(cells.type):
        return [
            None if n is None else f"{n:.{4 if abs(n) < 10 else 15}g}" for n in cells.to_pylist()
        ]
    try:
        texts = cells.cast(pa.string()).to_pylist()
    except pa.ArrowException:  # A kept vector is a list, which has no cast to text.
        return ["…"] * len(cells)
    return [f"{text[:LETTERS]}…" if text and len(text) > LETTERS else text for text in texts]
